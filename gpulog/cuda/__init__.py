"""Contexts, device memory and compilation. Importing it touches no GPU."""
