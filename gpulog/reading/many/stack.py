"""One lazy array over all runs, which reads from the files that an index touches."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpulog.format.sources import Places
from gpulog.reading.xarray_arrays import Lazy


class Values(Protocol):
    shape: tuple[int, ...]
    dtype: np.dtype

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray: ...


def blank(shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """Values that stand for what was not recorded. Integers and bools become floats for that."""
    if dtype.kind == "U":
        return np.zeros(shape, dtype)
    return np.full(shape, np.nan, dtype if dtype.kind in "fc" else float)


def _compact(places: np.ndarray) -> Places:
    """Neighbours are read much faster as a range."""
    are_neighbours = len(places) and (np.diff(places) == 1).all()
    return range(places[0], places[-1] + 1) if are_neighbours else places


class Placement(NamedTuple):
    """Where a run lies on a joint axis, as pieces in that axis's order."""

    starts: np.ndarray  # on the joint axis
    own_starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of_first(cls, count: int) -> "Placement":
        return cls(np.array([0]), np.array([0]), np.array([count]))

    @classmethod
    def of_places(cls, places: np.ndarray) -> "Placement":
        """From the joint place of each of the run's own."""
        if np.array_equal(places, np.arange(len(places))):
            return cls.of_first(len(places))
        order = np.argsort(places)
        return cls(places[order], order, np.ones_like(order))

    def find(self, places: np.ndarray) -> tuple[Places, Places]:
        """Which of these joint places the run has, and its own for them, which ascend."""
        piece = self.starts.searchsorted(places, "right") - 1
        within = places - self.starts[piece]
        found = np.flatnonzero((piece >= 0) & (within < self.lengths[piece]))
        own = (self.own_starts[piece] + within)[found]
        order = np.argsort(own, kind="stable")
        return _compact(found[order]), _compact(own[order])

    def joint_places(self, own: np.ndarray) -> np.ndarray:
        """For an axis whose order is the run's own, as time's is."""
        piece = self.own_starts.searchsorted(own, "right") - 1
        return self.starts[piece] + own - self.own_starts[piece]


class Layer(NamedTuple):
    values: Values
    placements: list[Placement]
    is_zero_elsewhere: bool = False  # rather than NaN


def _every_combination(places: Sequence[Places]) -> tuple[Any, ...]:
    if all(isinstance(axis, range) for axis in places):
        return tuple(slice(axis[0], axis[-1] + 1) for axis in places)
    return np.ix_(*map(np.asarray, places))


class Stack(Lazy):
    """Its first axis is the run. A run whose layer is None lacks this array."""

    def __init__(self, layers: list[Layer | None], shape: Sequence[int]) -> None:
        self._layers, self.shape = layers, (len(layers), *shape)
        self._chunk = (1, *(max(1, size) for size in shape))
        held = [layer for layer in layers if layer]
        dtype = np.result_type(*{layer.values.dtype for layer in held})
        known = (shape if layer.is_zero_elsewhere else layer.values.shape for layer in held)
        self._is_full = sum(map(math.prod, known)) == math.prod(self.shape)
        self.dtype = dtype if self._is_full else blank((), dtype).dtype

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        shape = [len(axis) for axis in places]
        result = np.empty(shape, self.dtype) if self._is_full else blank(shape, self.dtype)
        wanted = [np.arange(p.start, p.stop, p.step) if isinstance(p, range) else p for p in places]
        for target, run in zip(result, wanted[0], strict=True):
            if layer := self._layers[run]:
                values, placements, is_zero_elsewhere = layer
                if is_zero_elsewhere:
                    target.fill(0)
                found, own = zip(*map(Placement.find, placements, wanted[1:]), strict=True)
                if all(map(len, own)):
                    target[_every_combination(found)] = values.take(own, keep)
        return result
