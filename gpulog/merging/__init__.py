"""Joining the files of LPUs, of ranks, and of consecutive runs."""
