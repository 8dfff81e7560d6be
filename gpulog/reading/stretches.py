"""Which rows lie in each recorded stretch, and for how much time they stand."""

from typing import Any

import numpy as np

from gpulog.format.clock import FOREVER
from gpulog.format.timeline import Timeline


def periods(timeline: Timeline, rows: Any) -> tuple[Any, Any]:
    """The steps first < n <= last that each row stands for, if no gap cuts them short."""
    last = timeline.step_of(rows) + timeline.clock.lead
    return last - min(timeline.clock.every, FOREVER), last


def row_stretches(timeline: Timeline, first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
    """Splits the rows of the steps first < n <= last at the gaps.

    Returns the pieces' edges, counted from the first of these rows, and each one's pair of steps.
    """
    stretches, before = timeline.stretches(first, last), timeline.rows_after(first)
    sizes = np.diff(timeline.clock.multiples(stretches)).ravel()
    edges, stretches = np.r_[0, sizes[sizes > 0].cumsum()], stretches[sizes > 0]
    firsts = periods(timeline, before + edges[:-1])[0]
    lasts = np.minimum(periods(timeline, before + edges[1:] - 1)[1], stretches[:, 1])
    # The first row's period may begin before `first`, but not in a gap.
    if len(firsts):
        stretches[0, 0] = timeline.stretches(int(firsts[0]), int(lasts[0]))[-1, 0]
    return edges, np.stack([np.maximum(firsts, stretches[:, 0]), lasts], axis=1)


def recorded_until(stretches: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How much of the stretches, of which there must be one, lies before each place."""
    totals = np.r_[0, np.diff(stretches).cumsum()]
    return np.interp(places, stretches.ravel(), totals.repeat(2)[1:-1])
