"""Experiments: their files, circuits and stimuli, and running them on one or many ranks."""
