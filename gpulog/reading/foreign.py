"""Files that gpulog did not write: Neurodriver's, Neurokernel's and plain HDF5."""

import contextlib
import functools
import math
from dataclasses import replace

import h5py
import numpy as np

from gpulog.errors import DamageError
from gpulog.reading.entry import Entry, decoded
from gpulog.storage.blocks import BlockSource, Cache
from gpulog.storage.clock import Clock
from gpulog.storage.closed import dataset_names, plain_attrs
from gpulog.storage.spec import Spec, choose_chunk

_EVENT = np.dtype([("step", np.int64), ("column", np.int64), ("time", np.float64)])


class DatasetSource(BlockSource):
    def __init__(self, dataset: h5py.Dataset, cache: Cache) -> None:
        super().__init__(cache)
        self._dataset = dataset
        self.shape, self.dtype = dataset.shape or (1,), dataset.dtype
        row = tuple(max(1, size) for size in self.shape[1:])
        self.chunk = choose_chunk(row, max(1, self.dtype.itemsize), most_rows=1 << 17)
        if dataset.chunks:  # whole chunks of its own, so that none is decoded twice
            fit = (1 << 20) // (math.prod(dataset.chunks) * self.dtype.itemsize)
            self.chunk = (dataset.chunks[0] * max(1, fit), *dataset.chunks[1:])

    def load(self, numbers: tuple[int, ...]) -> np.ndarray:
        dataset = self._dataset
        if dataset.shape == ():
            return np.asarray(dataset[...]).reshape(1)
        cuts = [
            slice(n * size, (n + 1) * size) for n, size in zip(numbers, self.chunk, strict=True)
        ]
        try:
            return np.asarray(dataset[tuple(cuts)])
        except OSError as error:
            where = f"{dataset.file.filename}: {dataset.name[1:]}"
            if not _filters_available(dataset):
                raise OSError(f"{where} is compressed in a way that needs hdf5plugin") from None
            last = min(cuts[0].stop, self.shape[0]) - 1
            raise DamageError(f"{where}, rows {cuts[0].start} to {last}: {error}") from None


def _filters_available(dataset: h5py.Dataset) -> bool:
    settings = dataset.id.get_create_plist()
    codes = (settings.get_filter(index)[0] for index in range(settings.get_nfilters()))
    return all(map(h5py.h5z.filter_avail, codes))


def dataset_entry(name: str, dataset: h5py.Dataset, dt: float | None, cache: Cache) -> Entry:
    if not _filters_available(dataset):
        with contextlib.suppress(ImportError):
            import hdf5plugin  # noqa: F401
    source, scalar = DatasetSource(dataset, cache), dataset.shape == ()
    units = np.asarray(dataset.attrs.get("units", "")).reshape(-1)
    spec = Spec(
        name,
        "fixed" if scalar else "table" if dataset.dtype.names else "array",
        source.dtype,
        source.shape[1:],
        clock=Clock(dt) if dt and not scalar else None,
        units=str(decoded(units)[0]) if units.size == 1 else "",
        details={"scalar": scalar},
    )
    size = dataset.id.get_storage_size()
    return Entry(spec, source, source.shape[0], plain_attrs(dataset), stored_bytes=size)


class _EventSource(BlockSource):
    """Neurodriver's spikes, which it writes in the order of time."""

    def __init__(self, data: h5py.Group | h5py.Dataset, clock: Clock, cache: Cache) -> None:
        super().__init__(cache)
        self._data, self._clock, self._dense = data, clock, None
        if isinstance(data, h5py.Dataset):  # a matrix of counts, before November 2019
            self._dense = DatasetSource(data, cache)
            totals = [int(np.rint(band).clip(0).sum()) for band in self._dense.bands()]
            self._before = np.cumsum([0, *totals])
        self.shape = (len(data["time"]) if self._dense is None else int(self._before[-1]),)
        self.dtype, self.chunk = _EVENT, (1 << 20,)

    def _read(self, first: int, end: int) -> tuple[np.ndarray, np.ndarray]:
        if self._dense is None:
            return self._data["time"][first:end].reshape(-1), self._data["index"][
                first:end
            ].reshape(-1)
        height, times, columns = self._dense.chunk[0], [], []
        start = int(np.searchsorted(self._before, first, "right")) - 1
        for band in range(start, int(np.searchsorted(self._before, end))):
            counts = (
                np.rint(self._dense.rows(band * height, (band + 1) * height)).clip(0).astype(int)
            )
            row, column = (np.repeat(axis, counts[counts > 0]) for axis in np.nonzero(counts))
            times.append(self._clock.times(range(band * height, (band + 1) * height))[row])
            columns.append(column)
        wanted = slice(first - self._before[start], end - self._before[start])
        return np.concatenate(times)[wanted], np.concatenate(columns)[wanted]

    def load(self, numbers: tuple[int, ...]) -> np.ndarray:
        first = numbers[0] * self.chunk[0]
        times, columns = self._read(first, min(self.shape[0], first + self.chunk[0]))
        events = np.empty(len(times), _EVENT)
        events["time"], events["column"] = times, columns
        events["step"] = np.rint((times - self._clock.t0) / self._clock.dt)
        return events[np.lexsort((columns, times))]


def _neurodriver(file: h5py.File, cache: Cache) -> tuple[float, dict[str, Entry]]:
    about = file["metadata"].attrs
    dt, every = float(about["dt"]), int(about.get("sample_interval", 1))
    clock = Clock(dt, float(about.get("start_time", 0)) - every * dt, every)
    groups = {
        name: group
        for name, group in file.items()
        if isinstance(group, h5py.Group) and "data" in group and "uids" in group
    }
    entries: dict[str, Entry] = {}
    for name in sorted(groups, key=lambda name: name == "spike_state"):
        data, uids = groups[name]["data"], groups[name]["uids"]
        if name == "spike_state" or isinstance(data, h5py.Group):
            events = _EventSource(data, clock, cache)
            ends = [entry.steps for entry in entries.values()]
            ends += [len(data) * every] if isinstance(data, h5py.Dataset) else []
            ends += list(events.rows(max(0, events.shape[0] - 1), events.shape[0])["step"])
            details = {"columns": len(uids)}
            spec = Spec(name, "spikes", _EVENT, clock=Clock(dt, clock.t0), details=details)
            entry = Entry(spec, events, int(max(ends, default=0)))
        else:
            entry = dataset_entry(name, data, dt, cache)
            entry.spec, entry.steps = replace(entry.spec, clock=clock), entry.steps * every
        entry.labels = functools.partial(_labels, uids)
        entries[name] = entry
    return dt, entries


def _labels(uids: h5py.Dataset) -> np.ndarray:
    return decoded(np.asarray(uids[...]).reshape(-1))


def foreign_entries(
    file: h5py.File, dt: float | None, cache: Cache
) -> tuple[float | None, dict[str, Entry]]:
    """The file's dt, or else the one given, and all that it holds."""
    entries: dict[str, Entry] = {}
    if "metadata" in file and "dt" in file["metadata"].attrs:
        stored, entries = _neurodriver(file, cache)
        if dt is not None and not math.isclose(dt, stored):
            raise ValueError(f"{file.filename} stores dt = {stored:g} s, not the {dt:g} s given")
        dt = stored
    taken = {*entries, "metadata"} if entries else set()
    for name in dataset_names(file):
        with contextlib.suppress(TypeError):  # a type that NumPy cannot hold
            if name.split("/")[0] not in taken and file[name].shape is not None:
                entries[name] = dataset_entry(name, file[name], dt, cache)
    return dt, entries
