"""An array whose pieces lie in other recordings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from gpulog.format.sources import ArraySource, Places
from gpulog.reading.stored import StoredArray


class Part(Protocol):
    """What is needed of a recording that holds pieces. A FileReader is one."""

    path: Path

    @property
    def identity(self) -> str | None: ...
    def find(self, name: str) -> StoredArray | None: ...
    def stored(self, name: str) -> StoredArray: ...
    def take(self, name: str, places: Sequence[Places], keep: bool = True) -> np.ndarray: ...
    def close(self) -> None: ...


# A recording, where the piece starts in it along the joined axis, and the piece's length.
Piece = tuple[Part, int, int]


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
