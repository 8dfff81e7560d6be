"""Neurokernel's output: <stem>_gpot.h5 and <stem>_spike.h5, each a dense float64 /array."""

from pathlib import Path

import h5py
import numpy as np

from gpulog.export.job import Job, listed, require_real
from gpulog.reading.arrays import Array
from gpulog.reading.batches import Aligned
from gpulog.reading.groups import Lpu
from gpulog.reading.spikes import Spikes


def _voltage(lpu: Lpu) -> str | None:
    return "V" if "V" in lpu.traces else next(iter(lpu.traces)) if len(lpu.traces) == 1 else None


def _write_counts(job: Job, file: h5py.File, spikes: Spikes) -> None:
    steps = Aligned(job.recording, [spikes._name])
    job.used.add(spikes._name)
    dataset = file.create_dataset("array", (steps.rows, spikes._width), np.float64)
    height = max(1, (1 << 21) // spikes._width)
    for first in range(0, steps.rows, height):
        counts = steps.read(spikes._name, first, min(height, steps.rows - first))
        dataset[first : first + height] = counts.astype(np.float64)
        job.advance(int(counts.sum()) * spikes._entry.spec.row_bytes)


def _note_lost_labels(job: Job, path: Path, item: Array | Spikes) -> None:
    """The format has neither times nor ids, so a reader takes row r for step r + 1."""
    clock, ids, lost = item._entry.spec.clock, item.ids, []
    if clock:
        first, period = clock.time_of(clock.step_of(0)), clock.every * clock.dt
        if not np.allclose([first, period], job.recording.dt or 0, rtol=1e-9, atol=0):
            lost.append(f"its rows start at {first:.12g} s and are {period:.12g} s apart")
    if not np.array_equal(ids, np.arange(len(ids))):
        lost.append(f"its columns are {listed(ids)}")
    if lost:
        job.notes.append(f"{path.name} cannot say that {', and that '.join(lost)}")


def write(job: Job) -> None:
    for lpu in job.lpus:
        for name, array in lpu.traces.items():
            require_real(array, "Neurokernel's format")
            path = job.for_lpu(lpu, "gpot" if name == _voltage(lpu) else name, suffix=".h5")
            with job.outputs.hdf5(path) as file:
                job.copy_matrix(array, file, "array", np.float64)
            _note_lost_labels(job, path, array)
        for name, spikes in lpu.spikes.items():
            path = job.for_lpu(lpu, name if len(lpu.spikes) > 1 else "", "spike", suffix=".h5")
            with job.outputs.hdf5(path) as file:
                _write_counts(job, file, spikes)
            _note_lost_labels(job, path, spikes)
