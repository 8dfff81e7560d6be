"""Brings bytes from the device to the host, on a stream of its own."""

import contextlib
import ctypes
import mmap
from collections.abc import Iterable

import numpy as np

from gpulog import native
from gpulog.cuda import driver
from gpulog.cuda.driver import CudaError, call, query
from gpulog.format.bands import layout_of, runs_of
from gpulog.format.spec import Spec

PIN_BYTES = 16 << 20  # the shared memory is pinned in pieces, when they are first used
_BOUNCE_BYTES = 4 << 20
_MOST_RUNS = 1024  # of a row; each takes a transfer of its own


class Downloader:
    """Used by one thread, with the context current."""

    def __init__(self, shared_memory: mmap.mmap, budget: int) -> None:
        # Non-blocking, or it would synchronise with the legacy stream.
        self.stream = query("cuStreamCreate", driver.STREAM_NON_BLOCKING)
        self._arrived = driver.new_event()
        self._undo = [("cuStreamDestroy_v2", self.stream), ("cuEventDestroy_v2", self._arrived)]
        self._shared = np.frombuffer(shared_memory, np.uint8)[native.HEADER_BYTES :]
        self._piece_bytes = min(PIN_BYTES, -(-budget // native.PAGE) * native.PAGE)
        self.pinned: dict[int, bool] = {}  # by piece
        self._bounce = np.empty(0, np.uint8)

    def follow(self, events: Iterable[int]) -> None:
        for event in events:
            call("cuStreamWaitEvent", self.stream, event, 0)

    def wait(self) -> None:
        """Sleeps on an event, where synchronising the stream would spin."""
        call("cuEventRecord", self._arrived, self.stream)
        call("cuEventSynchronize", self._arrived)

    def to_band(self, pointer: int, rows: int, spec: Spec, slot: int, first_row: int) -> bool:
        """Has the GPU's copy engine split rows among the chunks in a slot. False if it cannot."""
        layout, runs = layout_of(spec), runs_of(spec)
        if len(runs) > _MOST_RUNS or not self._pin(slot, layout.nbytes):
            return False
        pitch = layout.chunk_bytes // spec.height
        for in_row, chunk, in_chunk_row, size in runs.tolist():
            offset = slot + chunk * layout.chunk_pitch + first_row * pitch + in_chunk_row
            self._queue_rows(pointer + in_row, spec.row_bytes, offset, pitch, size, rows)
        self.wait()
        return True

    def _pin(self, offset: int, size: int) -> bool:
        """Whether this range of the shared memory is, or can be, pinned."""
        first, step = offset - native.HEADER_BYTES, self._piece_bytes
        pieces = range(first // step, (first + size - 1) // step + 1)
        for piece in (piece for piece in pieces if piece not in self.pinned):
            memory, self.pinned[piece] = self._shared[piece * step : (piece + 1) * step], False
            with contextlib.suppress(CudaError):
                call("cuMemHostRegister_v2", memory.ctypes.data, memory.size, 0)
                self._undo.append(("cuMemHostUnregister", memory.ctypes.data))
                self.pinned[piece] = True
        return all(self.pinned[piece] for piece in pieces)

    def _queue_rows(
        self, pointer: int, pitch: int, offset: int, shared_pitch: int, size: int, rows: int
    ) -> None:
        """Copies `size` bytes of each row to pinned memory. No copy may span two pieces."""
        at, base = offset - native.HEADER_BYTES, self._shared.ctypes.data
        if pitch == shared_pitch == size:
            size, rows = size * rows, 1
        while rows:
            room = self._piece_bytes - at % self._piece_bytes
            count = min(rows, (room - size) // shared_pitch + 1) if room >= size else 1
            if count > 1:
                driver.copy_rows_to_host(
                    base + at, shared_pitch, pointer, pitch, size, count, self.stream
                )
            else:
                for start in [0, *range(room, size, self._piece_bytes)]:
                    part = min(size - start, self._piece_bytes if start else room)
                    call(
                        "cuMemcpyDtoHAsync_v2",
                        base + at + start,
                        pointer + start,
                        part,
                        self.stream,
                    )
            pointer, at, rows = pointer + count * pitch, at + count * shared_pitch, rows - count

    def to_host(self, pointer: int, target: np.ndarray) -> None:
        """Fills any contiguous array, through a pinned buffer."""
        if not self._bounce.size:
            size = min(_BOUNCE_BYTES, self._piece_bytes)
            self._undo.append(("cuMemFreeHost", address := query("cuMemHostAlloc", size, 0)))
            self._bounce = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(address))
        bounce, raw = self._bounce, target.reshape(-1).view(np.uint8)
        for first in range(0, raw.size, bounce.size):
            part = raw[first : first + bounce.size]
            call(
                "cuMemcpyDtoHAsync_v2", bounce.ctypes.data, pointer + first, part.size, self.stream
            )
            self.wait()
            part[:] = bounce[: part.size]

    def close(self) -> None:
        if self._undo:
            self._undo.append(("cuStreamSynchronize", self.stream))
        while self._undo:
            with contextlib.suppress(CudaError):  # a context that has failed frees nothing
                call(*self._undo.pop())
        self._shared = self._bounce = np.empty(0, np.uint8)
