"""SONATA reports and spikes, in one file. Uncompressed, since libsonata cannot inflate."""

import h5py
import numpy as np

from gpulog.export.job import Job, flat_name, new_group, require_real
from gpulog.reading.arrays import Array
from gpulog.reading.spikes import Spikes

_SORTING = h5py.enum_dtype({"none": 0, "by_id": 1, "by_time": 2}, np.uint8)


def _node_ids(group: h5py.Group, ids: np.ndarray, known: dict[object, int]) -> np.ndarray:
    """Ids that SONATA cannot hold are numbered, alike throughout an LPU, and kept as names."""
    if ids.dtype.kind in "iu" and ids.min() >= 0 and not known:
        return ids.astype(np.uint64)
    nodes = np.array([known.setdefault(label, len(known)) for label in ids.tolist()], np.uint64)
    group.create_dataset("node_names", data=list(map(str, known)), dtype=h5py.string_dtype())
    return nodes


def _write_report(job: Job, group: h5py.Group, array: Array, known: dict[object, int]) -> None:
    require_real(array, "SONATA")
    data = job.copy_matrix(array, group, "data", np.float32)
    data.attrs["units"] = array.units
    mapping, clock = group.create_group("mapping"), array._clock
    nodes = _node_ids(mapping, array.ids if array.ndim > 1 else np.zeros(1, int), known)
    elements = data.shape[1] // len(nodes)
    mapping["node_ids"] = nodes
    mapping["node_ids"].attrs["sorted"] = np.uint8((nodes[1:] > nodes[:-1]).all())
    mapping["index_pointers"] = np.arange(len(nodes) + 1, dtype=np.uint64) * elements
    mapping["element_ids"] = np.tile(np.arange(elements, dtype=np.uint32), len(nodes))
    edges = [clock.time_of(clock.step_of(row)) for row in (0, len(array))]
    mapping["time"] = 1e3 * np.array([*edges, clock.every * clock.dt])
    mapping["time"].attrs["units"] = "ms"


def _write_spikes(job: Job, group: h5py.Group, spikes: Spikes, known: dict[object, int]) -> None:
    group.attrs.create("sorting", 2, dtype=_SORTING)
    nodes = _node_ids(group, spikes.ids, known)
    node_ids = group.create_dataset("node_ids", len(spikes), np.uint64)
    timestamps = group.create_dataset("timestamps", len(spikes), np.float64)
    timestamps.attrs["units"] = "ms"
    first = 0
    for events in job.blocks(spikes):
        rows = slice(first, first + len(events))
        node_ids[rows], timestamps[rows] = nodes[events["column"]], 1e3 * spikes._times_of(events)
        first = rows.stop


def write(job: Job) -> None:
    with h5py.File(job.draft(job.output), "w") as file:
        file.attrs.update(magic=np.uint32(0x0A7A), version=np.array([0, 1], np.uint32))
        for lpu in job.lpus:
            known: dict[object, int] = {}
            for name, array in lpu.traces.items():
                population = flat_name(lpu.name, name if name != "V" else "") or name
                own = {} if "reduce" in array._entry.spec.details else known
                _write_report(job, new_group(file, f"report/{population}", array), array, own)
            for name, spikes in lpu.spikes.items():
                population = flat_name(lpu.name, name if len(lpu.spikes) > 1 else "") or name
                _write_spikes(job, new_group(file, f"spikes/{population}", spikes), spikes, known)
