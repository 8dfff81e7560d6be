"""What a plot can show: a trace or spikes, narrowed to some neurons and some time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from gpulog.format.clock import Clock
from gpulog.format.kinds import SpikeSpec, TraceSpec, reduction_of
from gpulog.format.trials import Trial
from gpulog.ids import Ids
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView, View

Span = tuple[float, float]


@dataclass
class Trace:
    name: str
    units: str
    ids: Ids
    row_shape: tuple[int, ...]
    clock: Clock
    rows: range
    read: Callable[[range, np.ndarray | None], Iterator[np.ndarray]]  # blocks of rows and columns
    is_common: bool = False  # it stands for all neurons
    columns: np.ndarray | None = None

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def span(self) -> Span | None:
        """A row covers the time since the row before."""
        if not self.rows or not self.width:
            return None
        first, last = self.times(np.array([-1, len(self.rows) - 1]))
        return first, last

    def times(self, places: np.ndarray) -> np.ndarray:
        clock = self.clock
        return clock.t0 + (clock.step_of(self.rows.start) + places * clock.every) * clock.dt

    def narrowed(self, columns: list[int], start: float | None, stop: float | None) -> "Trace":
        """With no columns, all."""
        first, end = (
            own if time is None else self.clock.rows_after(self.clock.steps_until(time))
            for own, time in ((self.rows.start, start), (self.rows.stop, stop))
        )
        trace = replace(self, rows=range(max(first, self.rows.start), min(end, self.rows.stop)))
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
    def span(self) -> Span | None:
        (first, last), clock = self.spikes.span, self.spikes.clock
        is_empty = last <= first or not len(self.ids)
        return None if is_empty else (clock.time_of(first), clock.time_of(last))

    def narrowed(self, columns: list[int], start: float | None, stop: float | None) -> "Raster":
        spikes = self.spikes.sel(self.ids[columns] if columns else None, start, stop)
        return replace(self, spikes=spikes, ids=spikes.lazy_ids)


@dataclass
class TrialRaster:
    """The spikes of several trials, each from its own start."""

    name: str
    spikes: SpikeView
    numbers: np.ndarray
    starts: np.ndarray  # in steps, as the lengths are
    lengths: np.ndarray

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each event's step in its trial, and that trial's place among these."""
        for events in self.spikes.blocks():
            rows = np.searchsorted(self.starts, events["step"]) - 1
            steps = events["step"] - self.starts[rows]
            inside = (rows >= 0) & (steps <= self.lengths[rows])
            yield steps[inside], rows[inside]


def across_trials(raster: Raster, trials: list[Trial]) -> TrialRaster | None:
    """Those that the raster shows whole, if there are several."""
    (first, last), name = raster.spikes.span, raster.spikes.name
    spans = ((number, *t.steps[name]) for number, t in enumerate(trials) if name in t.steps)
    shown = [(n, start, stop - start) for n, start, stop in spans if first <= start < stop <= last]
    return TrialRaster(raster.name, raster.spikes, *np.transpose(shown)) if shown[1:] else None


def _is_common(item: View) -> bool:
    """Whether it is a reduction, or a single value without an id."""
    stored, spec = item.stored, item.spec
    given = (isinstance(spec, TraceSpec | SpikeSpec) and spec.given_shape) or [stored.width or 1]
    return bool(reduction_of(spec)) or (math.prod(given[:1]) == 1 and not stored.labels)


def raster_of(name: str, spikes: SpikeView, trial: Trial | None) -> Raster:
    if trial is not None:
        first, last = trial.steps.get(spikes.name, (0, 0))
        spikes = spikes.between(first, last)
    return Raster(name, spikes, spikes.lazy_ids, _is_common(spikes))


def trace_of(name: str, array: ArrayView, trial: Trial | None) -> Trace:
    def read(rows: range, columns: np.ndarray | None) -> Iterator[np.ndarray]:
        return array.part(rows, columns).blocks()

    if reduction_of(array.spec) and array.ids[0] not in name:
        name = f"{array.ids[0]} of {name}"
    name = f"|{name}|" if array.dtype.kind == "c" else name
    rows, shape = range(len(array)), array.shape[1:]
    if trial is not None:
        rows = rows[slice(*map(array.clock.rows_after, trial.steps.get(array.name, (0, 0))))]
    ids, is_common = array.lazy_ids, _is_common(array)
    return Trace(name, array.units, ids, shape, array.clock, rows, read, is_common)
