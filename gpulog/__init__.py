"""A fast, crash-safe recorder for GPU neuron simulations."""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gpulog.copying.copy import copy
    from gpulog.errors import WriteError
    from gpulog.logger.logger import Logger
    from gpulog.merging.merge import merge
    from gpulog.models import HodgkinHuxley, OlfactoryReceptor, load_model
    from gpulog.plotting import plot
    from gpulog.reading.recording import open
    from gpulog.writer.recovery import recover

__version__ = "0.2.0"

__all__ = [
    "HodgkinHuxley",
    "Logger",
    "OlfactoryReceptor",
    "WriteError",
    "copy",
    "get_include",
    "load_model",
    "merge",
    "open",
    "plot",
    "recover",
]

# Imported at first use, so that a driver which only logs never loads HDF5 or matplotlib.
_HOMES = {
    "HodgkinHuxley": "models",
    "Logger": "logger.logger",
    "OlfactoryReceptor": "models",
    "WriteError": "errors",
    "copy": "copying.copy",
    "load_model": "models",
    "merge": "merging.merge",
    "open": "reading.recording",
    "plot": "plotting",
    "recover": "writer.recovery",
}
_ADAPTERS = ("brian2", "jax", "neurokernel", "torch")


def get_include() -> str:
    """The folder of gpulog.h, the header of the C interface.

    Nothing is linked.

        subprocess.run(["cc", "-shared", "-fPIC", "-I", gpulog.get_include(), "model.c"])
    """
    return os.path.join(os.path.dirname(os.path.abspath(__file__)), "include")


def __getattr__(name: str) -> Any:
    if name in _ADAPTERS:
        return importlib.import_module(f"gpulog.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gpulog' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gpulog.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "neurokernel"]  # a tool that looks at all of these must not load a framework
