"""SONATA's reports and spikes, as libsonata, BMTK and gpulog write them."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import h5py
import numpy as np

from gpulog.format.clock import Clock
from gpulog.format.closed import plain_attrs
from gpulog.format.kinds import EVENT_KEYS, TraceSpec
from gpulog.format.sources import ArraySource
from gpulog.reading.datasets import DatasetSource, read_dataset
from gpulog.reading.free_names import renamed
from gpulog.reading.standards.contents import (
    Contents,
    as_integers,
    has,
    integers_in,
    labels_in,
    part,
    path_of,
    renamed_array,
    subgroups,
    text_attr,
    vector_part,
)
from gpulog.reading.standards.events import RawEvents
from gpulog.reading.standards.originals import PLACES, Original, read_originals
from gpulog.reading.standards.sources import Rearranged, Stacked
from gpulog.reading.standards.spikes import spike_array
from gpulog.reading.stored import StoredArray

_MAGIC = 0x0A7A
_NODES = "node_ids", "gids"  # the second is BMTK's before it had populations
_IN_A_SECOND = {
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond", "milliseconds"], 1e3),
    **dict.fromkeys(["us", "\N{GREEK SMALL LETTER MU}s", "microsecond", "microseconds"], 1e6),
}


def _has_magic(file: h5py.File) -> bool:
    return bool(np.ravel(file.attrs.get("magic", 0)).tolist() == [_MAGIC])


def _reports(file: h5py.File) -> list[h5py.Group]:
    """Before there were populations, the root had the mapping, and the data or groups of them."""
    if _has_magic(file) and isinstance(file.get("mapping"), h5py.Group):
        return [group for group in (file["/"], *subgroups(file)) if has(group, "data")]
    return [group for group in subgroups(file.get("report")) if has(group, "mapping")]


def _spike_groups(file: h5py.File) -> list[h5py.Group]:
    groups = subgroups(root := file.get("spikes"))
    groups += [root] if _has_magic(file) and isinstance(root, h5py.Group) else []
    return [g for g in groups if has(g, "timestamps") and any(has(g, name) for name in _NODES)]


def is_sonata(file: h5py.File) -> bool:
    return bool(_reports(file) or _spike_groups(file))


def _in_a_second(times: h5py.Dataset) -> float:
    """How many of its units make one. SONATA's default is ms."""
    units = text_attr(times, "units").strip() or "ms"
    if units.casefold() not in _IN_A_SECOND:
        raise ValueError(f"its times are in {units!r}, and not in s, ms or us")
    return _IN_A_SECOND[units.casefold()]


def _seconds(times: h5py.Dataset, *rows: slice) -> np.ndarray:
    return read_dataset(times, *rows).astype(np.float64) / _in_a_second(times)


def _clock(contents: Contents, mapping: h5py.Group, rows: int) -> Clock:
    axis = _seconds(vector_part(mapping, "time"))
    if axis.shape != (3,) or not np.isfinite(axis).all() or axis[2] <= 0:
        raise ValueError("its time is no start, stop and step")
    start, stop, dt = axis.tolist()
    if abs((stop - start) / dt - rows) > 1.5:  # programs differ in whether the stop has a row
        raise ValueError(f"its time gives {(stop - start) / dt:.0f} rows, but it has {rows}")
    return contents.clock(dt, start)


def _named(group: h5py.Group, name: str, numbers: np.ndarray) -> np.ndarray:
    """gpulog's exports number what SONATA cannot hold, and list the names."""
    if not has(group, name):
        return numbers
    names = labels_in(part(group, name))
    if ((numbers < 0) | (numbers >= len(names))).any():
        raise ValueError(f"its {name} lacks some of them")
    return names[numbers]


