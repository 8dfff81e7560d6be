"""HDF5's view of a closed recording, which a writer may reopen at any moment."""

import contextlib
import io
import os
import weakref
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

import h5py

from gpulog.errors import DamageError
from gpulog.format.loading import HDF5_ERRORS, current_opening
from gpulog.interrupts import noting_ctrl_c

T = TypeVar("T")


class ReopenedError(Exception):
    """A writer has opened the file, so what HDF5 says no longer fits the catalog in hand."""


class _OwnPosition(io.RawIOBase):
    """Reads a file without its descriptor's position, which forked children would share."""

    def __init__(self, file: BinaryIO) -> None:
        self.name, self._file, self._position = file.name, file, 0

    def fileno(self) -> int:
        return self._file.fileno()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        size = os.fstat(self.fileno()).st_size if whence == os.SEEK_END else 0
        self._position = offset + (self._position if whence == os.SEEK_CUR else size)
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self.fileno(), [buffer], self._position)
        self._position += count
        return count


class Hdf5Handle:
    def __init__(
        self, file: BinaryIO, opening: tuple[bytes, bool] | None, handles: contextlib.ExitStack
    ) -> None:
        """What it opens is closed with `handles`."""
        self._file, self._opening, self._handles = file, opening, handles
        self._opened: dict[tuple[int, int], h5py.File] = {}

    def _current(self) -> h5py.File:
        """HDF5 keeps what it has read, so a file that another tool has changed is opened anew."""
        status = os.fstat(self._file.fileno())
        version = status.st_size, status.st_mtime_ns
        if version not in self._opened:
            opened = self._opened[version] = h5py.File(_OwnPosition(self._file), "r")
            # At the latest at exit: HDF5 must not call into a Python that has shut down.
            self._handles.callback(weakref.finalize(self._handles, opened.close))
        return self._opened[version]

    def ask(self, question: Callable[[h5py.File], T]) -> T:
        """The answer, if the file was in the state `opening` before and after the question."""
        self._require_same_opening()
        try:
            with noting_ctrl_c() as pressed:  # HDF5 cannot pass that on from a file in Python
                answer = question(self._current())
        except HDF5_ERRORS as error:
            self._require_same_opening()
            raise DamageError(f"{self._file.name} is damaged: {error}") from None
        if pressed:
            raise KeyboardInterrupt
        self._require_same_opening()
        return answer

    def _require_same_opening(self) -> None:
        if current_opening(self._file) != self._opening:
            raise ReopenedError
