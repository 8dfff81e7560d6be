"""SONATA reports and spikes, in one file. Uncompressed, since libsonata cannot inflate."""

import math

import h5py
import numpy as np

from gpulog.export.job import ExportJob, new_group, require_real
from gpulog.export.originals import Originals, is_describable, write_events
from gpulog.export.outputs import flat_name
from gpulog.export.pieces import first_time, split
from gpulog.export.sonata_elements import as_integers, numbered, write_elements
from gpulog.format.kinds import electrodes_of, reduction_of
from gpulog.reading.lpus import Lpu
from gpulog.reading.spikes import SpikeView
from gpulog.reading.standards.originals import PLACES
from gpulog.reading.views import ArrayView

_SORTING = h5py.enum_dtype({"none": 0, "by_id": 1, "by_time": 2}, np.uint8)
_EPSILON = 1e-6  # ms; libsonata's, in comparing times
_OTHER_FORMATS = "export to nwb, neurodriver or csv, or record with another t0"

# The node of each id, as text. None if the ids are nodes as they stand.
Numbering = dict[str, int] | None


def _has_cells(item: ArrayView | SpikeView) -> bool:
    return "cell" in (item.spec.coords or ())


def _has_neurons(item: ArrayView | SpikeView) -> bool:
    return _has_cells(item) or (len(item.ids) > 0 and not reduction_of(item.spec))


def _neurons(job: ExportJob, item: ArrayView | SpikeView) -> np.ndarray:
    """The one that each column belongs to."""
    return as_integers(job.coord(item, "cell")) if _has_cells(item) else item.ids


def _refuse_unrelated(items: list[ArrayView | SpikeView], labels: list[np.ndarray]) -> None:
    """Names beside numbers with none in common may be compartments beside their cells."""
    named = {item.name: ids for item, ids in zip(items, labels, strict=True)}
    texts = {name: ids for name, ids in named.items() if ids.dtype.kind == "U"}
    known = {label for ids in texts.values() for label in ids.tolist()}
    for name, ids in named.items():
        if texts and name not in texts and known.isdisjoint(map(str, ids.tolist())):
            other, own = next(iter(texts.items()))
            raise ValueError(
                f"{other} has ids such as {own[0].item()!r}, and {name} has numbers that are none "
                "of those, so SONATA would take them for different neurons: give each array whose "
                'columns are compartments the coord "cell", or give both the same ids'
            )


def _numbering(job: ExportJob, lpu: Lpu) -> Numbering:
    """If SONATA cannot hold one id of an LPU, all are numbered in the order of appearance."""
    items: list[ArrayView | SpikeView] = [*lpu.traces.values(), *lpu.spikes.values()]
    items = list(filter(_has_neurons, items))
    labels = [_neurons(job, item) for item in items]
    integers = [ids for ids in labels if ids.dtype.kind in "iu"]
    if len(integers) == len(labels) and all(ids.min() >= 0 for ids in integers):
        return None
    _refuse_unrelated(items, labels)
    if integers:  # which could be mistaken for nodes
        job.notes.append(
            f"{lpu.name or 'the file'} has ids that SONATA cannot hold, so all its neurons are "
            "numbered anew; node_names gives the id of each. If the columns are compartments, give "
            'their array the coord "cell"'
        )
    names = dict.fromkeys(str(label) for ids in labels for label in ids.tolist())
    return {name: node for node, name in enumerate(names)}


def _node_ids(
    job: ExportJob, group: h5py.Group, item: ArrayView | SpikeView, numbering: Numbering
) -> np.ndarray:
    ids = _neurons(job, item)
    if not len(ids):  # a scalar
        return np.zeros(1, np.uint64)
    if not _has_neurons(item):
        numbering = {str(label): node for node, label in enumerate(ids)}
    if numbering is None:
        return ids.astype(np.uint64)
    group.create_dataset("node_names", data=list(numbering), dtype=h5py.string_dtype())
    return np.array([numbering[str(label)] for label in ids.tolist()], np.uint64)


def _added_up(start: float, period: float, count: int) -> float:
    for done in range(0, count, 1 << 20):
        start = float(np.cumsum(np.r_[start, np.full(min(1 << 20, count - done), period)])[-1])
    return start


