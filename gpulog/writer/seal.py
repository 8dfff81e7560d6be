"""Notices when another program has written over a live file, as cp does without asking."""

import errno
from typing import BinaryIO

from gpulog.format.marker import WRITING, Marker, read_marker
from gpulog.writer.hdf5_index import Hdf5Index


class Seal:
    def __init__(self, file: BinaryIO, marker: Marker, index: Hdf5Index) -> None:
        self._file, self._marker, self._index = file, marker, index
        self._has_unchecked_writes = self._is_broken = False

    def before_writing(self) -> None:
        self._check()
        self._has_unchecked_writes = True

    def after_writing(self) -> None:
        """For when no write is under way."""
        self._check()
        self._has_unchecked_writes = False

    def mark_their_file(self) -> None:
        """It may hold our chunks, and must not pass for whole.

        For when the last write has ended: a copy that has no marker by then will cover them all.
        """
        if self._is_broken and self._has_unchecked_writes and (theirs := read_marker(self._file)):
            theirs.write(self._file, WRITING)

    def _check(self) -> None:
        if not (self._marker.is_in(self._file) and self._index.is_as_written()):
            self._is_broken = True
            raise OSError(errno.EIO, "another program has written over the file during the run")
