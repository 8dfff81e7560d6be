"""Neurokernel's output: <stem>_gpot.h5 and <stem>_spike.h5, each a dense float64 /array."""

from pathlib import Path

import h5py
import numpy as np

from gpulog.export.job import ExportJob, listed, require_real
from gpulog.reading.batches import SharedTimes
from gpulog.reading.lpus import Lpu
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView


def _voltage(lpu: Lpu) -> str | None:
    return "V" if "V" in lpu.traces else next(iter(lpu.traces)) if len(lpu.traces) == 1 else None


def _write_counts(job: ExportJob, file: h5py.File, spikes: SpikeView) -> None:
    steps = SharedTimes(job.reader, {spikes.name: spikes})
    job.used.add(spikes.name)
    dataset = file.create_dataset("array", (steps.rows, spikes.width), np.float64)
    height = max(1, (1 << 21) // spikes.width)
    for first in range(0, steps.rows, height):
        counts = steps.read(spikes.name, first, min(height, steps.rows - first))
        dataset[first : first + height] = counts.astype(np.float64)
        job.advance(int(counts.sum()) * spikes.spec.row_bytes)


def _note_lost_labels(job: ExportJob, path: Path, item: ArrayView | SpikeView) -> None:
    """The format has neither times nor ids, so a reader takes row r for step r + 1."""
    clock, ids, lost = item.spec.clock, item.ids, []
    if clock:
        first, period = clock.time_of(clock.step_of(0)), clock.every * clock.dt
        if not np.allclose([first, period], job.reader.snapshot.dt or 0, rtol=1e-9, atol=0):
            lost.append(f"its rows start at {first:.12g} s and are {period:.12g} s apart")
    if not np.array_equal(ids, np.arange(len(ids))):
        lost.append(f"its columns are {listed(ids)}")
    if lost:
        job.notes.append(f"{path.name} cannot say that {', and that '.join(lost)}")


def write(job: ExportJob) -> None:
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
