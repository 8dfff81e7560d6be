"""The lazy values behind xarray's variables."""

import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from gpulog.format.sources import Places
from gpulog.format.spec import choose_chunk
from gpulog.reading.indexing import along, index
from gpulog.reading.reader import FileReader, LaterReader
from gpulog.reading.snapshot import Standpoint
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView


class Opened(NamedTuple):
    """What a task needs to find the reader of its dataset."""

    path: Path
    dt: float | None
    seen: Standpoint
    token: str  # of the dataset, which may have many files


_MOST_READERS = 4
_readers: OrderedDict[tuple[Opened, int], FileReader] = OrderedDict()  # by dataset and process
_choosing = threading.Lock()


def _shared_reader(opened: Opened, first: FileReader | None = None) -> FileReader:
    """One recording for each opened dataset and process, whichever task asks."""
    with _choosing:
        reader = _readers.pop(key := (opened, os.getpid()), first)
        if reader is None:
            reader = LaterReader(opened.path, opened.dt, opened.seen, "the dataset was opened")
        _readers[key] = reader
        if len(_readers) > _MOST_READERS:
            _readers.popitem(last=False)
        return reader


def new_token() -> str:
    return os.urandom(8).hex()


def close_readers(token: str) -> None:
    """Each closes once no thread reads from it. A later read opens its file again."""
    with _choosing:
        for key in [key for key in _readers if key[0].token == token]:
            del _readers[key]


def open_shared(path: Path, dt: float | None) -> tuple[Opened, FileReader]:
    reader = FileReader(path, dt)
    opened = Opened(path, dt, reader.snapshot.standpoint, new_token())
    return opened, _shared_reader(opened, reader)


class Lazy(BackendArray):
    """Answers any index of xarray's through `take`."""

    shape: tuple[int, ...]
    _chunk: tuple[int, ...]

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, indexing.VectorizedIndexer) and slice not in map(type, key.tuple):
            return index(self, key.tuple)  # which reads the points, and not every combination
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        axes = enumerate(zip(key, self.shape, strict=True))
        found = [along(k if isinstance(k, slice) else np.asarray(k), n, a) for a, (k, n) in axes]
        values = self.take([places for places, _ in found])
        for axis in reversed(range(len(found))):
            values = values[(slice(None),) * axis + (found[axis][1],)]
        return np.asarray(values)

    def chunks_along(self, axis: int, places: np.ndarray) -> np.ndarray:
        return places // self._chunk[axis]

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        raise NotImplementedError


class _Recorded(Lazy):
    """Holds names only, so that it can be sent to Dask's worker processes."""

    def __init__(self, opened: Opened, item: ArrayView | SpikeView) -> None:
        self._opened, self._name = opened, item.name
        self._has_absences = item.reader.members_of(item.name) is not None

    def _shown(self, dtype: np.dtype) -> np.dtype:
        """An absent member is NaN, or a mean would count it."""
        return np.dtype(float) if self._has_absences and dtype.kind in "biu" else dtype

    def _without_absent(
        self, item: ArrayView | SpikeView, places: Sequence[Places], values: np.ndarray
    ) -> np.ndarray:
        members = item.reader.members_of(self._name)
        if members is None or (dtype := self._shown(values.dtype)) == values.dtype:
            return values
        values = values.astype(dtype)
        values[members.absent(item.timeline, places[0], places[1])] = np.nan
        return values


class LazyValues(_Recorded):
    """Of an array, or of one field of a table."""

    def __init__(self, opened: Opened, array: ArrayView, field: str | None = None) -> None:
        super().__init__(opened, array)
        dtype = array.dtype[field] if field else array.dtype
        self._field, self._axes = field, array.ndim
        self.shape, self.dtype = array.shape + dtype.shape, self._shown(dtype.base)
        self._chunk = array.stored.source.chunk + dtype.shape

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        array = ArrayView(_shared_reader(self._opened), self._name)
        values = array.take(places[: self._axes], keep)
        values = values[self._field] if self._field else values
        for axis in range(self._axes, len(places)):
            values = values.take(np.asarray(places[axis], int), axis)
        return self._without_absent(array, places, values)


class LazyEvents(_Recorded):
    """A value of each event: its "time", "id" or "member", or a field."""

    def __init__(self, opened: Opened, spikes: SpikeView, key: str) -> None:
        super().__init__(opened, spikes)
        self._key, self.shape, self._chunk = key, (len(spikes),), spikes.stored.source.chunk
        self.dtype = self._values(spikes, np.empty(0, spikes.spec.dtype)).dtype

    def _values(self, spikes: SpikeView, events: np.ndarray) -> np.ndarray:
        if self._key == "id":
            return spikes.ids[events["column"]]
        return spikes.times_of(events) if self._key == "time" else events[self._key]

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        spikes = SpikeView(_shared_reader(self._opened), self._name)
        return self._values(spikes, spikes.reader.take(self._name, places, keep))


class LazyCounts(_Recorded):
    """The number of each neuron's spikes in each recorded step."""

    def __init__(self, opened: Opened, spikes: SpikeView) -> None:
        super().__init__(opened, spikes)
        rows = spikes.timeline.recorded_steps(*spikes.span)
        self.shape = (rows, *filter(None, [spikes.batch]), spikes.width)
        self.dtype = self._shown(np.dtype(np.int32))
        self._chunk = choose_chunk(tuple(max(1, n) for n in self.shape[1:]), self.dtype.itemsize)

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        spikes = SpikeView(_shared_reader(self._opened), self._name)
        rows, *members, columns = (np.asarray(axis, int) for axis in places)
        counts = np.zeros((len(rows), *self.shape[1:-1], len(columns)), np.int32)
        if counts.size:
            steps = spikes.timeline.step_of(rows)
            chosen = columns if len(columns) < self.shape[-1] else None
            for events in spikes.between(steps[0] - 1, steps[-1]).of_columns(chosen).blocks():
                row = np.searchsorted(steps, events["step"])
                place = (row, *(events[axis] for axis in spikes.axes))
                np.add.at(counts, place, steps[row] == events["step"])
        return self._without_absent(spikes, places, counts[:, members[0]]) if members else counts
