"""A CUDA context that gpulog borrows, and the memory that it allocates there."""

import contextlib
import functools
import os
import sys
import weakref
from collections.abc import Callable, Iterator
from typing import Self

import numpy as np

from gpulog import native
from gpulog.cuda import driver
from gpulog.cuda.driver import CudaError, call, query


@functools.cache
def _primary(device: int) -> int:
    """Retained for the life of the process, as CuPy and Torch do."""
    return query("cuDevicePrimaryCtxRetain", device)


def _device_of(pointer: int) -> int:
    try:
        return query("cuPointerGetAttribute", driver.POINTER_DEVICE_ORDINAL, pointer)
    except CudaError as error:
        raise ValueError(f"{pointer:#x} is no address on a GPU ({error})") from None


def _context_of(pointer: int) -> int:
    """0 for memory that belongs only to a device, as that of CUDA's own pools does."""
    try:
        return query("cuPointerGetAttribute", driver.POINTER_CONTEXT, pointer)
    except CudaError:
        return 0


class Context(native.CudaContext):
    """The caller's current context if it is on the right device, else the primary one.

    Inside `with`, it is current, and allocating, freeing and waiting do not break a graph that
    another stream is capturing.
    """

    def __init__(self, ordinal: int | None = None, handle: int = 0) -> None:
        """With a handle, it is that context of the device."""
        count = driver.device_count()
        if ordinal is not None and ordinal >= count:
            raise CudaError(f"there is no cuda:{ordinal}: the driver sees {count} GPU(s)")
        device = query("cuDeviceGet", ordinal or 0)
        driver.refuse_green_context(driver.LEGACY_STREAM)
        if not handle and (current := query("cuCtxGetCurrent")):
            current_device = query("cuCtxGetDevice")
            if ordinal is None or current_device == device:
                device, handle = current_device, current
        self.device, self.handle = device, handle or _primary(device)
        super().__init__(self.handle, device)
        # PyCUDA destroys a context with its last reference, which may go before our exit handler.
        pycuda = sys.modules.get("pycuda.driver")
        self._pycuda_context = pycuda and pycuda.Context.get_current()

    @classmethod
    def owning(cls, pointer: int) -> Self:
        driver.device_count()
        return cls(_device_of(pointer), _context_of(pointer))

    @classmethod
    def primary(cls, ordinal: int) -> Self:
        """That which CUDA's runtime takes in a new thread, whichever is current in this one."""
        device = cls(ordinal).device
        return cls(ordinal, _primary(device))

    def require_own(self, pointer: int, what: str, user: str) -> None:
        """Nothing would order our work with that of another context, or of another GPU."""
        if self.owns(pointer):
            return
        if (device := _device_of(pointer)) != self.device:
            raise ValueError(f"{what} is on cuda:{device}, but {user} is on cuda:{self.device}")
        raise ValueError(f"{what} is in another CUDA context than {user}")

    @contextlib.contextmanager
    def own_stream(self) -> Iterator[int]:
        """Enters the context, with a new stream that waits for no other."""
        with self:
            stream = query("cuStreamCreate", driver.STREAM_NON_BLOCKING)
            try:
                yield stream
            finally:
                call("cuStreamDestroy_v2", stream)

    def release_with(self, owner: object, release: Callable[[], None]) -> weakref.finalize:
        """Calls `release` in this context when `owner` goes, or when the result is called."""
        finalizer = weakref.finalize(owner, self._release, os.getpid(), release)
        finalizer.atexit = False
        return finalizer

    def _release(self, process: int, release: Callable[[], None]) -> None:
        if os.getpid() == process:
            with contextlib.suppress(CudaError), self:  # the context may have gone first
                release()


class LastUse:
    """An event that its user records after each use of some memory."""

    def __init__(self, context: Context) -> None:
        with context:
            self.event = driver.new_event()
        context.release_with(self, functools.partial(call, "cuEventDestroy_v2", self.event))


def _free(pointer: int, last_use: LastUse | None) -> None:
    if last_use:  # the driver does not promise to wait for queued work
        call("cuEventSynchronize", last_use.event)
    call("cuMemFree_v2", pointer)


class Memory:
    def __init__(self, context: Context, nbytes: int, last_use: LastUse | None = None) -> None:
        with context:
            self.pointer = query("cuMemAlloc_v2", max(1, nbytes))
        self.free = context.release_with(self, functools.partial(_free, self.pointer, last_use))

    @classmethod
    def holding(cls, context: Context, values: np.ndarray) -> Self:
        """Returns when the values are there, without waiting for anybody else's stream."""
        values = np.ascontiguousarray(values)
        memory = cls(context, values.nbytes)
        if not values.nbytes:
            return memory
        with context.own_stream() as stream:
            driver.copy_to_device(memory.pointer, values.ctypes.data, values.nbytes, stream)
        return memory