def _element_ids(cells: np.ndarray, sections: np.ndarray) -> np.ndarray:
    """As "node:element", and with a count after those if a node has an element several times."""
    order = np.lexsort([sections, cells])
    is_first = np.r_[True, (cells[order][1:] != cells[order][:-1])]
    is_first[1:] |= sections[order][1:] != sections[order][:-1]
    parts = [cells, sections]
    if not is_first.all():
        places = np.arange(len(order))
        parts.append(np.empty_like(places))
        parts[-1][order] = places - np.maximum.accumulate(places * is_first)
    texts = [own.astype(f"U{max(len(str(v)) for v in np.unique(own))}") for own in parts]
    return functools.reduce(lambda ids, more: np.char.add(np.char.add(ids, ":"), more), texts)


def _columns(mapping: h5py.Group, width: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Their ids and coords."""
    nodes, pointers = integers_in(mapping, *_NODES), np.arange(width + 1)
    if has(mapping, "index_pointers") or has(mapping, "index_pointer"):
        pointers = integers_in(mapping, "index_pointers", "index_pointer")
    if len(pointers) == len(nodes):  # the specification has no entry for the end
        pointers = np.r_[pointers, width]
    counts = np.diff(pointers)
    if len(counts) != len(nodes) or (pointers[0], pointers[-1]) != (0, width) or (counts < 0).any():
        raise ValueError(f"its node_ids and index_pointers do not fit its {width} columns")
    cells = _named(mapping, "node_names", nodes).repeat(counts)
    sections = np.arange(width) - pointers[:-1].repeat(counts)
    if has(mapping, "element_ids") or has(mapping, "element_id"):
        sections = integers_in(mapping, "element_ids", "element_id")
    coords = {"cell": cells, "section": _named(mapping, "element_names", sections)}
    if has(mapping, "element_pos"):
        coords["position"] = read_dataset(vector_part(mapping, "element_pos"))
    if any(len(labels) != width for labels in coords.values()):
        raise ValueError(f"its element_ids or element_pos do not fit its {width} columns")
    is_by_cell = len(np.unique(cells)) == width
    return cells if is_by_cell else _element_ids(cells, coords["section"]), coords


def _report(contents: Contents, group: h5py.Group) -> StoredArray:
    data, mapping = part(group, "data"), group.get("mapping", group.file.get("mapping"))
    if data.ndim != 2 or data.dtype.kind not in "biuf" or not isinstance(mapping, h5py.Group):
        raise ValueError("its data is no matrix of numbers with a mapping")
    source, (rows, width) = DatasetSource(data, contents.cache), data.shape
    clock, units = _clock(contents, mapping, rows), text_attr(data, "units")
    spec = TraceSpec(path_of(group) or "data", source.dtype, (width,), clock=clock, units=units)
    array = StoredArray(replace(spec, given_shape=(width,)), source, rows, plain_attrs(data))
    array = contents.labelled(array, *_columns(mapping, width))
    contents.used.add(path_of(mapping))
    return array


def _fields(group: h5py.Group) -> dict[str, h5py.Dataset]:
    own = group.get("fields")
    return {name: part(own, name) for name in own} if isinstance(own, h5py.Group) else {}


def _finder(ids: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Gives the places of nodes among these ascending ids, by a table if that is small."""
    if not len(ids) or ids[0] < 0 or ids[-1] > 8 * len(ids) + (1 << 17):
        return ids.searchsorted
    return ids.searchsorted(np.arange(ids[-1] + 1)).take


def _spikes(contents: Contents, group: h5py.Group) -> StoredArray:
    times, nodes = vector_part(group, "timestamps"), vector_part(group, *_NODES)
    fields = renamed(_fields(group), EVENT_KEYS.__contains__)
    if any(dataset.shape != times.shape for dataset in (nodes, *fields.values())):
        raise ValueError("its datasets differ in length")

    def nodes_of(rows: slice) -> np.ndarray:
        return as_integers(nodes, read_dataset(nodes, rows))

    def labels(rows: slice) -> dict[str, np.ndarray]:
        own = {name: read_dataset(dataset, rows) for name, dataset in fields.items()}
        return own | {"column": places_of(nodes_of(rows))}

    raw = RawEvents(len(times), functools.partial(_seconds, times), labels)
    ids, observed = np.empty(0, np.int64), None
    if has(group, "recorded_node_ids"):  # gpulog's exports have these two
        ids = np.unique(integers_in(group, "recorded_node_ids"))
    if has(group, "recorded_time"):
        observed = [_seconds(vector_part(group, "recorded_time")).reshape(1, 2)]
    for rows in raw.blocks():
        found = nodes_of(rows)
        ids = np.union1d(ids, found[~np.isin(found, ids)])
    places_of = _finder(ids)
    types = {name: np.dtype(dataset.dtype.name) for name, dataset in fields.items()}
    array = spike_array(contents, path_of(group), raw, len(ids), types, observed)
    array.omits_silence = not (observed or has(group, "recorded_node_ids"))
    return contents.labelled(array, _named(group, "node_names", ids), {})


def _recorded_trace(contents: Contents, original: Original, name: str) -> StoredArray:
    parts = [part(original.group.file[path], "data") for path in original.paths]
    source: ArraySource = Stacked([DatasetSource(data, contents.cache) for data in parts])
    shape, order = original.about["shape"], original.vector("order")
    if order is not None or len(shape) != 1:
        places = np.arange(math.prod(shape)).reshape(shape)
        source = Rearranged(source, places if order is None else places[np.argsort(order)])
    return original.trace(contents, name, source)


def _recorded_spikes(contents: Contents, original: Original, name: str) -> StoredArray:
    groups = [original.group.file[path] for path in original.paths]

    def reader(*path: str) -> Callable[[slice], np.ndarray]:
        """Of the pieces' datasets end to end, or of one that gpulog has added."""
        holders = [original.group] if has(original.group, path[0]) else groups
        source = Stacked([DatasetSource(part(own, *path), contents.cache) for own in holders])
        return lambda rows: source.take([range(rows.start, rows.stop)], keep=False)

    times, per_second = reader("times", "timestamps"), 1.0 if original.about["exact"] else 1e3
    fields = {field: reader(f"fields/{field}") for field in original.fields}
    places, nodes = reader("columns", "node_ids"), original.vector("nodes")
    order = None if nodes is None else np.argsort(nodes)

    def labels(rows: slice) -> dict[str, np.ndarray]:
        columns = places(rows)
        if nodes is not None and order is not None:
            columns = order[nodes.searchsorted(columns, sorter=order)]
        return {field: read(rows) for field, read in fields.items()} | {"column": columns}

    count = sum(len(group["timestamps"]) for group in groups)
    raw = RawEvents(count, lambda rows: times(rows) / per_second, labels)
    return original.spikes(contents, name, raw)


def _add(contents: Contents, array: StoredArray, groups: list[h5py.Group], is_listed: bool) -> None:
    """A report is also found under the path of its data."""
    name, is_report = array.spec.name, isinstance(array.spec, TraceSpec)
    for group in groups:
        stored = ["data"] if is_report else ["timestamps", *_NODES]
        array.stored_bytes += sum(
            group[own].id.get_storage_size() for own in stored if own in group
        )
        contents.used.add(path_of(group) or name)
    contents.add(array, is_listed)
    if is_report and groups[0].name == f"/{name}":
        contents.add(renamed_array(array, f"{name}/data"), is_listed=False)


def read_sonata(contents: Contents, file: h5py.File) -> None:
    pieces = set()
    for original in read_originals(contents, file, PLACES["sonata"])[0]:
        name, paths = original.paths[0], original.paths
        if len(paths) > 1 and (name := name.rpartition("_")[0]) in file:
            continue  # the pieces between its gaps stay apart, for their joint name is taken
        with contents.trying(name):
            read = _recorded_spikes if "exact" in original.about else _recorded_trace
            _add(contents, read(contents, original, name), [file[path] for path in paths], True)
            pieces |= set(paths)
    for groups, read_group in ((_reports(file), _report), (_spike_groups(file), _spikes)):
        for group in groups:
            if (path := path_of(group)) not in contents.arrays:
                with contents.trying(path or "data"):
                    _add(contents, read_group(contents, group), [group], path not in pieces)
