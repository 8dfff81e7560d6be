"""RETURNN's HDFDataset: each window of the stimulus is a sequence; responses are targets."""

import math

import h5py
import numpy as np

from gpulog.export.job import Job, require_real
from gpulog.reading.batches import Aligned
from gpulog.reading.groups import Lpu

_WINDOW_ROWS = 1000


def _copy(job: Job, aligned: Aligned, name: str, group: h5py.Group, key: str) -> h5py.Dataset:
    width = math.prod(aligned.read(name, 0, 1).shape[1:])
    dataset = group.create_dataset(key, (aligned.rows, width), np.float32)
    height = max(1, (1 << 21) // width)
    for first in range(0, aligned.rows, height):
        block = aligned.read(name, first, min(height, aligned.rows - first))
        dataset[first : first + height] = block.reshape(len(block), -1).astype(np.float32)
        job.progress.advance(block.nbytes)
    item = aligned.items[name]
    dataset.attrs["units"] = item._entry.spec.units
    return dataset


def _write_lpu(job: Job, lpu: Lpu) -> None:
    if lpu.stimulus is None:
        raise ValueError(f"{lpu.name or 'the file'} has no stimulus to use as the inputs: record I")
    targets = {k: v for k, v in (lpu.traces | lpu.spikes).items() if v is not lpu.stimulus}
    for array in lpu.traces.values():
        require_real(array, "RETURNN")
    aligned = Aligned(job.recording, [item._name for item in (lpu.stimulus, *targets.values())])
    if not aligned.rows or not targets:
        raise ValueError(f"{lpu.name or 'the file'} has no responses at the times of its stimulus")
    length = _WINDOW_ROWS if job.window is None else round(job.window / aligned.period)
    if length < 1:
        raise ValueError(f"--window is shorter than the {aligned.period:g} s between samples")
    starts = np.arange(0, aligned.rows, length)
    lengths = np.minimum(length, aligned.rows - starts).astype(np.int32)
    with h5py.File(job.draft(job.for_lpu(lpu)), "w") as file:
        inputs = _copy(job, aligned, lpu.stimulus._name, file, "inputs")
        file.attrs.update(inputPattSize=inputs.shape[1], numSeqs=len(starts))
        file.attrs.update(numTimesteps=aligned.rows, period=aligned.period)
        tags = [f"{lpu.name}@{aligned.start_time + s * aligned.period:.12g}s" for s in starts]
        file.create_dataset("seqTags", data=tags, dtype=h5py.string_dtype())
        file["seqLengths"] = np.repeat(lengths[:, None], 1 + len(targets), axis=1)
        data, size, labels = (file.create_group(f"targets/{g}") for g in ("data", "size", "labels"))
        for name, item in targets.items():
            key = "response" if name == "data" else name  # RETURNN calls the inputs "data"
            width = _copy(job, aligned, item._name, data, key).shape[1]
            size.attrs[key] = (width, 2)
            ids = item.ids if len(item.ids) == width else np.arange(width)
            labels.create_dataset(key, data=ids.astype(str).tolist(), dtype=h5py.string_dtype())


def write(job: Job) -> None:
    for lpu in job.lpus:
        _write_lpu(job, lpu)
