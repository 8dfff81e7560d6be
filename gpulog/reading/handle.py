"""HDF5's view of a closed recording, which a writer may reopen at any moment."""

import contextlib
import os
import weakref
from collections.abc import Callable
from typing import BinaryIO, TypeVar

import h5py

from gpulog.errors import DamageError
from gpulog.format.closed import HDF5_ERRORS
from gpulog.format.loading import Opening, current_opening
from gpulog.interrupts import noting_ctrl_c
from gpulog.reading.files import OwnPosition

T = TypeVar("T")


class ReopenedError(Exception):
    """A writer has opened the file, so what HDF5 says no longer fits the catalog in hand."""


def open_hdf5(file: BinaryIO, handles: contextlib.ExitStack) -> h5py.File:
    """It needs no descriptor of its own, and is closed with `handles`."""
    opened = h5py.File(OwnPosition(file.name, file.fileno), "r")
    # At the latest at exit: HDF5 must not call into a Python that has shut down.
    handles.callback(weakref.finalize(handles, opened.close))
    return opened


class Hdf5Handle:
    def __init__(self, file: BinaryIO, opening: Opening, handles: contextlib.ExitStack) -> None:
        """What it opens is closed with `handles`."""
        self._file, self._opening, self._handles = file, opening, handles
        self._opened: dict[tuple[int, int], h5py.File] = {}

    def _current(self) -> h5py.File:
        """HDF5 keeps what it has read, so a file that another tool has changed is opened anew."""
        status = os.fstat(self._file.fileno())
        version = status.st_size, status.st_mtime_ns
        if version not in self._opened:
            self._opened[version] = open_hdf5(self._file, self._handles)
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
