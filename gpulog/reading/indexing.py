"""NumPy indexing for an array that can only hand out sorted places along each axis."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpulog.format.sources import Places

Take = Callable[[Sequence[Places]], np.ndarray]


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


def index(take: Take, shape: tuple[int, ...], key: Any) -> Any:
    items = [_parse(item) for item in (key if isinstance(key, tuple) else (key,))]
    spare = len(shape) - sum(map(_axes_used, items))
    if spare < 0:
        raise IndexError(f"too many indices for an array of {len(shape)} axes")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can only have a single ellipsis")
    places: list[Places] = []
    then: list[Any] = []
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
            places.append(read)
            then.append(back)
    places += map(range, shape[len(places) :])
    return take(places)[tuple(then)]
