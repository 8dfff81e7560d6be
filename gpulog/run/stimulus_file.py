"""Stimuli in files: HDF5, .npy, CSV and TSV."""

import bisect
import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpulog.reading.entry import decoded
from gpulog.reading.recording import Recording
from gpulog.run.delimited import read_delimited
from gpulog.run.header import time_column


@dataclass
class Table:
    """Each row holds from its time to the next row's; the last for as long as the one before."""

    values: Any  # (rows, columns) or (rows,), read on demand
    columns: list[int] | None = None  # those that are not times
    labels: list[str] | None = None
    times: np.ndarray | None = None  # irregular, in units of `unit`
    unit: float = 1.0
    first_time: float = 0.0
    period: float | None = None  # regular; with neither, a row is a step

    @property
    def width(self) -> int:
        return len(self.columns) if self.columns is not None else math.prod(self.values.shape[1:])

    def steps(self, dt: float) -> int:
        rows = len(self.values)
        if self.times is not None:
            end = (2 * self.times[-1] - self.times[-2]) * self.unit
        elif self.period is not None:
            end = self.first_time + rows * self.period
        else:
            return rows
        return max(0, math.floor(end / dt + 1e-3))

    def rows(self, which: Any) -> np.ndarray:
        block = np.asarray(self.values[which], np.float64)
        block = block.reshape(len(block), -1)
        return block if self.columns is None else block[:, self.columns]

    def read(self, first: int, end: int, dt: float) -> np.ndarray:
        """Each step takes the row that holds at its start."""
        starts = (np.arange(first, end) + 1e-3) * dt  # a time printed with few digits still counts
        if self.times is not None:
            low, high = (_last_at(self.times, t / self.unit) for t in (starts[0], starts[-1]))
            low = max(0, low)
            found = (
                low + np.searchsorted(self.times[low : high + 1], starts / self.unit, "right") - 1
            )
        elif self.period is not None:
            found = np.floor((starts - self.first_time) / self.period).astype(np.int64)
        else:
            return self.rows(slice(first, end))
        return self.rows(found.clip(0, len(self.values) - 1))


def _last_at(times: Any, time: float) -> int:
    return bisect.bisect_right(times, time) - 1  # NumPy would copy the whole strided column


def _from_text(path: Path, targets: Sequence[np.ndarray]) -> Table:
    values, header = read_delimited(path, targets)
    table = Table(values, list(range(values.shape[1])))
    assert table.columns is not None
    if header and not header[0] and (values[:, 0] == np.arange(len(values))).all():
        table.columns.remove(0)  # the index that pandas writes
    if timed := time_column(header):
        table.columns.remove(timed[0])
        times = table.times = values[:, timed[0]]
        table.unit = timed[1]
        if len(times) < 2:
            raise ValueError("with a time column it needs two rows or more")
        for row in np.flatnonzero(times[1:] <= times[:-1])[:1]:
            raise ValueError(
                f"its times must increase, but {times[row + 1]:g} follows {times[row]:g}"
            )
    if header:
        table.labels = [re.sub(r"\s*[(\[][^()\[\]]*[)\]]$", "", header[c]) for c in table.columns]
    return table


def _from_hdf5(path: Path) -> Table:
    recording = Recording(path)
    names = [name for name in recording if recording._entry(name).spec.kind == "array"]
    inputs = [name for name in names if not name.endswith("/uids")]
    usual = [name for name in inputs if re.fullmatch(r"array|(.*/)?I|I/data", name)]
    if len(usual or inputs) != 1:
        found = ", ".join(inputs[:6]) or "none"
        raise ValueError(f"it must hold /array, the variable I, or one array alone; it has {found}")
    (name,) = usual or inputs
    values, entry = recording[name], recording._entry(name)
    table = Table(values)
    if entry.labels:
        table.labels = [str(label) for label in values.ids]
    elif name.endswith("/data") and f"{name[:-4]}uids" in recording:
        table.labels = [str(label) for label in decoded(recording[f"{name[:-4]}uids"][:])]
    if clock := entry.spec.clock:
        table.period = clock.dt * clock.every
        # gpulog stamps an input with the end of its step, and Neurodriver with the start.
        is_ours = recording._contents.identity is not None
        table.first_time = clock.time_of(clock.step_of(0)) - is_ours * clock.dt
    return table


def read_stimulus_file(path: Path, targets: Sequence[np.ndarray]) -> Table:
    """`targets` are the sets of ids that its columns may stand for."""
    with path.open("rb") as file:
        start = file.read(6)
    try:
        if start == b"\x93NUMPY":
            table = Table(np.load(path, mmap_mode="r", allow_pickle=False))
        elif start.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
            raise ValueError("it is an archive or a workbook; save it as CSV, .npy or HDF5")
        else:
            table = _from_hdf5(path) if h5py.is_hdf5(path) else _from_text(path, targets)
        values = table.values
        if values.dtype.kind not in "biuf" or values.ndim not in (1, 2) or 0 in values.shape:
            raise ValueError(
                f"it must hold real numbers of shape (steps, columns), not {values.dtype} "
                f"of shape {values.shape}"
            )
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path.name}: {error}") from None
    return table
