"""Puts the rows of a series with uneven timestamps on a grid of its usual step."""

from typing import cast

import numpy as np

from gpulog.reading.cutting import cut, ranges
from gpulog.reading.standards.timestamps import ListedClock
from gpulog.reading.views import ArrayView

_MOST_STEPS_TO_A_ROW = 0.75  # half a step and its jitter; an event beyond that lies in a pause


def nearest_row_times(array: ArrayView, times: np.ndarray) -> np.ndarray:
    """In a pause, those that rows would have had if they had gone on from its nearer edge."""
    clock = cast(ListedClock, array.clock)
    later = clock.rows_before(times)
    before, after = clock.time_of(np.stack([later - 1, later]).clip(max=array.steps - 1))
    nearest = np.where(times - before < after - times, before, after)
    steps = (times - nearest) / clock.usual_step
    return nearest + clock.usual_step * np.rint(steps) * (abs(steps) > _MOST_STEPS_TO_A_ROW)


def cut_uneven(
    array: ArrayView,
    starts: np.ndarray,
    length: int,
    limits: tuple[np.ndarray | int, np.ndarray | int],
    field: str | None,
) -> np.ndarray:
    """As `cut`, for `length` points from each of the times `starts`.

    A point gets the nearest row within half a step.
    """
    clock = cast(ListedClock, array.clock)
    firsts, lasts = clock.rows_before(starts + clock.usual_step * np.c_[[-0.5, length - 0.5]])
    selected = array.rows
    firsts = np.maximum(firsts, limits[0]).clip(min=selected.start)
    lasts = np.minimum(lasts, limits[1]).clip(max=selected.stop)
    sizes = (lasts - firsts).clip(min=0)
    # Each piece gets one slot more than its rows, which is NaN.
    values = cut(array, firsts, sizes.max(initial=0) + 1, (firsts, lasts), field)
    pieces, rows = np.arange(len(starts)).repeat(sizes), ranges(firsts, sizes)
    places = (clock.time_of(rows) - starts[pieces]) / clock.usual_step
    points = np.rint(places).clip(0, length - 1).astype(np.int64)
    by_distance = abs(places - points).argsort(kind="stable")
    filled, nearest = np.unique((pieces * length + points)[by_distance], return_index=True)
    slots = np.full((len(starts), length), -1)
    slots.flat[filled] = (rows - firsts[pieces])[by_distance[nearest]]
    return values[np.arange(len(starts))[:, None], slots]
