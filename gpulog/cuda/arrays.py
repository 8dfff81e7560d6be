"""Arrays and streams from any CUDA library, reduced to addresses and handles."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulog import native
from gpulog.cuda.driver import LEGACY_STREAM, call, follow, refuse_green_context

# NumPy has no such type. Torch exports it as these two raw bytes.
BFLOAT16 = np.dtype("V2")


def dtype_name(dtype: np.dtype) -> str:
    return "bfloat16" if dtype == BFLOAT16 else str(dtype)


def c_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_aligned(address: int, shape: tuple[int, ...], strides: tuple[int, ...], unit: int) -> bool:
    """Whether all values lie at multiples of `unit`, which a field of packed records need not."""
    steps = [step for size, step in zip(shape, strides, strict=True) if size > 1]
    return math.gcd(address, *steps) % unit == 0


def stream_handle(stream: Any) -> int:
    """The driver's handle for a PyCUDA, CuPy, Torch or Numba stream, or for an integer."""
    if stream is None:
        return LEGACY_STREAM
    if hasattr(stream, "__index__"):
        return int(stream) or LEGACY_STREAM
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1]) or LEGACY_STREAM
    for name in ("handle", "cuda_stream", "ptr"):
        if hasattr(stream, name):
            handle = getattr(stream, name)
            return int(getattr(handle, "value", handle) or 0) or LEGACY_STREAM
    raise TypeError(
        "stream must be a PyCUDA, CuPy, Torch or Numba stream or an integer handle, "
        f"not {type(stream).__name__}"
    )


def stream_finder(exporter: Any) -> Callable[[Any], Any] | None:
    """What gives the current stream of a Torch or a CuPy array, as the same object each time."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(exporter, torch.Tensor):
        current = torch._C._cuda_getCurrentRawStream  # noqa: SLF001  the public call takes microseconds
        return lambda tensor: _torchs_stream(current(device := tensor.get_device()), device)
    if cupy and isinstance(exporter, cupy.ndarray):
        return lambda array: cupy.cuda.get_current_stream(array.device.id)
    return None


class _PooledHandle(int):
    """Of one of Torch's own streams, which it never destroys."""


@functools.cache
def _torchs_stream(handle: int, device: int) -> int:
    """The name of the stream that is now current, which has this handle."""
    is_pooled = keeps_stream(sys.modules["torch"].cuda.current_stream(device))
    return _PooledHandle(handle) if is_pooled else handle


def keeps_stream(name: Any) -> bool:
    """Whether the stream lives as long as this object. If not, its handle may go to another."""
    if hasattr(name, "stream_id") and hasattr(name, "cuda_stream"):
        return name.stream_id != name.cuda_stream  # Torch's id of an external stream is its handle
    kind = type(name)
    is_owner = kind.__name__ == "Stream" and kind.__module__.startswith(("pycuda.", "cupy."))
    return is_owner or kind is _PooledHandle


def _describe_stream(name: Any, last_handle: int) -> tuple[int, bool]:
    """For LastStream in native/python/device_arrays.h."""
    if (handle := stream_handle(name)) != last_handle:
        refuse_green_context(handle)
    return handle, keeps_stream(name)


def storage_of(owner: Any, viewed_bytes: int) -> tuple[int, int]:
    """An id of the memory that an array keeps alive, and its size, which a slice's exceeds."""
    if hasattr(owner, "untyped_storage"):
        return owner.untyped_storage().data_ptr(), owner.untyped_storage().nbytes()
    while hasattr(getattr(owner, "base", None), "nbytes"):
        owner = owner.base
    return id(owner), getattr(owner, "nbytes", viewed_bytes)


native.ask_about_device_arrays_with(_describe_stream, storage_of)


def address_of(array: "np.ndarray | DeviceArray") -> int:
    return array.pointer if isinstance(array, DeviceArray) else native.address_of(array)


@dataclass(slots=True)
class DeviceArray:
    pointer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype
    owner: Any = None  # keeps the memory alive
    stream: int | None = None  # where its exporter says that work is pending

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def is_jax(self) -> bool:
        return hasattr(self.owner, "block_until_ready")

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | None) -> "DeviceArray":
        if rows is None:
            shape, strides = (1, *self.shape), (0, *self.strides)
            return DeviceArray(self.pointer, shape, strides, self.dtype, self.owner, self.stream)
        kept = range(self.shape[0])[rows]
        shape, strides = (len(kept), *self.shape[1:]), self.strides
        pointer = self.pointer + kept.start * strides[0]
        strides = (strides[0] * kept.step, *strides[1:])
        return DeviceArray(pointer, shape, strides, self.dtype, self.owner, self.stream)

    def reshape(self, shape: tuple[int, ...]) -> "DeviceArray":
        """Only adds and removes axes of length one."""
        steps = iter(
            [step for size, step in zip(self.shape, self.strides, strict=True) if size != 1]
        )
        strides = tuple([0 if size == 1 else next(steps) for size in shape])
        return DeviceArray(self.pointer, shape, strides, self.dtype, self.owner, self.stream)

    def column(self, index: int) -> "DeviceArray":
        pointer = self.pointer + index * self.strides[1]
        return replace(self, pointer=pointer, shape=self.shape[:1], strides=self.strides[:1])

    def is_contiguous(self) -> bool:
        expected = self.dtype.itemsize
        for axis in reversed(range(len(self.shape))):
            if self.shape[axis] != 1 and self.strides[axis] != expected:
                return False
            expected *= self.shape[axis]
        return True

    def stream_for(self, stream: Any) -> Any:
        """The stream given, else its library's current one, else the one that it exports."""
        if stream is not None:
            return stream
        find = stream_finder(self.owner)
        return find(self.owner) if find else self.stream

    def handle_for(self, stream: Any) -> int:
        return stream_handle(self.stream_for(stream))

    @contextlib.contextmanager
    def borrowed(self, stream: int) -> Iterator[None]:
        """Goes around the calls that queue reads of this array on `stream`.

        A stream that the array exports neither overtakes the reads nor is overtaken by them.
        JAX names no stream to follow, and a donated array is overwritten whoever still holds it.
        So the host waits, first for the values and then for the reads.
        """
        if self.is_jax:
            self.owner.block_until_ready()
        exported = stream if self.stream is None else stream_handle(self.stream)
        follow(stream, exported)
        try:
            yield
        finally:
            follow(exported, stream)
            if self.is_jax:
                call("cuStreamSynchronize", stream)

    def download(self, stream: int) -> np.ndarray:
        """A host copy, after the work that is pending on the stream."""
        reach = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        before = -sum(span for span in reach if span < 0)
        raw = np.empty(sum(map(abs, reach)) + self.dtype.itemsize, np.uint8)
        call("cuMemcpyDtoHAsync_v2", raw.ctypes.data, self.pointer - before, raw.size, stream)
        call("cuStreamSynchronize", stream)
        return np.ndarray(self.shape, self.dtype, raw.data, before, self.strides)
