"""What a standalone monitor needs of Brian2 and Brian2CUDA beyond their public interfaces."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import brian2
from brian2.devices.cpp_standalone import device as device_module

from gpulog.brian2.taps import DELETIONS

TESTED = "Brian2 2.9.0 and 2.10.1, and Brian2CUDA 1.0b1"
_IS_CUDA = {"CPPStandaloneDevice": False, "CUDAStandaloneDevice": True}
_ATTRIBUTES = ["arrays", "code_objects", "compile_source", "dynamic_arrays", "dynamic_arrays_2d"]
_ATTRIBUTES += ["arange_arrays", "zero_arrays"]
_ATTRIBUTES += ["extra_compile_args", "headers", "main_queue", "project_dir", "run", "writer"]
# By template: the blocks that ours fill, and the names that code/ uses.
_IN_BOTH = {
    "makefile": ["OBJS", "LFLAGS"],
    "network": ["_globally_stopped", "set_interval"],
    "run": ["brian_end", "_dealloc_arrays"],
}
_IN_CPP = {"makefile": ["CXXFLAGS"], "common_group": ["block maincode"]}
_CUDA_BLOCKS = ["kernel", "define_N", "host_maincode", "prepare_kernel", "kernel_call"]
_CUDA_BLOCKS += ["extra_vector_code", "extra_kernel_parameters", "extra_host_parameters"]
_IN_CUDA = {
    "makefile": ["NVCCFLAGS"],
    "common_group": [f"block {name} " for name in _CUDA_BLOCKS],
    "network": ["current_idx"],
}


def _missing(device: Any, is_cuda: bool) -> Iterator[str]:
    attributes = [*_ATTRIBUTES, *(("gpu_id", *DELETIONS) if is_cuda else ())]
    yield from (f"device.{name}" for name in attributes if not hasattr(device, name))
    run = device_module.CPPStandaloneDevice.run
    if type(device).run is not run or "subprocess.call(" not in inspect.getsource(run):
        yield "the subprocess.call in device.run"
    templater = device.code_object_class().templater
    for name, words in [*_IN_BOTH.items(), *(_IN_CUDA if is_cuda else _IN_CPP).items()]:
        source = getattr(templater, name).template_source
        yield from (
            f"{word.strip()} in the template {name}" for word in words if word not in source
        )


def require_internals(device: Any) -> bool:
    """Returns whether it is Brian2CUDA's device."""
    if (is_cuda := _IS_CUDA.get(type(device).__name__)) is None:
        raise ValueError(
            "Monitor works in runtime mode, cpp_standalone and cuda_standalone, "
            f"not with a {type(device).__name__}"
        )
    if sys.platform != "linux":
        raise ValueError("Monitor records a standalone project only on Linux")
    try:
        missing = ", ".join(_missing(device, is_cuda))
    except KeyError as error:  # of a template
        missing = str(error)
    if missing:
        raise RuntimeError(
            f"Monitor cannot record {type(device).__name__} of Brian2 {brian2.__version__}, "
            f"which lacks {missing}; it was tested with {TESTED}"
        )
    return is_cuda


@contextlib.contextmanager
def instead_of_a_process(call: Callable[..., int]) -> Iterator[None]:
    """`device.run` does all its usual work, but leaves the start of `main` to `call`."""
    subprocess, device_module.subprocess = device_module.subprocess, SimpleNamespace(call=call)
    brian2.Network._globally_stopped = False  # noqa: SLF001
    try:
        yield
    finally:
        device_module.subprocess = subprocess
        brian2.Network._globally_running = False  # noqa: SLF001


def is_asked_to_stop() -> bool:
    """Brian2's handler answers a first Ctrl-C with `stop()`, and raises nothing."""
    return brian2.Network._globally_stopped  # noqa: SLF001


def allocate_once(device: Any) -> None:
    """A project allocates each array of indices twice, and would lose the first at every run."""
    ranges = {variable for variable, *_ in device.arange_arrays if not variable.dynamic}
    device.zero_arrays[:] = [entry for entry in device.zero_arrays if entry[0] not in ranges]


def route(device: Any, wrappers: dict[str, Callable[..., None]]) -> None:
    """Each gets the device's own method of its name, and then its arguments, until `reinit`."""

    def reinit(own_reinit: Callable[[], None]) -> None:
        for method in (*wrappers, "reinit"):
            delattr(device, method)
        own_reinit()

    for method, wrapper in (wrappers | {"reinit": reinit}).items():
        own = getattr(type(device), method).__get__(device)
        setattr(device, method, functools.partial(wrapper, own))
