"""h5py for a file on a disk that may fill up. HDF5 itself crashes after a failed write."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py

from gpulog.interrupts import noting_ctrl_c


class _ShieldedFile(io.FileIO):
    """Never fails to write: from the first failure on, the bytes stay in memory."""

    def __init__(self, path: Path, mode: str) -> None:
        super().__init__(path, mode)
        self.failure: OSError | None = None
        self._unwritten: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        whole = left = memoryview(data).cast("B")
        try:
            while left and not self.failure:
                left = left[super().write(left) :]
        except OSError as error:
            self.failure = error.with_traceback(None)
        if left:
            self._unwritten.append((self.tell(), bytes(left)))
            self.seek(len(left), os.SEEK_CUR)
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        start, target = self.tell(), memoryview(buffer).cast("B")
        count = super().readinto(target) or 0
        target[count:] = bytes(len(target) - count)
        for at, data in self._unwritten:
            first, end = max(at, start), min(at + len(data), start + len(target))
            if first < end:
                target[first - start : end - start] = data[first - at : end - at]
        return len(target)

    def truncate(self, size: int | None = None) -> int:
        try:
            super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
        return size or 0


@contextlib.contextmanager
def shielded_hdf5(path: Path, mode: str) -> Iterator[tuple[h5py.File, Callable[[], None]]]:
    """The file, and a check to call between writes, which raises a failure or a Ctrl-C.

    `mode` is "w" or "r+". The check is also made after closing.
    """
    with _ShieldedFile(path, "w+" if mode == "w" else mode) as raw, noting_ctrl_c() as pressed:

        def check() -> None:
            if pressed:
                raise KeyboardInterrupt
            if raw.failure:
                raise raw.failure

        with h5py.File(raw, mode) as file:
            yield file, check
        check()
