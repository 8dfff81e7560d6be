"""The lazy values behind xarray's variables."""

import functools
import os
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from gpulog.format.sources import Places
from gpulog.reading.indexing import along
from gpulog.reading.reader import FileReader, UnownedReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView

Opened = tuple[Path, float | None, str]  # a path, the dt given, and a token for this opening

_opening = threading.Lock()


@functools.lru_cache(maxsize=4)
def _shared(path: Path, dt: float | None, token: str, process: int) -> FileReader:
    return UnownedReader(path, dt)


def reader_for(opened: Opened) -> FileReader:
    """One recording for each opened dataset and process, whichever task asks."""
    with _opening:
        return _shared(*opened, os.getpid())


class _Lazy(BackendArray):
    """Holds names only, so that it can be sent to Dask's worker processes."""

    shape: tuple[int, ...]

    def __init__(self, opened: Opened, item: ArrayView | SpikeView) -> None:
        self._opened, self._name, self._identity = opened, item.name, item.reader.identity

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        if (reader := reader_for(self._opened)).identity != self._identity:
            raise OSError(f"{self._opened[0]} has been replaced since the dataset was opened")
        axes = enumerate(zip(key, self.shape, strict=True))
        found = [along(k if isinstance(k, slice) else np.asarray(k), n, a) for a, (k, n) in axes]
        values = self._take(reader, [places for places, _ in found])
        for axis in reversed(range(len(found))):
            values = values[(slice(None),) * axis + (found[axis][1],)]
        return np.asarray(values)

    def _take(self, reader: FileReader, places: Sequence[Places]) -> np.ndarray:
        raise NotImplementedError


class LazyValues(_Lazy):
    """Of an array, or of one field of a table."""

    def __init__(self, opened: Opened, array: ArrayView, field: str | None = None) -> None:
        super().__init__(opened, array)
        dtype = array.dtype[field] if field else array.dtype
        self._field, self._axes = field, array.ndim
        self.shape, self.dtype = array.shape + dtype.shape, dtype.base

    def _take(self, reader: FileReader, places: Sequence[Places]) -> np.ndarray:
        values = ArrayView(reader, self._name).take(places[: self._axes])
        values = values[self._field] if self._field else values
        for axis in range(self._axes, len(places)):
            values = values.take(np.asarray(places[axis], int), axis)
        return values


class LazyCounts(_Lazy):
    """The number of each neuron's spikes in each step."""

    def __init__(self, opened: Opened, spikes: SpikeView) -> None:
        super().__init__(opened, spikes)
        self._before, last = spikes.span
        self.shape = (last - self._before, *filter(None, [spikes.batch]), spikes.width)
        self.dtype = np.dtype(np.int32)

    def _take(self, reader: FileReader, places: Sequence[Places]) -> np.ndarray:
        rows, *members, columns = (np.asarray(axis, int) for axis in places)
        counts = np.zeros((len(rows), *self.shape[1:-1], len(columns)), np.int32)
        if counts.size:
            steps, chosen = (
                rows + self._before + 1,
                columns if len(columns) < self.shape[-1] else None,
            )
            spikes = SpikeView(reader, self._name, (steps[0] - 1, steps[-1]), chosen)
            for events in spikes.blocks():
                row = np.searchsorted(steps, events["step"])
                place = (row, *(events[axis] for axis in spikes.axes))
                np.add.at(counts, place, steps[row] == events["step"])
        return counts[:, members[0]] if members else counts
