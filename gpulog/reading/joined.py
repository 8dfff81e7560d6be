"""An array whose pieces lie in other recordings."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from gpulog.format.kinds import Parts
from gpulog.format.sources import ArraySource, Places
from gpulog.reading.files import FilePool, pool_size
from gpulog.reading.stored import StoredArray


class Part(Protocol):
    """What is needed of a recording that holds pieces. A FileReader is one."""

    path: Path

    @property
    def identity(self) -> str | None: ...
    def find(self, name: str) -> StoredArray | None: ...
    def listed(self) -> dict[str, StoredArray]: ...
    def stored(self, name: str) -> StoredArray: ...
    def take(self, name: str, places: Sequence[Places], keep: bool = True) -> np.ndarray: ...
    def close(self) -> None: ...


# A recording, where the piece starts in it along the joined axis, and the piece's length.
Piece = tuple[Part, int, int]
OpenPart = Callable[[Path, FilePool], Part]


class JoinedSource(ArraySource):
    def __init__(
        self, name: str, shape: tuple[int, ...], axis: int, pieces: Sequence[Piece]
    ) -> None:
        self._name, self._axis, self._pieces = name, axis, pieces
        self._starts = np.cumsum([0, *(length for _, _, length in pieces)])
        first = pieces[0][0].stored(name).source
        self.shape, self.dtype, self.chunk = shape, first.dtype, first.chunk

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        result = np.empty([len(axis) for axis in places], self.dtype)
        along = places[self._axis]
        wanted = (
            np.arange(along.start, along.stop, along.step) if isinstance(along, range) else along
        )
        cuts = np.searchsorted(wanted, self._starts)
        for number in np.flatnonzero(np.diff(cuts)):
            holder, first, _ = self._pieces[int(number)]
            part, shift = slice(cuts[number], cuts[number + 1]), int(first - self._starts[number])
            own = along[part]
            moved = list(places)
            if isinstance(own, range):
                moved[self._axis] = range(own.start + shift, own.stop + shift, own.step)
            else:
                moved[self._axis] = own + shift
            result[(slice(None),) * self._axis + (part,)] = holder.take(self._name, moved, keep)
        return result


class PartFiles:
    """The recordings to which the one at `path` refers. They are closed with `handles`."""

    def __init__(
        self, path: Path, open_part: OpenPart, pool: FilePool | None, handles: contextlib.ExitStack
    ) -> None:
        self._path, self._open_part, self._handles = path, open_part, handles
        self._pool = pool or handles.enter_context(contextlib.closing(FilePool()))
        self._opened: dict[str, Part] = {}

    def open(self, parts: Parts) -> list[Part]:
        return [self._part(*file) for file in parts.files]

    def source(self, name: str, shape: tuple[int, ...], parts: Parts) -> JoinedSource:
        files = self.open(parts)
        pieces = [(files[file], first, length) for file, first, length in parts.pieces]
        for part, first, length in pieces:
            needed = first + length if parts.axis == 0 else shape[0]
            if not (held := part.find(name)) or held.source.shape[0] < needed:
                raise OSError(f"{self._path} needs {needed} rows of {name} that {part.path} lacks")
        return JoinedSource(name, shape, parts.axis, pieces)

    def _part(self, relative: str, identity: str) -> Part:
        if relative not in self._opened:
            path = (self._path.parent / relative).resolve()
            if not path.exists():
                raise FileNotFoundError(f"{self._path} joins {path}, which is missing")
            if path == self._path:
                raise OSError(f"{self._path} has taken the place of a file that it joins")
            part = self._open_part(path, self._pool)
            self._handles.callback(part.close)
            if part.identity != identity:
                raise OSError(f"{self._path} joins {path}, which has been replaced by another run")
            if len(self._opened) >= pool_size():
                part.listed()  # all at once, since HDF5 takes 0.5 MB for each file that stays open
            self._opened[relative] = part
        return self._opened[relative]