def time_axis(start: float, period: float, rows: int) -> tuple[float, float, float]:
    """The start, stop and period from which both libsonata and BMTK count exactly `rows`.

    BMTK truncates (stop - start) / period. libsonata adds the period up until it nears the stop,
    and its rounding errors grow. Where they matter, the times are rounded so that sums are exact.
    """
    stop = start + rows * period
    while int((stop - start) / period) < rows:
        stop = math.nextafter(stop, math.inf)
    last = _added_up(start, period, rows - 1)
    if not rows or last < stop - _EPSILON <= last + period:
        return start, stop, period
    grain = math.ulp(1.01 * (abs(start) + rows * period))
    start, period = round(start / grain) * grain, max(1, round(period / grain)) * grain
    return start, start + rows * period, period


def _refuse_negative(item: ArrayView | SpikeView, first: float) -> None:
    if first < -_EPSILON:
        raise ValueError(
            f"{item.name} has times below 0, which libsonata refuses to read; {_OTHER_FORMATS}"
        )


def _time_axis_of(array: ArrayView) -> tuple[float, float, float]:
    clock = array.clock
    start, period = 1e3 * first_time(array), 1e3 * (clock.every * clock.dt)
    _refuse_negative(array, start)
    axis = time_axis(start, period, len(array))
    if (drift := len(array) * abs(axis[2] - period)) > period / 10:
        raise ValueError(
            f"{array.name} is so far from 0 s that its times would drift by {drift:.2g} ms in "
            f"SONATA; {_OTHER_FORMATS}"
        )
    return axis


def _write_report(
    job: ExportJob, group: h5py.Group, array: ArrayView, numbering: Numbering
) -> np.ndarray | None:
    """Returns the order of the columns, if it has changed."""
    require_real(array, "SONATA")
    times = _time_axis_of(array)
    mapping = group.create_group("mapping")
    order = write_elements(job, mapping, array, _node_ids(job, mapping, array, numbering))
    by_node = array if order is None else array.part(array.rows, order)
    data = job.copy_matrix(by_node, group, "data", np.float32)
    data.attrs.update(units=array.units, variable=array.leaf)
    mapping["time"] = times
    mapping["time"].attrs["units"] = "ms"
    return order


def _write_spikes(
    job: ExportJob, group: h5py.Group, spikes: SpikeView, numbering: Numbering
) -> np.ndarray:
    """Returns the node of each column."""
    group.attrs.create("sorting", 2, dtype=_SORTING)
    nodes = _node_ids(job, group, spikes, numbering)
    group["recorded_node_ids"] = numbered(nodes)[0]  # silent ones too
    group["recorded_time"] = 1e3 * spikes.clock.time_of(np.array(spikes.span))
    group["recorded_time"].attrs["units"] = "ms"
    node_ids = group.create_dataset("node_ids", len(spikes), np.uint64)
    timestamps = group.create_dataset("timestamps", len(spikes), np.float64)
    timestamps.attrs["units"] = "ms"
    for rows, events in job.placed_with_fields(spikes, group):
        times = 1e3 * spikes.times_of(events)
        node_ids[rows], timestamps[rows] = nodes[events["column"]], times
        _refuse_negative(spikes, times[0])
    return nodes


def _write_pieces(
    job: ExportJob,
    file: h5py.File,
    path: str,
    item: ArrayView | SpikeView,
    numbering: Numbering,
    originals: Originals,
) -> None:
    paths, order, nodes = [], None, None
    for number, piece in split(job, item).items():
        paths.append(f"{path}_{number}" if number else path)
        group = new_group(file, paths[-1], piece)
        if isinstance(piece, SpikeView):
            nodes = _write_spikes(job, group, piece, numbering)
        else:
            order = _write_report(job, group, piece, numbering)
    if is_describable(item):
        own = originals.add(item, paths)
        if order is not None:
            own["order"] = order
        if isinstance(item, SpikeView) and nodes is not None:
            write_events(job, own, item, nodes)


def write(job: ExportJob) -> None:
    with job.outputs.hdf5(job.outputs.path) as file:
        file.attrs.update(magic=np.uint32(0x0A7A), version=np.array([0, 1], np.uint32))
        originals = Originals(job, file, PLACES["sonata"])
        for lpu in job.lpus:
            numbering = _numbering(job, lpu)
            for name, array in lpu.traces.items():
                # Electrodes must not pass for the nodes whose spikes have the LPU's name.
                is_of_lpu = name == "V" and not electrodes_of(array.spec)
                population = flat_name(lpu.name, "" if is_of_lpu else name) or name
                _write_pieces(job, file, f"report/{population}", array, numbering, originals)
            for name, spikes in lpu.spikes.items():
                population = flat_name(lpu.name, name if len(lpu.spikes) > 1 else "") or name
                _write_pieces(job, file, f"spikes/{population}", spikes, numbering, originals)
        originals.finish()
