"""Brings bytes from the device to the host, on a stream of its own."""

import contextlib
import ctypes
from collections.abc import Iterable

import numpy as np

from gpulog.cuda import driver
from gpulog.cuda.driver import CudaError, call, query

PIN_BYTES = 16 << 20  # the ring is pinned in pieces of this size, when they are first used
_BOUNCE_BYTES = 4 << 20


class Courier:
    """Used by one thread, with the context current."""

    def __init__(self, ring: memoryview) -> None:
        # Non-blocking, or it would synchronise with the legacy stream.
        self.stream = query("cuStreamCreate", driver.STREAM_NON_BLOCKING)
        self._arrived = driver.new_event()
        self._ring = np.frombuffer(ring, np.uint8)
        self._pinned: dict[int, bool] = {}
        self._bounce = np.empty(0, np.uint8)

    def follow(self, events: Iterable[int]) -> None:
        for event in events:
            call("cuStreamWaitEvent", self.stream, event, 0)

    def _wait(self) -> None:
        """Sleeps on an event, where synchronising the stream would spin."""
        call("cuEventRecord", self._arrived, self.stream)
        call("cuEventSynchronize", self._arrived)

    def _pin(self, piece: int) -> bool:
        if piece not in self._pinned:
            memory = self._ring[piece * PIN_BYTES : (piece + 1) * PIN_BYTES]
            try:
                call("cuMemHostRegister_v2", memory.ctypes.data, memory.size, 0)
                self._pinned[piece] = True
            except CudaError:
                self._pinned[piece] = False
        return self._pinned[piece]

    def to_ring(self, pointer: int, rows: np.ndarray) -> None:
        """Fills contiguous rows of the ring. One copy may not span two pinned pieces."""
        base = self._ring.ctypes.data
        first = rows.ctypes.data - base
        end = first + rows.nbytes
        for piece in range(first // PIN_BYTES, (end - 1) // PIN_BYTES + 1):
            start, stop = max(first, piece * PIN_BYTES), min(end, (piece + 1) * PIN_BYTES)
            source = pointer + start - first
            if self._pin(piece):
                call("cuMemcpyDtoHAsync_v2", base + start, source, stop - start, self.stream)
            else:
                self.to_host(source, self._ring[start:stop])
        self._wait()

    def to_host(self, pointer: int, target: np.ndarray) -> None:
        """Fills any contiguous array, through a pinned buffer."""
        if not self._bounce.size:
            size = min(_BOUNCE_BYTES, self._ring.size)
            address = query("cuMemHostAlloc", size, 0)
            self._bounce = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        bounce, raw = self._bounce, target.reshape(-1).view(np.uint8)
        for first in range(0, raw.size, bounce.size):
            part = raw[first : first + bounce.size]
            call(
                "cuMemcpyDtoHAsync_v2", bounce.ctypes.data, pointer + first, part.size, self.stream
            )
            self._wait()
            part[:] = bounce[: part.size]

    def close(self) -> None:
        base = self._ring.ctypes.data
        undo = [("cuStreamSynchronize", self.stream)]
        undo += [
            ("cuMemHostUnregister", base + n * PIN_BYTES) for n, ok in self._pinned.items() if ok
        ]
        undo += [("cuMemFreeHost", self._bounce.ctypes.data)] if self._bounce.size else []
        undo += [("cuEventDestroy_v2", self._arrived), ("cuStreamDestroy_v2", self.stream)]
        for function, handle in undo:
            with contextlib.suppress(CudaError):  # a context that has failed frees nothing
                call(function, handle)
        self._ring = self._bounce = np.empty(0, np.uint8)
