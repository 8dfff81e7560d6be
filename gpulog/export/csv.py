"""A CSV file for each array, with the time in its first column."""

import csv
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpulog.export.job import Job, flat_ids
from gpulog.reading.arrays import Array, Ragged
from gpulog.reading.entry import decoded
from gpulog.reading.spikes import Spikes

_CELLS_AT_ONCE = 1 << 16


def _guarded(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the text as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text


def _cells(values: np.ndarray) -> list[Any]:
    """Floats come with the fewest digits that read back exactly."""
    if values.dtype.kind in "SUO":
        return list(np.vectorize(_guarded, [object])(decoded(values).astype(str)).tolist())
    is_native = values.dtype.kind in "biu" or values.dtype == np.float64
    return list((values if is_native else values.astype(str)).tolist())


def _times(times: np.ndarray) -> list[str]:
    return [f"{time:.15g}" for time in times]


def _fields(records: np.ndarray, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name in records.dtype.names or ():
        field = records[name]
        for index in np.ndindex(field.shape[1:]):
            label, column = prefix + name + "".join(f"[{i}]" for i in index), field[(..., *index)]
            yield from _fields(column, f"{label}.") if column.dtype.names else [(label, column)]


def _array_rows(job: Job, array: Array) -> Iterator[list[Any]]:
    unit = f" ({array.units})" if array.units else ""
    if array.dtype.names:
        labels = [label for label, _ in _fields(array[:0].reshape(-1))]
    else:
        labels = flat_ids(array).tolist() if array.ndim > 1 else [array._name.rpartition("/")[2]]
    is_number = array.ndim == 2 and not unit and array.ids.dtype.kind == "i"
    yield ["time (s)", *(label if is_number else _guarded(f"{label}{unit}") for label in labels)]
    height = max(1, _CELLS_AT_ONCE // len(labels))
    for rows, block in job.matrices(array):
        for first in range(0, len(block), height):
            part = block[first : first + height]
            times = array._clock.times(range(rows.start + first, rows.start + first + len(part)))
            if array.dtype.names:
                cells: Any = zip(
                    *(_cells(column) for _, column in _fields(part[:, 0])), strict=True
                )
            else:
                cells = _cells(part)
            yield from ([time, *row] for time, row in zip(_times(times), cells, strict=True))


def _spike_rows(job: Job, spikes: Spikes) -> Iterator[Any]:
    yield ["time (s)", "id"]
    labels = np.array(_cells(spikes.ids), object)
    for events in job.blocks(spikes):
        yield from zip(_times(spikes._times_of(events)), labels[events["column"]], strict=True)


def _ragged_rows(job: Job, ragged: Ragged) -> Iterator[Any]:
    yield ["time (s)", "value"]
    for row, vector in enumerate(ragged):
        (time,) = _times(ragged._clock.times(range(row, row + 1)))
        yield from ([time, value] for value in _cells(vector))


def write(job: Job) -> None:
    recording = job.recording
    names = [name for name in recording if recording._entry(name).spec.kind != "fixed"]
    if not names:
        raise ValueError(f"{recording._path} holds nothing that has times")
    for name in names:
        if job.output.suffix.lower() == ".csv":
            path = job.beside(name if len(names) > 1 else "")
        elif ".." in name.split("/"):
            raise ValueError(f"{name} cannot be the name of a file")
        else:
            path = job.output / f"{name}.csv"
        item = recording[name]
        rows: Any = {Array: _array_rows, Spikes: _spike_rows, Ragged: _ragged_rows}[type(item)]
        with job.draft(path).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows(job, item))
