"""What a plot can show: a trace or spikes, narrowed to some neurons and some time."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpulog.format.kinds import electrodes_of, reduction_of
from gpulog.format.timeline import Timeline
from gpulog.format.trials import Trial
from gpulog.ids import Ids
from gpulog.reading.spikes import SpikeView
from gpulog.reading.stretches import periods, row_stretches
from gpulog.reading.views import ArrayView

Span = tuple[float, float]


def _span_of(limits: np.ndarray) -> Span | None:
    return (limits[0, 0], limits[-1, 1]) if len(limits) else None


@dataclass
class Trace:
    name: str
    units: str
    ids: Ids
    row_shape: tuple[int, ...]
    timeline: Timeline
    steps: tuple[int, int]  # first < n <= last
    read: Callable[[range, np.ndarray | None], Iterator[np.ndarray]]  # blocks of rows and columns
    is_common: bool = False  # it stands for all neurons
    columns: np.ndarray | None = None
    has_electrodes: bool = False
    window: str = ""  # what a row is, if it has `over`

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def is_ahead(self) -> bool:
        return self.timeline.clock.ahead

    @property
    def rows(self) -> range:
        return range(*map(self.timeline.rows_after, self.steps))

    @functools.cached_property
    def pieces(self) -> tuple[np.ndarray, np.ndarray]:
        """As `row_stretches`."""
        return row_stretches(self.timeline, *self.steps)

    @property
    def span(self) -> Span | None:
        return _span_of(self.timeline.clock.time_of(self.pieces[1])) if self.width else None

    @property
    def recorded(self) -> np.ndarray:
        """The start and stop of each stretch."""
        return self.timeline.clock.time_of(self.timeline.stretches(*self.steps))

    def times(self, places: np.ndarray) -> np.ndarray:
        return self.timeline.times(self.rows.start + places)

    def pieces_of(self, places: np.ndarray) -> np.ndarray:
        return self.pieces[0].searchsorted(places, "right") - 1

    def covered(self, edges: np.ndarray) -> np.ndarray:
        """The start and stop of the time that each bin of rows stands for."""
        firsts, lasts, limits = edges[:-1], edges[1:] - 1, self.pieces[1]
        starts = periods(self.timeline, self.rows.start + firsts)[0]
        stops = periods(self.timeline, self.rows.start + lasts)[1]
        starts = np.maximum(starts, limits[self.pieces_of(firsts), 0])
        stops = np.minimum(stops, limits[self.pieces_of(lasts), 1])
        return self.timeline.clock.time_of(np.stack([starts, stops], axis=1))

    def narrowed(self, columns: list[int], start: float | None, stop: float | None) -> "Trace":
        """With no columns, all."""
        (first, last), clock = self.steps, self.timeline.clock
        first = first if start is None else max(first, clock.steps_before(start))
        last = last if stop is None else min(last, clock.steps_before(stop))
        trace = replace(self, steps=(first, max(first, last)))
        if not columns:
            return trace
        shape = (len(columns), *self.row_shape[1:])
        return replace(trace, ids=self.ids[columns], row_shape=shape, columns=np.array(columns))


@dataclass
class Raster:
    name: str
    spikes: SpikeView
    ids: Ids
    is_common: bool

    @property
    def is_ahead(self) -> bool:
        return self.spikes.clock.ahead

    @property
    def recorded(self) -> np.ndarray:
        return self.spikes.true_times(self.spikes.stretches)

    @property
    def span(self) -> Span | None:
        return _span_of(self.recorded) if len(self.ids) else None

    def narrowed(self, columns: list[int], start: float | None, stop: float | None) -> "Raster":
        spikes = self.spikes.sel(self.ids[columns] if columns else None, start, stop)
        return replace(self, spikes=spikes, ids=spikes.lazy_ids)


@dataclass
class Groups:
    """Trials by the value of a label. The rows of one group lie together."""

    label: str
    names: list[str]
    colours: np.ndarray
    edges: np.ndarray  # of the groups' rows
    order: np.ndarray  # for each row, its trial's place in the raster


@dataclass
class TrialRaster:
    """The spikes of several trials, each from its own start."""

    name: str
    spikes: SpikeView
    numbers: np.ndarray
    starts: np.ndarray  # in steps, as the next two are
    lengths: np.ndarray  # up to the array's last step in each
    durations: np.ndarray  # which may end inside a step if the trials have only times
    groups: Groups | None = None

    @property
    def order(self) -> np.ndarray:
        """The trials' places among these, row by row."""
        return self.groups.order if self.groups else np.arange(len(self.numbers))

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Each event's step and time in its trial, and that trial's row."""
        clock, row_of = self.spikes.clock, np.full(len(self.numbers), -1)
        row_of[self.order] = np.arange(len(self.order))
        for events in self.spikes.blocks():
            rows = np.searchsorted(self.starts, events["step"]) - 1
            steps = events["step"] - self.starts[rows]
            inside = (rows >= 0) & (steps <= self.lengths[rows]) & (row_of[rows] >= 0)
            if self.spikes.spec.exact:
                times = events["time"] - clock.time_of(self.starts[rows])
            else:
                times = replace(clock, t0=0.0).stamp_of(steps)
            yield steps[inside], times[inside], row_of[rows[inside]]


class TimedTrialRaster(TrialRaster):
    """For trials that have only times, as NWB's do: they may cut steps, and overlap each other."""

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        clock = replace(self.spikes.clock, t0=0.0)
        for row, place in enumerate(self.order):
            number = int(self.numbers[place])
            for events in self.spikes.sel(trial=number).blocks():
                times = events["time"] - self.spikes.reader.trial(number).start
                steps = clock.steps_holding_exactly(times).clip(1, self.lengths[place])
                yield steps, times, np.full(len(times), row)


