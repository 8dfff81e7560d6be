"""Neurokernel's output: <stem>_gpot.h5 and <stem>_spike.h5, each a dense float64 /array."""

import h5py
import numpy as np

from gpulog.export.job import Job, require_real
from gpulog.reading.batches import Aligned
from gpulog.reading.groups import Lpu
from gpulog.reading.spikes import Spikes


def _voltage(lpu: Lpu) -> str | None:
    return "V" if "V" in lpu.traces else next(iter(lpu.traces)) if len(lpu.traces) == 1 else None


def _write_counts(job: Job, file: h5py.File, spikes: Spikes) -> None:
    steps = Aligned(job.recording, [spikes._name])
    dataset = file.create_dataset("array", (steps.rows, spikes._width), np.float64)
    height = max(1, (1 << 21) // spikes._width)
    for first in range(0, steps.rows, height):
        counts = steps.read(spikes._name, first, min(height, steps.rows - first))
        dataset[first : first + height] = counts.astype(np.float64)
        job.progress.advance(int(counts.sum()) * spikes._entry.spec.row_bytes)


def write(job: Job) -> None:
    for lpu in job.lpus:
        for name, array in lpu.traces.items():
            require_real(array, "Neurokernel's format")
            path = job.for_lpu(lpu, "gpot" if name == _voltage(lpu) else name, suffix=".h5")
            with h5py.File(job.draft(path), "w") as file:
                job.copy_matrix(array, file, "array", np.float64)
        for name, spikes in lpu.spikes.items():
            path = job.for_lpu(lpu, name if len(lpu.spikes) > 1 else "", "spike", suffix=".h5")
            with h5py.File(job.draft(path), "w") as file:
                _write_counts(job, file, spikes)
