"""Readers of the files that people write: stimuli, circuits and YAML."""
