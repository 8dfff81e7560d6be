"""The file as HDF5 sees it. HDF5 learns of no failure, which it would not survive."""

import os
import threading
from collections import deque
from typing import Any

from gpulog import native

SUPERBLOCK_BYTES = 48  # they hold the file's size, so an earlier copy of it has others


def write_at(descriptor: int, data: Any, offset: int) -> None:
    left = memoryview(data)
    while left:
        written = os.pwrite(descriptor, left, offset)
        left, offset = left[written:], offset + written


class DeferredFile:
    """What HDF5 writes waits here for `write_out`, and a stand-in for a chunk is not written."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._writing = threading.Lock()
        self._is_abandoned = False
        self.size = os.fstat(descriptor).st_size  # as HDF5 wants it; the file may be longer
        self._least_size, self._superblock = self.size, self._read_superblock()
        self.stand_in = 0  # the address of the bytes that HDF5 takes for a chunk
        self.chunk_offset = -1  # where it last meant to put them

    def write_out(self) -> None:
        with self._writing:
            while self._waiting and not self._is_abandoned:
                offset, data = self._waiting[0]
                write_at(self._descriptor, data, offset)
                self._waiting.popleft()
                if offset < SUPERBLOCK_BYTES:
                    self._superblock = self._read_superblock()

    def _read_superblock(self) -> bytes:
        return os.pread(self._descriptor, SUPERBLOCK_BYTES, 0)

    def reach_full_size(self) -> None:
        if os.fstat(self._descriptor).st_size < self.size:
            os.ftruncate(self._descriptor, self.size)
        self._least_size = self.size

    def is_as_written(self) -> bool:
        with self._writing:
            is_whole = os.fstat(self._descriptor).st_size >= min(self._least_size, self.size)
            return is_whole and self._read_superblock() == self._superblock

    def abandon(self) -> None:
        """Nothing more reaches the disk."""
        self._is_abandoned = True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (self.size if whence == os.SEEK_END else 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        if native.address_of(data) == self.stand_in:
            self.chunk_offset = self._position
        else:
            self._waiting.append((self._position, bytes(data)))
        self._position += len(data)
        self.size = max(self.size, self._position)
        return len(data)

    def read(self, count: int) -> bytes:
        waiting, start = self._waiting.copy(), self._position  # first, as write_out may be running
        found = bytearray(os.pread(self._descriptor, count, start).ljust(count, b"\0"))
        for offset, data in waiting:
            first, end = max(offset, start), min(offset + len(data), start + count)
            if first < end:
                found[first - start : end - start] = data[first - offset : end - offset]
        self._position += count
        return bytes(found)

    def truncate(self, size: int) -> int:
        self.size = size
        return size

    def flush(self) -> None:
        pass
