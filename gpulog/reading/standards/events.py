"""Spikes that a file holds in any order, in gpulog's order and in bounded memory."""

import functools
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpulog.format.clock import Clock
from gpulog.format.kinds import SpikeSpec
from gpulog.format.sources import ArraySource, Cache, Places, as_bytes
from gpulog.reading.standards.sources import split_at

_BUCKET = 1 << 17  # events that are sorted together
_BUCKETS_IN_A_RUN = 4
_SAMPLES_IN_A_BUCKET = 128


class Survey(NamedTuple):
    limits: np.ndarray  # the earliest and the latest time, or neither
    cuts: np.ndarray | None  # the rows at the buckets' edges, if the times ascend
    borders: np.ndarray  # times that part the events into buckets


@dataclass
class RawEvents:
    """In the file's order. Each function reads a range of them."""

    count: int
    times: Callable[[slice], np.ndarray]  # in seconds
    labels: Callable[[slice], dict[str, np.ndarray]]  # "column" and the fields

    def blocks(self, size: int | None = None) -> Iterator[slice]:
        size = size or _BUCKET
        return (slice(at, min(at + size, self.count)) for at in range(0, self.count, size))

    @functools.cached_property
    def survey(self) -> Survey:
        """One pass over the times."""
        extremes, samples, cuts, is_sorted, before = [], [np.empty(0)], [0], True, -np.inf
        for rows in self.blocks():
            if not np.isfinite(times := self.times(rows)).all():
                raise ValueError("it has a spike whose time is not finite")
            is_sorted = is_sorted and bool((np.diff(times, prepend=before) >= 0).all())
            if (ties := times.searchsorted(before, "right")) < len(times):
                cuts.append(rows.start + int(ties))
            samples.append(np.sort(times)[:: max(1, _BUCKET // _SAMPLES_IN_A_BUCKET)].copy())
            extremes += [times.min(), times.max()]
            before = times[-1]
        limits = np.array([min(extremes), max(extremes)] if extremes else [])
        borders = np.unique(np.sort(np.concatenate(samples))[::_SAMPLES_IN_A_BUCKET])[1:]
        return Survey(limits, np.unique([*cuts, self.count]) if is_sorted else None, borders)


def is_recorded(steps: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    return stretches.ravel().searchsorted(steps) % 2 == 1


def steps_of(times: np.ndarray, clock: Clock, stretches: np.ndarray) -> np.ndarray:
    """Of exact times. One on the very edge of a recorded stretch belongs to that stretch."""
    steps = clock.steps_holding_exactly(times)
    if len(outside := np.flatnonzero(~is_recorded(steps, stretches))):
        before, after = clock.edges_around(times[outside])
        other = after if clock.stamp == "start" else before + 1
        fits = is_recorded(other, stretches)
        steps[outside[fits]] = other[fits]
    return steps


def _order(times: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """As a stable sort by time and column. Only equal times need that, which is far slower."""
    order = np.arange(len(times)) if (times[1:] >= times[:-1]).all() else times.argsort()
    is_equal = np.diff(times[order]) == 0
    tied = np.flatnonzero(np.r_[is_equal, False] | np.r_[False, is_equal])
    own = np.sort(order[tied])
    order[tied] = own[np.lexsort([columns[own], times[own]])]
    return order


class _Spill:
    """A file without a name, in which each run of events is sorted by bucket."""

    def __init__(self, runs: Iterator[tuple[np.ndarray, np.ndarray]], dtype: np.dtype) -> None:
        """Each run comes with the rows at its buckets' edges."""
        self._file, self._dtype = tempfile.TemporaryFile(), dtype  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        edges, written = [], 0
        for events, own in runs:
            self._file.write(events.tobytes())
            edges.append(own + written)
            written += len(events)
        self._file.flush()
        self._edges = np.array(edges)
        self.cuts = np.r_[0, np.diff(self._edges).sum(axis=0).cumsum()]

    def bucket(self, number: int) -> np.ndarray:
        spans = (self._edges[:, number : number + 2] * self._dtype.itemsize).tolist()
        parts = (os.pread(self._file.fileno(), end - first, first) for first, end in spans)
        return np.frombuffer(b"".join(parts), self._dtype)


class SortedEvents(ArraySource):
    """Cuts the events into buckets by time, and sorts a bucket when it is read.

    If the file's times do not ascend, the first read deals the events out to their buckets.
    """

    def __init__(self, raw: RawEvents, spec: SpikeSpec, stretches: np.ndarray, cache: Cache):
        self.shape, self.dtype, self.chunk = (raw.count,), spec.dtype, (1 << 16,)
        self._raw, self._spec, self._stretches, self._cache = raw, spec, stretches, cache
        self._key, self._spilling = object(), threading.Lock()
        self._spill: _Spill | None = None

    def _records(self, rows: slice, times: np.ndarray) -> np.ndarray:
        events, clock = np.empty(len(times), self.dtype), self._spec.clock
        assert clock is not None
        for name, values in self._raw.labels(rows).items():
            events[name] = values
        if self._spec.exact:
            events["time"], events["step"] = times, steps_of(times, clock, self._stretches)
        else:
            events["step"] = np.rint((times - clock.stamp_of(0)) / clock.dt)
        return events

    def _runs(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        borders = self._raw.survey.borders
        for rows in self._raw.blocks(_BUCKET * _BUCKETS_IN_A_RUN):
            buckets = borders.searchsorted(times := self._raw.times(rows), "right")
            order = np.argsort(buckets.astype(np.min_scalar_type(len(borders))), kind="stable")
            sizes = np.bincount(buckets, minlength=len(borders) + 1)
            yield as_bytes(self._records(rows, times))[order], np.r_[0, sizes.cumsum()]

    def _cuts(self) -> np.ndarray:
        if (cuts := self._raw.survey.cuts) is not None:
            return cuts
        if self._raw.count <= _BUCKET:
            return np.array([0, self._raw.count])
        with self._spilling:
            self._spill = self._spill or _Spill(self._runs(), self.dtype)
        return self._spill.cuts

    def _bucket(self, number: int) -> np.ndarray:
        if self._spill:
            events = self._spill.bucket(number)
        else:
            rows = slice(*self._cuts()[number : number + 2].tolist())
            events = self._records(rows, self._raw.times(rows))
        times = events["time" if self._spec.exact else "step"]
        return as_bytes(events)[_order(np.ascontiguousarray(times), events["column"])]

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        result = np.empty(len(places[0]), self.dtype)
        for number, target, rows in split_at(self._cuts(), places[0]):
            # Always kept: a pass reads it in several blocks, and would sort it for each.
            bucket = self._cache.get((self._key, number), functools.partial(self._bucket, number))
            wanted = slice(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows
            as_bytes(result)[target] = bucket[wanted]
        return result
