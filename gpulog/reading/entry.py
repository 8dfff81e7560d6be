"""Moved to stored.py."""

from gpulog.reading.stored import decoded

__all__ = ["decoded"]
