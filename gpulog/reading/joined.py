"""An array whose pieces lie in other recordings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpulog.format.sources import Places, Source

if TYPE_CHECKING:
    from gpulog.reading.recording import Recording

# A recording, where the piece starts in it along the joined axis, and the piece's length.
Piece = tuple["Recording", int, int]


class JoinedSource(Source):
    def __init__(self, name: str, shape: tuple[int, ...], axis: int, pieces: list[Piece]) -> None:
        self._name, self._axis, self._pieces = name, axis, pieces
        self._starts = np.cumsum([0, *(length for _, _, length in pieces)])
        first = pieces[0][0]._entry(name).source
        self.shape, self.dtype, self.chunk = shape, first.dtype, first.chunk

    def take(self, places: Sequence[Places]) -> np.ndarray:
        result = np.empty([len(axis) for axis in places], self.dtype)
        along = places[self._axis]
        wanted = (
            np.arange(along.start, along.stop, along.step) if isinstance(along, range) else along
        )
        cuts = np.searchsorted(wanted, self._starts)
        for number in np.flatnonzero(np.diff(cuts)):
            recording, first, _ = self._pieces[number]
            part, shift = slice(cuts[number], cuts[number + 1]), int(first - self._starts[number])
            own = along[part]
            moved = list(places)
            if isinstance(own, range):
                moved[self._axis] = range(own.start + shift, own.stop + shift, own.step)
            else:
                moved[self._axis] = own + shift
            result[(slice(None),) * self._axis + (part,)] = recording._take(self._name, moved)
        return result
