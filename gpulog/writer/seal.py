"""Notices when another program has written over a live file, as cp does without asking."""

import errno
from typing import BinaryIO

from gpulog.format.marker import WRITING, Marker, read_marker
from gpulog.writer.hdf5_index import Hdf5Index


class Seal:
    def __init__(self, file: BinaryIO, marker: Marker, index: Hdf5Index) -> None:
        self._file, self._marker, self._index = file, marker, index
        self._has_unchecked_writes = False

    def before_writing(self) -> None:
        self._check()
        self._has_unchecked_writes = True

    def after_writing(self) -> None:
        """For when no write is under way."""
        self._check()
        self._has_unchecked_writes = False

    def _check(self) -> None:
        if self._marker.is_in(self._file) and self._index.is_as_written():
            return
        if self._has_unchecked_writes and (theirs := read_marker(self._file)):
            theirs.write(self._file, WRITING)  # it may hold our chunks, and must not pass for whole
        raise OSError(errno.EIO, "another program has written over the file during the run")
