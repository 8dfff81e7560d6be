"""NumPy indexing for an array that can only hand out sorted places along each axis."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from gpulog.format.sources import Places

_FEW_VALUES = 1 << 16  # so few are read at once, wanted or not


class Indexed(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        """As `ArraySource.take`."""

    def chunks_along(self, axis: int, places: np.ndarray) -> np.ndarray:
        """For each of these places, the number of the chunk in which it lies along the axis."""


def _parse(item: Any) -> Any:
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    array = np.asarray(item)
    if array.size == 0 and not isinstance(item, np.ndarray):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(f"an index must be integers, slices or booleans, not {item!r:.60}")
    return array


def _axes_used(item: Any) -> int:
    if isinstance(item, np.ndarray):
        return item.ndim if item.dtype == bool else 1
    return int(isinstance(item, slice))


def along(item: slice | np.ndarray, size: int, axis: int) -> tuple[Places, Any]:
    """The places to read, and the index that then gives what was asked for."""
    if isinstance(item, slice):
        wanted = range(size)[item]
        direction = slice(None, None, 1 if wanted.step > 0 else -1)
        return wanted[direction], direction
    outside = item[(item < -size) | (item >= size)]
    if outside.size:
        raise IndexError(
            f"index {outside.flat[0]} is out of bounds for axis {axis} with size {size}"
        )
    signed = item.astype(np.int64)
    places, back = np.unique(np.where(signed < 0, signed + size, signed), return_inverse=True)
    return places, back.reshape(item.shape) if item.ndim else 0


def _take_points(array: Indexed, places: list[Places], points: dict[int, np.ndarray]) -> np.ndarray:
    """The values at the points, along the first of their axes. The others have a length of 1.

    `points` has each point's position in the places of those axes. One chunk is read at a time.
    """
    wanted = {axis: np.asarray(places[axis])[back] for axis, back in points.items()}
    chunks = np.array([array.chunks_along(axis, own) for axis, own in wanted.items()])
    order = np.lexsort(chunks[::-1])
    starts = np.flatnonzero(np.diff(chunks[:, order]).any(axis=0)) + 1
    axes, front, result = list(points), range(len(points)), None
    for group in np.split(order, starts):
        near, within = list(places), []
        for axis, own in wanted.items():
            near[axis], back = np.unique(own[group], return_inverse=True)
            within.append(back)
        values = np.moveaxis(array.take(near, keep=False), axes, front)[tuple(within)]
        if result is None:
            result = np.empty((len(order), *values.shape[1:]), values.dtype)
        result[group] = values
    assert result is not None
    return np.moveaxis(np.expand_dims(result, tuple(front[1:])), front, axes)


def _points_shape(backs: list[np.ndarray]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*(back.shape for back in backs))
    except ValueError:
        shapes = " and ".join(str(back.shape) for back in backs)
        raise IndexError(f"indices of the shapes {shapes} cannot be paired") from None


def index(array: Indexed, key: Any) -> Any:
    shape = array.shape
    items = [_parse(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_used, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of {len(shape)} axes")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis")
    places: list[Places] = []
    then: list[Any] = []
    listed: dict[int, int] = {}  # each axis that an array indexes, with its place in `then`
    for item in items:
        axis, used = len(places), _axes_used(item)
        if item is Ellipsis:
            places += map(range, shape[axis : axis + spare])
        if not used:
            then.append(item)
            continue
        is_mask = isinstance(item, np.ndarray) and item.dtype == bool
        if is_mask and item.shape != shape[axis : axis + used]:
            raise IndexError(f"a mask of shape {item.shape} does not fit axis {axis} of {shape}")
        for part in np.nonzero(item) if is_mask else [item]:
            read, back = along(part, shape[len(places)], len(places))
            if isinstance(back, np.ndarray):
                listed[len(places)] = len(then)
            places.append(read)
            then.append(back)
    places += map(range, shape[len(places) :])
    paired = _points_shape([then[at] for at in listed.values()])
    combinations, count = math.prod(len(places[axis]) for axis in listed), math.prod(paired)
    if not count or combinations <= 4 * count or math.prod(map(len, places)) <= _FEW_VALUES:
        return array.take(places)[tuple(then)]
    points = {axis: np.broadcast_to(then[at], paired).ravel() for axis, at in listed.items()}
    for number, at in enumerate(listed.values()):
        then[at] = 0 if number else np.arange(count).reshape(paired)
    return _take_points(array, places, points)[tuple(then)]
