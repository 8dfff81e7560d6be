"""Counts spikes in the bins of many trials in one pass, with NaN for a bin not wholly recorded."""

from collections.abc import Iterator

import numpy as np

from gpulog.format.clock import Clock
from gpulog.reading.spikes import SpikeView
from gpulog.reading.trial_places import TrialPlaces, Window, tidy


def _lie_inside(stretches: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Whether one of the stretches has all the steps first < n <= last."""
    ends = np.r_[np.iinfo(np.int64).min, stretches[:, 1]]
    return lasts <= ends[stretches[:, 0].searchsorted(firsts, "right")]


def _touch(stretches: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Whether one of the stretches has any of them."""
    return stretches[:, 1].searchsorted(firsts, "right") < stretches[:, 0].searchsorted(lasts)


def _passes(spikes: SpikeView, firsts: np.ndarray, lasts: np.ndarray) -> Iterator[np.ndarray]:
    """Groups the trials that are too near each other for a search between them to pay."""
    source, order = spikes.stored.source, np.flatnonzero(lasts > firsts)
    order = order[firsts[order].argsort()]
    steps_of_a_chunk = spikes.steps * source.chunk[0] / max(1, source.shape[0])
    between = firsts[order][1:] - np.maximum.accumulate(lasts[order])[:-1]
    if len(order):
        yield from np.split(order, np.flatnonzero(between > 2 * steps_of_a_chunk) + 1)


def _events_by_trial(
    spikes: SpikeView, firsts: np.ndarray, lasts: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Those of the steps first < n <= last, in parts. The trials' steps may overlap."""
    for group in _passes(spikes, firsts, lasts):
        limits = np.stack([firsts[group], lasts[group]], axis=1)
        for events in spikes.between(int(limits.min()), int(limits.max())).small_blocks():
            steps = np.ascontiguousarray(events["step"])
            near = np.flatnonzero((limits[:, 0] < steps[-1]) & (limits[:, 1] >= steps[0]))
            parts = steps.searchsorted(limits[near], "right").tolist()
            for trial, (first, end) in zip(group[near].tolist(), parts, strict=True):
                yield trial, events[first:end]


def _add(counts: np.ndarray, spikes: SpikeView, events: np.ndarray, bins: np.ndarray) -> None:
    for axis, size in zip(spikes.axes, counts.shape[1:], strict=True):
        bins *= size
        bins += events[axis]
    np.add.at(counts.reshape(-1), bins, 1.0)


class _Bins:
    """Of each trial, `count` bins of `width` steps, from `start` steps after its start."""

    def __init__(
        self, spikes: SpikeView, trials: TrialPlaces, start: float, width: float, count: int
    ) -> None:
        self._clock, self._width, self._count = spikes.clock, width, count
        offsets = start + width * np.arange(count + 1)
        if spikes.spec.exact:
            self.edges = tidy(trials.shifts[:, None] + offsets)  # after each trial's `firsts`
        else:
            before = trials.steps_before(start, self._clock.stamp) - trials.firsts
            self.edges = before[:, None] + width * np.arange(count + 1)
        # Each bin needs the steps first < n <= last.
        self.firsts = trials.firsts[:, None] + np.floor(self.edges[:, :-1]).astype(np.int64)
        self.lasts = trials.firsts[:, None] + np.ceil(self.edges[:, 1:]).astype(np.int64)
        self._is_on_steps = (self.edges[:, :2] % 1 == 0).all(axis=1) & (width % 1 == 0)
        exact_starts = self._clock.time_of(trials.firsts + trials.shifts + start)
        is_on_edge = self.edges[:, 0] % 1 == 0
        on_edge = self._clock.time_of(trials.firsts + self.edges[:, 0])
        self._starts = np.where(is_on_edge, on_edge, exact_starts)

    def holding(self, trial: int, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The events that lie in one of the trial's bins, and each one's bin."""
        if self._is_on_steps[trial]:
            return events, (events["step"] - (self.firsts[trial, 0] + 1)) // int(self._width)
        bins = Clock(self._width * self._clock.dt, self._starts[trial], stamp=self._clock.stamp)
        places = bins.steps_holding_exactly(events["time"]) - 1
        is_inside = (places >= 0) & (places < self._count)
        return events[is_inside], places[is_inside]


def _whole(spikes: SpikeView, trials: TrialPlaces, bins: _Bins, window: Window) -> np.ndarray:
    firsts, lasts = trials.allowed(window)
    is_whole = _lie_inside(spikes.stretches, bins.firsts, bins.lasts)
    is_whole &= (bins.firsts >= firsts[:, None]) & (bins.lasts <= lasts[:, None])
    if spikes.spec.exact and window.stop is None:
        is_whole &= bins.edges[:, 1:] <= tidy(trials.shifts + trials.lengths)[:, None]
    if spikes.is_cut:
        clock, cuts = spikes.clock, spikes.true_times(np.array(spikes.span))
        start, stop = tidy((cuts[:, None] - clock.time_of(trials.firsts)) / clock.dt)
        is_whole &= (bins.edges[:, :-1] >= start[:, None]) & (bins.edges[:, 1:] <= stop[:, None])
    return is_whole


def trial_counts(
    spikes: SpikeView, trials: TrialPlaces, window: Window, width: float, count: int
) -> np.ndarray:
    """Of shape (trials, count, [batch,] neurons). `width` is in steps."""
    counts = np.zeros((len(trials.numbers), count, *filter(None, [spikes.batch]), spikes.width))
    if not counts.size:
        return counts
    bins = _Bins(spikes, trials, window.start or 0.0, width, count)
    is_whole = _whole(spikes, trials, bins, window)
    firsts = bins.firsts.min(axis=1, where=is_whole, initial=spikes.steps)
    lasts = bins.lasts.max(axis=1, where=is_whole, initial=0)
    for trial, events in _events_by_trial(spikes, firsts, lasts):
        _add(counts[trial], spikes, *bins.holding(trial, events))
    counts[~is_whole] = np.nan
    absences = spikes.absences
    for members in np.unique(absences[:, 2]):
        own = absences[absences[:, 2] == members]
        counts[_touch(own, bins.firsts, bins.lasts), members:] = np.nan
    return counts
