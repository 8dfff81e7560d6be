"""Neurodriver's output. A file has one sampling, so arrays with another get files of their own."""

from datetime import datetime

import h5py
import numpy as np

from gpulog.export.job import Job, flat_ids, new_group
from gpulog.reading.arrays import Array
from gpulog.reading.spikes import Spikes
from gpulog.storage.clock import Clock


def _uids(ids: np.ndarray) -> np.ndarray:
    return np.char.encode(ids.astype(str), "utf-8")


def _write_metadata(file: h5py.File, clock: Clock) -> None:
    file.create_dataset("metadata", (), "i").attrs.update(
        start_time=clock.time_of(clock.step_of(0)),
        sample_interval=clock.every,
        dt=clock.dt,
        DateCreated=datetime.now().isoformat(),
    )


def _write_trace(job: Job, group: h5py.Group, array: Array) -> None:
    data = job.copy_matrix(array, group, "data")
    group["uids"] = _uids(flat_ids(array))
    if array.units:
        data.attrs["units"] = array.units


def _write_spikes(job: Job, group: h5py.Group, spikes: Spikes) -> None:
    group["uids"] = _uids(spikes.ids)
    times = group.create_dataset("data/time", len(spikes), np.float64)
    index = group.create_dataset("data/index", len(spikes), np.int32)
    first = 0
    for events in job.blocks(spikes):
        rows = slice(first, first + len(events))
        times[rows], index[rows], first = spikes._times_of(events), events["column"], rows.stop


def write(job: Job) -> None:
    for lpu in job.lpus:
        files: dict[tuple[float, int, float], dict[str, Array | Spikes]] = {}
        for name, array in lpu.traces.items():
            clock = array._clock
            sampling = (clock.dt, clock.every, clock.time_of(clock.step_of(0)))
            files.setdefault(sampling, {})[name] = array
        shares = list(files.values()) or [{}]
        for number, (name, spikes) in enumerate(lpu.spikes.items()):
            shares[0][name if number else "spike_state"] = spikes
        for number, items in enumerate(shares):
            name, leader = next(iter(items.items()))
            with h5py.File(job.draft(job.for_lpu(lpu, name if number else "")), "w") as file:
                _write_metadata(file, leader._clock)
                for name, item in items.items():
                    if isinstance(item, Spikes):
                        _write_spikes(job, new_group(file, name, item), item)
                    else:
                        _write_trace(job, new_group(file, name, item), item)
