"""Calls into the CUDA driver.

PyCUDA's own objects take no foreign stream handle and work only in contexts that PyCUDA made,
so whatever has to run on a caller's stream goes through here. The calls of a step are made by
the native module, in kernels/host/cuda_driver.h.
"""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from gpulog import native

LEGACY_STREAM = 1
STREAM_NON_BLOCKING = 1
EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING = 1, 2
POINTER_CONTEXT, POINTER_DEVICE_ORDINAL = 1, 9
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
ERROR_OUT_OF_MEMORY, ERROR_STUB_LIBRARY, ERROR_NO_DEVICE = 2, 34, 100

_P = c_void_p  # a handle, or where a result goes
SIGNATURES: dict[str, list[Any]] = {
    "cuCtxGetCurrent": [_P],
    "cuCtxGetDevice": [_P],
    "cuCtxGetId": [_P, _P],
    "cuCtxSynchronize": [],
    "cuDeviceGet": [_P, c_int],
    "cuDeviceGetAttribute": [_P, c_int, c_int],
    "cuDeviceGetCount": [_P],
    "cuDeviceGetName": [_P, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [_P, c_int],
    "cuDriverGetVersion": [_P],
    "cuEventCreate": [_P, c_uint],
    "cuEventDestroy_v2": [_P],
    "cuEventRecord": [_P, _P],
    "cuEventSynchronize": [_P],
    "cuGetErrorName": [c_int, _P],
    "cuInit": [c_uint],
    "cuMemAlloc_v2": [_P, c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemFreeHost": [_P],
    "cuMemHostAlloc": [_P, c_size_t, c_uint],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, _P],
    "cuMemcpyDtoHAsync_v2": [_P, c_uint64, c_size_t, _P],
    "cuMemcpyHtoDAsync_v2": [c_uint64, _P, c_size_t, _P],
    "cuModuleGetFunction": [_P, _P, c_char_p],
    "cuModuleLoadData": [_P, _P],
    "cuPointerGetAttribute": [_P, c_int, c_uint64],
    "cuStreamCreate": [_P, c_uint],
    "cuStreamDestroy_v2": [_P],
    "cuStreamSynchronize": [_P],
    "cuStreamWaitEvent": [_P, _P, c_uint],
}


class CudaError(RuntimeError):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class NoGpuError(CudaError):
    """There is no GPU, as opposed to one that cannot be used."""


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise NoGpuError("no NVIDIA driver is installed (libcuda.so.1 was not found)") from None


@functools.cache
def _function(name: str) -> Callable[..., int]:
    if not hasattr(_library(), name):
        raise failure(name, 0)
    function = _library()[name]
    function.argtypes = SIGNATURES[name]
    return function


def failure(name: str, code: int) -> CudaError:
    """The native module raises its failures through this too."""
    if not hasattr(_library(), name):
        return CudaError(f"the NVIDIA driver has no {name}: gpulog needs one for CUDA 12 or later")
    text = c_char_p()
    _function("cuGetErrorName")(code, ctypes.byref(text))
    return CudaError(f"{name} failed: {text.value.decode() if text.value else code}", code)


def call(name: str, *arguments: Any) -> None:
    if code := _function(name)(*arguments):
        raise failure(name, code)


def query(name: str, *arguments: Any, kind: Any = c_void_p) -> int:
    """Calls a function whose first parameter receives the result."""
    result = kind()
    call(name, ctypes.byref(result), *arguments)
    return result.value or 0


def unique_id(name: str, handle: int) -> int:
    result = c_uint64()
    call(name, handle, ctypes.byref(result))
    return result.value


def device_count() -> int:
    """At least one."""
    try:
        call("cuInit", 0)
    except CudaError as error:
        if error.code in (ERROR_NO_DEVICE, ERROR_STUB_LIBRARY):
            raise NoGpuError(f"the NVIDIA driver sees no GPU ({error})") from None
        raise
    if count := query("cuDeviceGetCount", kind=c_int):
        return count
    raise NoGpuError("the NVIDIA driver sees no GPU")


def device_name(device: int) -> str:
    text = ctypes.create_string_buffer(256)
    call("cuDeviceGetName", text, len(text), device)
    return text.value.decode()


def architecture(device: int) -> str:
    parts = (COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR)
    major, minor = (query("cuDeviceGetAttribute", part, device, kind=c_int) for part in parts)
    return f"sm_{major}{minor}"


def new_event() -> int:
    return query("cuEventCreate", EVENT_BLOCKING_SYNC | EVENT_DISABLE_TIMING)


def copy_to_device(pointer: int, address: int, size: int, stream: int) -> None:
    """Waits for the copy, since the driver may read even pageable memory late."""
    try:
        call("cuMemcpyHtoDAsync_v2", pointer, address, size, stream)
        call("cuStreamSynchronize", stream)
    except BaseException:  # after Ctrl-C, both ends of the copy are about to be freed
        call("cuStreamSynchronize", stream)
        raise


def follow(stream: int, earlier: int) -> None:
    """Has later work on `stream` wait for what is now queued on `earlier`."""
    if stream != earlier:
        event = new_event()
        call("cuEventRecord", event, earlier)
        call("cuStreamWaitEvent", stream, event, 0)
        call("cuEventDestroy_v2", event)


def refuse_capture(stream: int, who: str) -> None:
    if native.is_capturing(stream):
        raise RuntimeError(
            f"{who} cannot be used during CUDA graph capture, because a replay would not reach "
            "it; call it between launches of the graph"
        )
