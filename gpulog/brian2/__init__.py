"""A Brian2 monitor that records into a `Logger`, in runtime mode, standalone and Brian2CUDA."""

from gpulog.errors import import_extra

import_extra("brian2", "brian2")

from gpulog.brian2.monitor import Monitor  # noqa: E402

__all__ = ["Monitor"]
