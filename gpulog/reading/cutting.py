"""Cuts many pieces out of a trace in one pass, with NaN for what was not recorded.

A slot is a place for a row: slot j is the j-th step that `every` keeps, whether stored or not.
"""

import math
from collections.abc import Iterator

import numpy as np

from gpulog.format.sources import Places
from gpulog.reading.views import ArrayView

_LEAST_BLOCK_BYTES = 1 << 18  # of stored rows; smaller reads would spend their time in Python


def ranges(firsts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """One after another."""
    return np.arange(sizes.sum()) + np.repeat(firsts - (sizes.cumsum() - sizes), sizes)


def _runs(array: ArrayView, firsts: np.ndarray, lasts: np.ndarray) -> tuple[np.ndarray, ...]:
    """What the gaps leave of the slots first < j <= last.

    Of each run it gives the piece's number, the slots before it, its first row and its size.
    """
    clock = array.clock
    starts, stops = clock.multiples(array.stretches).T
    nearest = stops.searchsorted(firsts, "right")
    counts = (starts.searchsorted(lasts) - nearest).clip(0)
    pieces, stretches = np.arange(len(firsts)).repeat(counts), ranges(nearest, counts)
    before = np.maximum(firsts[pieces], starts[stretches])
    rows = array.timeline.rows_of((before + 1) * clock.period - clock.lead)
    sizes = np.minimum(lasts[pieces], stops[stretches]) - before
    sizes = np.minimum(sizes, array.rows.stop - rows)
    return tuple(values[sizes > 0] for values in (pieces, before, rows, sizes))


def _by_block(
    targets: np.ndarray, rows: np.ndarray, sizes: np.ndarray, height: int
) -> Iterator[list[np.ndarray]]:
    """Splits the runs where blocks of this height meet, and gives each block's, by their rows."""
    counts = (rows + sizes - 1) // height - rows // height + 1
    runs, blocks = np.arange(len(rows)).repeat(counts), ranges(rows // height, counts)
    firsts = np.maximum(rows[runs], blocks * height)
    ends = np.minimum((rows + sizes)[runs], (blocks + 1) * height)
    parts = np.stack([(targets - rows)[runs] + firsts, firsts, ends - firsts])
    order = firsts.argsort()
    for own in np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1) if len(order) else ():
        yield list(parts[:, own])


def _rows_to_read(firsts: np.ndarray, sizes: np.ndarray) -> tuple[Places, np.ndarray]:
    """Those of ascending runs, and where each run begins among them."""
    reached = np.maximum.accumulate(firsts + sizes)
    if 4 * sizes.sum() >= reached[-1] - firsts[0]:  # a plain copy is quicker than picking
        return range(firsts[0], reached[-1]), firsts - firsts[0]
    new = np.maximum(firsts, np.r_[0, reached[:-1]])
    rows = ranges(new, reached - new)
    return rows, rows.searchsorted(firsts)


def _with_room_for_nan(dtype: np.dtype) -> np.dtype:
    if dtype.kind in "fc":
        return np.promote_types(dtype, np.float32)  # a sum of float16 soon overflows
    return np.dtype(float if dtype.kind in "biu" else object)


def _read(array: ArrayView, rows: Places, shape: tuple[int, ...], field: str | None) -> np.ndarray:
    start = array.rows.start
    own = range(rows.start - start, rows.stop - start) if isinstance(rows, range) else rows - start
    values = array.take([own, *map(range, shape)], keep=False)
    values = values[field] if field else values
    if array.batch and (members := array.reader.members_of(array.name)):
        values = values.astype(_with_room_for_nan(values.dtype), copy=False)
        values[members.absent(array.timeline, rows, range(array.batch))] = np.nan
    return values


def cut(
    array: ArrayView,
    before: np.ndarray,
    length: int,
    limits: tuple[np.ndarray, np.ndarray],
    field: str | None = None,
) -> np.ndarray:
    """For each piece, the `length` slots after those `before` it, of shape (pieces, length, *row).

    Only the slots first < j <= last of its `limits` are read. `field` chooses one of a table.
    """
    shape, dtype = array.shape[1:], array.dtype[field] if field else array.dtype
    found = np.empty((len(before) * length, *shape, *dtype.shape), _with_room_for_nan(dtype.base))
    firsts, lasts = np.maximum(before, limits[0]), np.minimum(before + length, limits[1])
    pieces, slots, rows, sizes = _runs(array, firsts, lasts)
    targets = pieces * length + slots - before[pieces]
    holes = np.stack([np.r_[0, targets + sizes], np.r_[targets, len(found)]], axis=1)
    for first, end in holes[holes[:, 0] < holes[:, 1]].tolist():
        found[first:end] = np.nan
    source = array.stored.source
    band_bytes = source.chunk[0] * math.prod(source.shape[1:]) * source.dtype.itemsize
    height = source.chunk[0] * max(1, _LEAST_BLOCK_BYTES // max(1, band_bytes))
    for own_targets, own_rows, own_sizes in _by_block(targets, rows, sizes, height):
        wanted, places = _rows_to_read(own_rows, own_sizes)
        values = _read(array, wanted, shape, field)
        for target, place, size in np.stack([own_targets, places, own_sizes], axis=1).tolist():
            found[target : target + size] = values[place : place + size]
    return found.reshape(len(before), length, *found.shape[1:])
