"""Arrays and streams from any CUDA library, reduced to addresses and handles."""

import contextlib
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulog.cuda.driver import LEGACY_STREAM, call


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

    def storage(self) -> tuple[int, int]:
        """An id of the memory that this keeps alive, and its size, which a slice's exceeds."""
        whole = self.owner
        if hasattr(whole, "untyped_storage"):
            return whole.untyped_storage().data_ptr(), whole.untyped_storage().nbytes()
        while hasattr(getattr(whole, "base", None), "nbytes"):
            whole = whole.base
        return id(whole), getattr(whole, "nbytes", self.nbytes)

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

    def is_contiguous(self, first_axis: int = 0) -> bool:
        expected = self.dtype.itemsize
        for axis in range(len(self.shape) - 1, first_axis - 1, -1):
            if self.shape[axis] != 1 and self.strides[axis] != expected:
                return False
            expected *= self.shape[axis]
        return True

    def handle_for(self, stream: Any) -> int:
        """The stream given, else Torch's current one, the exporter's, or the legacy stream."""
        if stream is None:
            torch = sys.modules.get("torch")
            is_tensor = torch is not None and isinstance(self.owner, torch.Tensor)
            stream = torch.cuda.current_stream(self.owner.device) if is_tensor else self.stream  # type: ignore[union-attr]
        return stream_handle(stream)

    @contextlib.contextmanager
    def borrowed(self, stream: int) -> Iterator[None]:
        """Goes around the calls that queue reads of this array on `stream`.

        JAX names no stream to follow, and a donated array is overwritten whoever still holds it.
        So the host waits, first for the values and then for the reads.
        """
        if self.is_jax:
            self.owner.block_until_ready()
        try:
            yield
        finally:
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
