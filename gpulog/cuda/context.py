"""A CUDA context that gpulog borrows, and the memory that it allocates there."""

import contextlib
import functools
import os
import sys
import weakref
from ctypes import c_int, c_uint64
from typing import Self

import numpy as np

from gpulog.cuda import driver
from gpulog.cuda.driver import CudaError, call, query


@functools.cache
def _primary(device: int) -> int:
    """Retained for the life of the process, as CuPy and Torch do."""
    return query("cuDevicePrimaryCtxRetain", device)


def _device_of(pointer: int) -> int:
    try:
        return query("cuPointerGetAttribute", driver.POINTER_DEVICE_ORDINAL, pointer, kind=c_int)
    except CudaError as error:
        raise ValueError(f"{pointer:#x} is no address on a GPU ({error})") from None


class Context:
    """The caller's current context if it is on the right device, else the primary one."""

    def __init__(self, ordinal: int | None = None) -> None:
        count = driver.device_count()
        if ordinal is not None and ordinal >= count:
            raise CudaError(f"there is no cuda:{ordinal}: the driver sees {count} GPU(s)")
        self.device = query("cuDeviceGet", ordinal or 0, kind=c_int)
        self.handle = query("cuCtxGetCurrent")
        current_device = query("cuCtxGetDevice", kind=c_int) if self.handle else None
        if current_device is not None and (ordinal is None or current_device == self.device):
            self.device = current_device
        else:
            self.handle = _primary(self.device)
        # PyCUDA destroys a context with its last reference, which may go before our exit handler.
        pycuda = sys.modules.get("pycuda.driver")
        self._pycuda_context = pycuda and pycuda.Context.get_current()

    @classmethod
    def owning(cls, pointer: int) -> Self:
        driver.device_count()
        return cls(_device_of(pointer))

    def is_current(self) -> bool:
        return query("cuCtxGetCurrent") == self.handle

    def holds(self, pointer: int) -> bool:
        """Memory from a pool belongs to no context, only to a device."""
        owner = query("cuPointerGetAttribute", driver.POINTER_CONTEXT, pointer)
        return owner == self.handle if owner else _device_of(pointer) == self.device

    def __enter__(self) -> Self:
        call("cuCtxPushCurrent_v2", self.handle)
        return self

    def __exit__(self, *_: object) -> None:
        query("cuCtxPopCurrent_v2")

    def release_with(self, owner: object, function: str, handle: int) -> weakref.finalize:
        """Has the driver free `handle` when `owner` goes, or when the result is called."""
        finalizer = weakref.finalize(owner, self._release, os.getpid(), function, handle)
        finalizer.atexit = False
        return finalizer

    def _release(self, process: int, function: str, handle: int) -> None:
        if os.getpid() == process:
            with contextlib.suppress(CudaError), self:  # the context may have gone first
                call(function, handle)


class Memory:
    def __init__(self, context: Context, nbytes: int) -> None:
        with context:
            self.pointer = query("cuMemAlloc_v2", max(1, nbytes), kind=c_uint64)
        self.free = context.release_with(self, "cuMemFree_v2", self.pointer)

    @classmethod
    def holding(cls, context: Context, values: np.ndarray) -> Self:
        """Returns when the values are there, without waiting for anybody else's stream."""
        values = np.ascontiguousarray(values)
        memory = cls(context, values.nbytes)
        if not values.nbytes:
            return memory
        with context:
            stream = query("cuStreamCreate", driver.STREAM_NON_BLOCKING)
            call("cuMemcpyHtoDAsync_v2", memory.pointer, values.ctypes.data, values.nbytes, stream)
            call("cuStreamSynchronize", stream)
            call("cuStreamDestroy_v2", stream)
        return memory
