"""Gives another program's spikes, which have exact times and no steps, a clock and gaps."""

import math
from collections.abc import Mapping

import numpy as np

from gpulog.format.clock import Clock
from gpulog.format.kinds import SpikeSpec, event_dtype
from gpulog.reading.standards.contents import NOMINAL_DT, Contents
from gpulog.reading.standards.events import RawEvents, SortedEvents, is_recorded, steps_of
from gpulog.reading.stored import StoredArray

_LATEST_START = 1e6  # s; times beyond it count from some epoch, and not from a recording's start


def _united(pairs: np.ndarray) -> np.ndarray:
    """Pairs of steps that may be empty, overlap or touch, as stretches."""
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    pairs = pairs[pairs[:, 0].argsort()]
    ends = np.maximum.accumulate(pairs[:, 1])
    is_apart = pairs[1:, 0] > ends[:-1]
    firsts, lasts = (
        np.r_[pairs[:1, 0], pairs[1:, 0][is_apart]],
        np.r_[ends[:-1][is_apart], ends[-1:]],
    )
    return np.stack([firsts, lasts], axis=1)


def _stretches(intervals: np.ndarray, clock: Clock) -> np.ndarray:
    """The steps that these intervals touch."""
    before, after = clock.edges_around(intervals)
    return _united(np.stack([before[:, 0], after[:, 1]], axis=1))


def _gaps(stretches: np.ndarray, steps: int) -> np.ndarray:
    pairs = np.r_[0, stretches.ravel(), steps].reshape(-1, 2)
    return pairs[pairs[:, 0] < pairs[:, 1]]


def _with_strays(raw: RawEvents, clock: Clock, stretches: np.ndarray) -> np.ndarray:
    """Spikes in a pause show that it was shorter. Its longest silence is what remains of it."""
    limits = steps_of(raw.survey.limits, clock, stretches)
    if len(stretches) == 1 and is_recorded(limits, stretches).all():
        return stretches
    found = [stretches]
    for rows in raw.blocks():
        steps = steps_of(raw.times(rows), clock, stretches)
        strays = np.unique(steps[~is_recorded(steps, stretches)])
        found.append(_united(np.stack([strays - 1, strays], axis=1)))
    last = int((known := _united(np.concatenate(found))).max(initial=0))
    silences = _gaps(known, last)
    pauses = stretches[:, 0].searchsorted(silences[:, 0])
    order = np.lexsort([silences[:, 0] - silences[:, 1], pauses])
    return _gaps(silences[order[np.unique(pauses[order], return_index=True)[1]]], last)


def _assumed_interval(contents: Contents, raw: RawEvents, dt: float) -> np.ndarray:
    """From 0 to the last spike, and over all trials."""
    spikes = raw.survey.limits.tolist()
    times = [*spikes, *(time for t in contents.trials for time in (t.start, t.stop))]
    start = min(times, default=0.0)
    start = 0.0 if 0 <= start < _LATEST_START else math.floor(start / dt) * dt
    start -= dt * (start > min(times, default=0.0))  # by rounding
    return np.array([[start, max([start, *times, *(time + dt / 1000 for time in spikes)])]])


def spike_array(
    contents: Contents,
    name: str,
    raw: RawEvents,
    width: int,
    fields: Mapping[str, np.dtype],
    observed: list[np.ndarray] | None = None,
) -> StoredArray:
    """`observed` has the intervals in which its neurons were recorded, once for each kind of them.

    The time in which any of the neurons was not recorded is a gap.
    """
    dt = contents.given_dt or NOMINAL_DT
    observed = observed or [_assumed_interval(contents, raw, dt)]
    intervals, limits = np.concatenate(observed), raw.survey.limits
    if not np.isfinite(intervals).all() or (np.diff(intervals) < 0).any():
        raise ValueError("the intervals in which it was recorded are not valid")
    start = float(intervals.min() if intervals.size else min(limits, default=0.0))
    early = max(0.0, start - min(limits, default=start))
    clock = contents.clock(dt, start - dt * math.ceil(early / dt))  # so a step begins at `start`
    if clock.steps_until(max([start, *limits, *intervals[:, 1]])) >= 1 << 52:
        raise ValueError(f"its times span too many steps of {dt:g} s")
    stretches = _with_strays(raw, clock, said := _stretches(intervals, clock))
    if not np.array_equal(stretches, said):
        contents.skipped[f"the gaps of {name} at some spikes"] = (
            "these lie outside the intervals in which it was observed, so only the longest "
            "silence of each such pause is a gap"
        )
    steps = int(stretches.max(initial=0))
    common = [stretches] if len(observed) == 1 else [_stretches(own, clock) for own in observed]
    gaps = _united(np.concatenate([_gaps(own, steps) for own in common]))
    dtype = event_dtype(width, None, True, fields)
    spec = SpikeSpec(name, dtype, clock=clock, given_shape=(width,), columns=width, exact=True)
    source = SortedEvents(raw, spec, stretches, contents.cache)
    return StoredArray(spec, source, steps, read_gaps=gaps.copy)
