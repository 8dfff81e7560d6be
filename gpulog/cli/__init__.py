"""The command line."""

from gpulog.cli.commands import app, main

__all__ = ["app", "main"]
