"""Calls into the CUDA driver.

PyCUDA's own objects take no foreign stream handle and work only in contexts that PyCUDA made,
so whatever has to run on a caller's stream goes through here.
"""

import ctypes
import functools
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, NoReturn

LEGACY_STREAM = 1
STREAM_NON_BLOCKING = 1
EVENT_BLOCKING_SYNC, EVENT_DISABLE_TIMING = 1, 2
POINTER_CONTEXT, POINTER_DEVICE_ORDINAL = 1, 9
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
CAPTURE_MODE_RELAXED = 2
MEMORYTYPE_HOST, MEMORYTYPE_DEVICE = 1, 2
ERROR_OUT_OF_MEMORY, ERROR_STUB_LIBRARY, ERROR_NO_DEVICE = 2, 34, 100
ERROR_NOT_READY, ERROR_CAPTURE_IMPLICIT = 600, 906

_P = c_void_p  # a handle, or where a result goes
SIGNATURES: dict[str, list[Any]] = {
    "cuCtxGetCurrent": [_P],
    "cuCtxGetDevice": [_P],
    "cuCtxGetId": [_P, _P],
    "cuCtxPopCurrent_v2": [_P],
    "cuCtxPushCurrent_v2": [_P],
    "cuDeviceGet": [_P, c_int],
    "cuDeviceGetAttribute": [_P, c_int, c_int],
    "cuDeviceGetCount": [_P],
    "cuDeviceGetName": [_P, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [_P, c_int],
    "cuDriverGetVersion": [_P],
    "cuEventCreate": [_P, c_uint],
    "cuEventDestroy_v2": [_P],
    "cuEventQuery": [_P],
    "cuEventRecord": [_P, _P],
    "cuEventSynchronize": [_P],
    "cuGetErrorName": [c_int, _P],
    "cuInit": [c_uint],
    "cuLaunchKernel": [_P, *[c_uint] * 7, _P, _P, _P],
    "cuMemAlloc_v2": [_P, c_size_t],
    "cuMemFreeHost": [_P],
    "cuMemFree_v2": [c_uint64],
    "cuMemHostAlloc": [_P, c_size_t, c_uint],
    "cuMemHostRegister_v2": [_P, c_size_t, c_uint],
    "cuMemHostUnregister": [_P],
    "cuMemcpy2DAsync_v2": [_P, _P],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, _P],
    "cuMemcpyDtoHAsync_v2": [_P, c_uint64, c_size_t, _P],
    "cuMemcpyHtoDAsync_v2": [c_uint64, _P, c_size_t, _P],
    "cuModuleGetFunction": [_P, _P, c_char_p],
    "cuModuleLoadData": [_P, _P],
    "cuPointerGetAttribute": [_P, c_int, c_uint64],
    "cuStreamCreate": [_P, c_uint],
    "cuStreamDestroy_v2": [_P],
    "cuStreamGetId": [_P, _P],
    "cuStreamIsCapturing": [_P, _P],
    "cuStreamSynchronize": [_P],
    "cuStreamWaitEvent": [_P, _P, c_uint],
    "cuThreadExchangeStreamCaptureMode": [_P],
}


def _side(name: str) -> list[tuple[str, Any]]:
    kinds = {"XInBytes": c_size_t, "Y": c_size_t, "MemoryType": c_int, "Host": c_void_p}
    kinds |= {"Device": c_uint64, "Array": c_void_p, "Pitch": c_size_t}
    return [(name + field, kind) for field, kind in kinds.items()]


class Memcpy2D(ctypes.Structure):
    _fields_ = (*_side("src"), *_side("dst"), ("WidthInBytes", c_size_t), ("Height", c_size_t))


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
        raise CudaError(f"the NVIDIA driver has no {name}: gpulog needs one for CUDA 12 or later")
    function = _library()[name]
    function.argtypes = SIGNATURES[name]
    return function


def raise_failure(name: str, code: int) -> NoReturn:
    text = c_char_p()
    _function("cuGetErrorName")(code, ctypes.byref(text))
    raise CudaError(f"{name} failed: {text.value.decode() if text.value else code}", code)


def address_of(name: str) -> int:
    return ctypes.cast(_function(name), c_void_p).value or 0  # type: ignore[arg-type]


def call(name: str, *arguments: Any) -> None:
    if code := _function(name)(*arguments):
        raise_failure(name, code)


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


def copy_rows_to_host(
    host: int, host_pitch: int, pointer: int, pitch: int, size: int, rows: int, stream: int
) -> None:
    copy = Memcpy2D(WidthInBytes=size, Height=rows)
    copy.srcMemoryType, copy.srcDevice, copy.srcPitch = MEMORYTYPE_DEVICE, pointer, pitch
    copy.dstMemoryType, copy.dstHost, copy.dstPitch = MEMORYTYPE_HOST, host, host_pitch
    call("cuMemcpy2DAsync_v2", ctypes.byref(copy), stream)


def copy_to_device(pointer: int, address: int, size: int, stream: int) -> None:
    """Waits for the copy, since the driver may read even pageable memory late."""
    try:
        call("cuMemcpyHtoDAsync_v2", pointer, address, size, stream)
        call("cuStreamSynchronize", stream)
    except BaseException:  # after Ctrl-C, both ends of the copy are about to be freed
        call("cuStreamSynchronize", stream)
        raise


def has_happened(event: int) -> bool:
    if (code := _function("cuEventQuery")(event)) not in (0, ERROR_NOT_READY):
        raise_failure("cuEventQuery", code)
    return not code


def follow(stream: int, earlier: int) -> None:
    """Has later work on `stream` wait for what is now queued on `earlier`."""
    if stream != earlier:
        event = new_event()
        call("cuEventRecord", event, earlier)
        call("cuStreamWaitEvent", stream, event, 0)
        call("cuEventDestroy_v2", event)


def exchange_capture_mode(mode: int) -> int:
    """Sets this thread's, and returns the one before."""
    value = c_int(mode)
    call("cuThreadExchangeStreamCaptureMode", ctypes.byref(value))
    return value.value


def refuse_capture(stream: int, who: str) -> None:
    status = c_int()
    try:
        call("cuStreamIsCapturing", stream, ctypes.byref(status))
    except CudaError as error:
        if error.code != ERROR_CAPTURE_IMPLICIT:
            raise
        status.value = 1
    if status.value:
        raise RuntimeError(
            f"{who} cannot be used during CUDA graph capture, because a replay would not reach "
            "it; call it between launches of the graph"
        )
