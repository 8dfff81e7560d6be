"""Bands on their way to the disk. HDF5 gives each chunk its offset, and native threads write it."""

import mmap
from collections import deque
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np

from gpulog import native
from gpulog.format import codecs
from gpulog.format.bands import Band
from gpulog.format.catalog import Node
from gpulog.threads import usable_cores
from gpulog.writer.hdf5_index import Hdf5Index
from gpulog.writer.seal import Seal

_MOST_QUEUED_BYTES = 64 << 20


class _Queued(NamedTuple):
    write: native.BandWrite
    node: Node
    band: Band
    done: Callable[[], None]


class ChunkQueue:
    """A node's `chunks` list only those that are written."""

    def __init__(
        self, file: BinaryIO, index: Hdf5Index, seal: Seal, shared_memory: mmap.mmap | None
    ) -> None:
        self._index, self._seal = index, seal
        self._writer = native.ChunkWriter(file.fileno(), usable_cores(), shared_memory)
        self._queue: deque[_Queued] = deque()
        self._queued_bytes = 0
        self._next_rows: dict[str, int] = {}  # of the nodes that have bands in the queue

    @property
    def is_busy(self) -> bool:
        return bool(self._queue)

    @property
    def written_bytes(self) -> int:
        return self._writer.direct_bytes + self._writer.cached_bytes

    def write_rows(self, node: Node, rows: np.ndarray) -> None:
        self.write_band(node, Band.holding(node.spec, rows))

    def write_band(self, node: Node, band: Band, done: Callable[[], None] = lambda: None) -> None:
        """Only a node's very last band may be short. `done` says that its memory is free."""
        self._seal.before_writing()
        spec = node.spec
        first = self._next_rows.get(spec.name, node.chunked_rows)
        self._next_rows[spec.name] = first + spec.height
        self._index.resize(spec, first + len(band))
        corners = [(first, *corner) for corner in spec.corners]
        band.clear_padding()

        def encode(number: int) -> tuple[bytes, int]:
            packed = codecs.compress(spec, band.chunk(number))
            size = len(packed) + codecs.CHECKSUM_BYTES
            return packed, self._index.allocate(spec.name, [corners[number]], size)[0]

        if spec.compression:
            write = self._writer.encode_and_write(band.memory, band.layout, encode)
        else:
            size = band.layout.chunk_bytes + codecs.CHECKSUM_BYTES
            offsets = self._index.allocate(spec.name, corners, size)
            write = self._writer.write(band.memory, band.layout, offsets)
        self._queue.append(_Queued(write, node, band, done))
        self._queued_bytes += band.layout.nbytes
        while self._queue and (self._queue[0].write.is_done() or self._is_too_long()):
            self.finish_oldest()

    def _is_too_long(self) -> bool:
        return len(self._queue) > 1 and self._queued_bytes > _MOST_QUEUED_BYTES

    def finish_oldest(self) -> None:
        if self._queue:
            write, node, band, done = self._queue.popleft()
            self._queued_bytes -= band.layout.nbytes
            node.chunks.frombytes(write.result())
            if self._next_rows[node.spec.name] == node.chunked_rows:
                del self._next_rows[node.spec.name]
            done()

    def finish(self) -> None:
        while self._queue:
            self.finish_oldest()
        self._writer.write_ends()

    def close(self) -> None:
        """Drops the writes that have not begun."""
        self._writer.close()
        self._queue.clear()
