"""Neurodriver's output. A file has one sampling, so arrays with another get files of their own."""

from datetime import datetime

import h5py
import numpy as np

from gpulog.export.job import ExportJob, flat_ids, new_group
from gpulog.format.clock import Clock
from gpulog.reading.lpus import Lpu
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView


def _uids(ids: np.ndarray) -> np.ndarray:
    return np.char.encode(ids.astype(str), "utf-8")


def _write_metadata(file: h5py.File, clock: Clock) -> None:
    file.create_dataset("metadata", (), "i").attrs.update(
        start_time=clock.time_of(clock.step_of(0)),
        sample_interval=clock.every,
        dt=clock.dt,
        DateCreated=datetime.now().isoformat(),
    )


def _write_trace(job: ExportJob, group: h5py.Group, array: ArrayView) -> None:
    data = job.copy_matrix(array, group, "data")
    group["uids"] = _uids(flat_ids(array))
    if array.units:
        data.attrs["units"] = array.units
    if group.name == "/spike_state":
        job.notes.append(f"{array.name} is a matrix, which Neurodriver read only until 2019")


def _write_spikes(job: ExportJob, group: h5py.Group, spikes: SpikeView) -> None:
    group["uids"] = _uids(spikes.ids)
    clock, (before, last) = spikes.clock, spikes.span
    # The metadata are the traces'. These tell gpulog in which steps spikes were looked for.
    group.attrs.update(dt=clock.dt, t0=clock.t0, first_step=before + 1, steps=last)
    start = group.file["metadata"].attrs["start_time"]  # which Neurodriver's reader adds
    times = group.create_dataset("data/time", len(spikes), np.float64)
    index = group.create_dataset("data/index", len(spikes), np.int32)
    for rows, events in job.placed(spikes):
        times[rows], index[rows] = spikes.times_of(events) - start, events["column"]


def _files(lpu: Lpu) -> list[dict[str, ArrayView | SpikeView]]:
    """What goes into each file. Neurodriver's reader takes only one set of spikes from a file."""
    by_sampling: dict[tuple[float, int, float], dict[str, ArrayView | SpikeView]] = {}
    for name, array in lpu.traces.items():
        clock = array.clock
        sampling = (clock.dt, clock.every, clock.time_of(clock.step_of(0)))
        by_sampling.setdefault(sampling, {})[name] = array
    files = list(by_sampling.values()) or [{}]
    for number, spikes in enumerate(lpu.spikes.values()):
        if number or "spike_state" in files[0]:
            files.append({"spike_state": spikes})
        else:
            files[0]["spike_state"] = spikes
    return files


def write(job: ExportJob) -> None:
    for lpu in job.lpus:
        for number, items in enumerate(_files(lpu)):
            leader = next(iter(items.values()))
            path = job.for_lpu(lpu, leader.leaf if number else "")
            with job.outputs.hdf5(path) as file:
                _write_metadata(file, leader.clock)
                for name, item in items.items():
                    if isinstance(item, SpikeView):
                        _write_spikes(job, new_group(file, name, item), item)
                    else:
                        _write_trace(job, new_group(file, name, item), item)
