"""Lazy reading of closed, live, crashed and foreign files."""