def across_trials(raster: Raster, trials: list[Trial]) -> TrialRaster | None:
    """Those that the raster shows whole, if there are several."""
    if raster.span is None:
        return None
    spikes, shown = raster.spikes, []
    (first, last), clock = spikes.span, spikes.clock
    is_timed, durations = clock.ahead and spikes.spec.exact, []
    for number, trial in enumerate(trials):
        start, stop = spikes.steps_in(trial)
        if first <= start < stop <= last:
            if not start and (clock.ahead or clock.elapsed(0)):  # it may have begun in the trial
                start = min(0, round((trial.start - clock.time_of(0)) / clock.dt))
            duration = round((trial.stop - trial.start) / clock.dt, 6)
            length = max(1, math.ceil(duration)) if is_timed else stop - start
            shown.append((number, start, length))
            durations.append(duration if is_timed else max(length, int(duration)))
    if len(shown) < 2:
        return None
    kind, (numbers, starts, lengths) = (
        TimedTrialRaster if is_timed else TrialRaster,
        np.transpose(shown),
    )
    return kind(raster.name, spikes, numbers, starts, lengths, np.array(durations))


def raster_of(name: str, spikes: SpikeView, trial: Trial | None) -> Raster:
    if trial is not None:
        spikes = spikes.between(*spikes.steps_in(trial))
    return Raster(name, spikes, spikes.lazy_ids, spikes.stored.is_common)


def trace_of(name: str, array: ArrayView, trial: Trial | None) -> Trace:
    def read(rows: range, columns: np.ndarray | None) -> Iterator[np.ndarray]:
        return array.part(rows, columns).blocks()

    has_electrodes = bool(electrodes_of(array.spec))
    if reduction_of(array.spec) and not has_electrodes and array.ids[0] not in name:
        name = f"{array.ids[0]} of {name}"
    name = f"|{name}|" if array.dtype.kind == "c" else name
    window = f"{array.clock.over} of {array.clock.every} steps" if array.clock.over else ""
    steps = (array if trial is None else array.between(*array.steps_in(trial))).span
    ids, is_common = array.lazy_ids, array.stored.is_common
    trace = Trace(name, array.units, ids, array.shape[1:], array.timeline, steps, read, is_common)
    return replace(trace, has_electrodes=has_electrodes, window=window)
