"""NWB's Units table, which holds the spikes neuron by neuron."""

from collections.abc import Mapping

import h5py
import numpy as np

from gpulog.format.kinds import EVENT_KEYS
from gpulog.reading.datasets import read_dataset
from gpulog.reading.free_names import renamed
from gpulog.reading.standards.contents import Contents, has, integers_in, part, path_of, vector_part
from gpulog.reading.standards.events import RawEvents
from gpulog.reading.standards.nwb_tables import list_columns, list_edges, lists_in, plain_columns
from gpulog.reading.standards.originals import Original
from gpulog.reading.standards.spikes import spike_array
from gpulog.reading.stored import StoredArray


class _Lists:
    """The lists that some rows have in a column, end to end."""

    def __init__(self, table: h5py.Group, name: str, units: np.ndarray) -> None:
        self._values, edges = part(table, name), list_edges(table, name)
        self._firsts, self.edges = edges[units], np.r_[0, np.diff(edges)[units].cumsum()]

    def owners(self, rows: slice) -> np.ndarray:
        return np.arange(len(self._firsts)).repeat(np.diff(self.edges.clip(rows.start, rows.stop)))

    def read(self, rows: slice) -> np.ndarray:
        """Lists that are neighbours in the file take one read."""
        edges = self.edges.clip(rows.start, rows.stop)
        held, shifts = np.diff(edges) > 0, self._firsts - self.edges[:-1]
        firsts, ends = (edges[:-1] + shifts)[held], (edges[1:] + shifts)[held]
        is_apart = firsts[1:] != ends[:-1]
        runs = zip(firsts[np.r_[True, is_apart]], ends[np.r_[is_apart, True]], strict=True)
        return np.concatenate([read_dataset(self._values, slice(*run)) for run in runs])


def _events(table: h5py.Group, units: np.ndarray, fields: Mapping[str, str]) -> RawEvents:
    """Of these rows. `fields` names the column of each."""
    times = _Lists(table, "spike_times", units)
    columns = {field: _Lists(table, name, units) for field, name in fields.items()}

    def labels(rows: slice) -> dict[str, np.ndarray]:
        values = {field: column.read(rows) for field, column in columns.items()}
        return values | {"column": times.owners(rows)}

    return RawEvents(int(times.edges[-1]), lambda rows: times.read(rows).astype(float), labels)


def _fields(table: h5py.Group) -> dict[str, str]:
    """The columns with a number for each spike."""
    edges = list_edges(table, "spike_times")
    names = [
        name
        for name in list_columns(table)
        if name != "spike_times" and table[name].dtype.kind in "biuf"
        if np.array_equal(integers_in(table, f"{name}_index"), edges[1:])
    ]
    return renamed({name: name for name in names}, EVENT_KEYS.__contains__)


def _by_intervals(table: h5py.Group) -> list[tuple[np.ndarray, np.ndarray]]:
    """The obs_intervals that units have, each with the rows that have just those."""
    if not has(table, "obs_intervals"):
        return []
    found: dict[bytes, tuple[np.ndarray, list[int]]] = {}
    for row, own in enumerate(lists_in(table, "obs_intervals")):
        found.setdefault(own.tobytes(), (own.astype(float).reshape(-1, 2), []))[1].append(row)
    return [(intervals, np.array(rows)) for intervals, rows in found.values()]


def _arrays(contents: Contents, table: h5py.Group) -> list[StoredArray]:
    """All units and, if they were not observed alike, each set of them that was."""
    path, ids, coords = path_of(table), integers_in(table, "id"), plain_columns(table)
    fields, alike = _fields(table), _by_intervals(table)
    types = {field: np.dtype(table[name].dtype.name) for field, name in fields.items()}

    def array(name: str, units: np.ndarray, observed: list[np.ndarray]) -> StoredArray:
        raw = _events(table, units, fields)
        found = spike_array(contents, name, raw, len(units), types, observed)
        return contents.labelled(found, ids[units], {k: own[units] for k, own in coords.items()})

    arrays = [array(path, np.arange(len(ids)), [intervals for intervals, _ in alike])]
    for number, (intervals, units) in enumerate(alike if len(alike) > 1 else ()):
        arrays.append(array(f"{path}/{number}", units, [intervals]))
    return arrays


def _recorded(contents: Contents, table: h5py.Group, original: Original, name: str) -> StoredArray:
    units = original.about["first_unit"] + np.arange(original.about["shape"][0])
    return original.spikes(contents, name, _events(table, units, original.about["field_columns"]))


def add_units(contents: Contents, table: h5py.Group, originals: list[Original]) -> None:
    """Where the table is several arrays, those are listed, and the whole is found by its name."""
    path, times = path_of(table), vector_part(table, "spike_times")
    if len(originals) == 1:
        whole, parts = _recorded(contents, table, originals[0], path), []
    else:
        whole, *parts = _arrays(contents, table)
        named = ((own, f"{path}/{own.about['name_in_table']}") for own in originals)
        parts = [_recorded(contents, table, own, name) for own, name in named] or parts
    for array in (whole, *parts):
        array.stored_bytes = (
            times.id.get_storage_size() * array.source.shape[0] // (len(times) or 1)
        )
        contents.add(array, is_listed=not parts or array is not whole)
    contents.used.add(path)
