"""Finds the clock of rows that come with a time each."""

import bisect
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np

from gpulog.format.clock import Clock
from gpulog.format.sources import ArraySource
from gpulog.format.timeline import NO_GAPS, Timeline
from gpulog.reading.standards.contents import NOMINAL_DT, Contents

_TIMES_AT_ONCE = 1 << 17
_ROWS_FOR_A_GAP = 8  # with fewer, the rows are events rather than samples with pauses


class ListedClock(Clock):
    """Each row is a step that lasts from its own time to the next row's.

    It has no `dt`, so whatever needs even steps is refused and cannot misdate a row.
    """

    is_even: ClassVar[bool] = False

    def __init__(self, name: str, times: ArraySource, shortest: float, ahead: bool) -> None:
        self._name, self._times, self._shortest = name, times, shortest
        self._count = times.shape[0]
        vars(self).update(stamp="start", ahead=ahead, t0=self._time(0))  # which are frozen

    __eq__, __hash__, __repr__ = object.__eq__, object.__hash__, object.__repr__

    @property
    def dt(self) -> float:
        raise ValueError(
            f"{self._name} has timestamps that are not evenly spaced, and this needs a fixed "
            "step: use its times, sel, xarray, Neo or pynapple"
        )

    @property
    def shortest_step(self) -> float:
        return self._shortest

    @functools.cached_property
    def usual_step(self) -> float:
        """Of samples that jitter or pause. Rows that come at any time have none."""
        middle = np.median(np.diff(next(_blocks(self._times)), append=self._end))
        total, count = 0.0, 0
        for intervals in map(np.diff, _blocks(self._times)):
            # A stray row splits a step, whose parts then count as one.
            steps = intervals[intervals < 1.5 * middle]
            total, count = total + steps.sum(), count + (steps > middle / 2).sum()
        if not count or self._count - 1 - count > self._count // _ROWS_FOR_A_GAP:
            raise ValueError(
                f"{self._name} has timestamps without a usual step, on which its rows could be "
                "lined up: use its times, sel, xarray, Neo or pynapple"
            )
        # As a step or as a rate, whichever is the rounder number.
        step, rate = f"{total / count:.4e}", f"{count / total:.4e}"
        return float(step) if step[:6].count("0") >= rate[:6].count("0") else 1 / float(rate)

    def _time(self, row: int) -> float:
        return float(self._times.rows(row, row + 1)[0])

    @functools.cached_property
    def _end(self) -> float:
        """The last row lasts as long as the one before it."""
        last, before = self._time(self._count - 1), self._time(max(0, self._count - 2))
        return last + max(last - before, self._shortest)

    def time_of(self, steps: Any) -> Any:
        rows, back = np.unique(np.clip(steps, 0, self._count - 1), return_inverse=True)
        times = self._times.take([rows])[back.reshape(np.shape(steps))].astype(np.float64)
        return np.where(np.greater_equal(steps, self._count), self._end, times)[()]

    def steps_before(self, limit: float) -> int:
        return bisect.bisect_left(range(self._count), limit, key=self._time)

    def rows_before(self, limits: np.ndarray) -> np.ndarray:
        """As `steps_before` for many, in one pass over the times."""
        later = (block[1:].searchsorted(limits) for block in _blocks(self._times))
        return sum(later, (self.t0 < limits).astype(np.int64))

    def around(self, first: Any, last: Any) -> tuple[Any, Any]:
        margin = self._shortest / 2
        return self.stamp_of(first + 1) - margin, self.stamp_of(last) + margin


def _blocks(times: ArraySource) -> Iterator[np.ndarray]:
    """Each but the first begins with the last time of the one before."""
    for first in range(0, times.shape[0], _TIMES_AT_ONCE):
        rows = range(max(0, first - 1), min(first + _TIMES_AT_ONCE, times.shape[0]))
        yield times.take([rows], keep=False).astype(np.float64)


def _shortest_interval(times: ArraySource) -> float:
    shortest = np.inf
    for block in _blocks(times):
        if not np.isfinite(block).all() or ((intervals := np.diff(block)) < 0).any():
            raise ValueError("its timestamps do not ascend, or are not finite")
        shortest = intervals[intervals > 0].min(initial=shortest)
    return float(shortest)


def _gaps(times: ArraySource, guess: float) -> np.ndarray | None:
    """If the rows are about one step apart but for a few whole numbers of steps."""
    found, steps, room = [NO_GAPS], 1, times.shape[0] // _ROWS_FOR_A_GAP
    for block in _blocks(times):
        strides = np.rint(np.diff(block) / guess)
        if strides.min(initial=1) < 1 or strides.sum() > 1 << 40:
            return None
        after = steps + np.r_[0, strides.cumsum()].astype(np.int64)
        found.append(np.stack([after[:-1], after[1:] - 1], axis=1)[strides > 1])
        steps, room = int(after[-1]), room - len(found[-1])
        if room < 0:
            return None
    return np.concatenate(found)


def _fits(times: ArraySource, timeline: Timeline) -> bool:
    """Up to the rounding of float64."""
    row = 0
    for block in _blocks(times):
        errors = abs(timeline.times(range(row, row + len(block))) - block)
        slack = 1e-7 * timeline.clock.dt + 2 * np.spacing(abs(block).max())
        if errors.max() > slack:
            return False
        row += len(block) - 1
    return True


def _even_timeline(contents: Contents, times: ArraySource) -> Timeline | None:
    intervals, count = np.diff(next(_blocks(times))), times.shape[0]
    if not len(intervals) or (usual := np.median(intervals)) <= 0:
        return None
    near = intervals[abs(intervals - usual) < usual / 2]
    if not len(near) or (gaps := _gaps(times, float(near.mean()))) is None:
        return None
    first, last = times.take([np.array([0, count - 1])]).astype(float).tolist()
    dt = (last - first) / (count - 1 + int(np.diff(gaps).sum()))
    for step in (float(f"{dt:.6g}"), 1 / float(f"{1 / dt:.6g}"), dt):  # as its writer had it
        if _fits(times, timeline := Timeline(contents.clock(step, first), gaps)):
            return timeline
    return None


def timeline_of(contents: Contents, name: str, times: ArraySource) -> Timeline:
    if not times.shape[0]:
        return Timeline(contents.clock(NOMINAL_DT, 0.0))
    shortest = _shortest_interval(times)
    shortest = shortest if shortest < np.inf else NOMINAL_DT
    even = _even_timeline(contents, times)
    return even or Timeline(ListedClock(name, times, shortest, bool(contents.trials)))
