"""What every export shares: its LPUs, its progress, and its warnings."""

import functools
import importlib
import math
import re
import warnings
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpulog.errors import unknown
from gpulog.export.outputs import Outputs
from gpulog.format.trials import TRIALS, by_label
from gpulog.progress import Progress
from gpulog.reading.lpus import Lpu, find_lpus
from gpulog.reading.reader import FileReader
from gpulog.reading.recording import Recording, reader_of
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView, View

FORMATS = ("nwb", "sonata", "neurodriver", "neurokernel", "returnn", "csv")


def flat_ids(array: ArrayView) -> np.ndarray:
    """A label for each value of a row: the id, then the index along any further axes."""
    if array.ndim <= 2:
        return array.ids if array.ndim == 2 else np.zeros(1, np.int64)
    inner = ["".join(f"[{i}]" for i in index) for index in np.ndindex(array.shape[2:])]
    return np.array([f"{label}{index}" for label in array.ids for index in inner])


def require_free(taken: Container[str], name: str, item: Any) -> None:
    if name in taken:
        raise ValueError(f"{item.name} would be exported as {name}, and that name is taken")


def new_group(file: Any, name: str, item: Any) -> Any:
    require_free(file, name, item)
    return file.create_group(name)


def require_real(array: ArrayView, format_name: str) -> None:
    if array.dtype.kind == "c":
        raise ValueError(f"{array.name} is complex, which {format_name} cannot hold")


def listed(labels: np.ndarray) -> str:
    more = f" and {len(labels) - 20} more" if len(labels) > 20 else ""
    return ", ".join(map(str, labels[:20])) + more


@dataclass
class ExportJob:
    """One export in progress, as a format's `write` gets it."""

    reader: FileReader
    progress: Progress
    window: float | None
    outputs: Outputs
    member: int | None = None  # of the batches, which no format has an axis for
    needs_times: bool = True
    takes_timestamps: bool = False  # so that rows need not be evenly spaced
    used: set[str] = field(default_factory=set)  # the names that have been exported
    used_coords: set[tuple[str, str]] = field(default_factory=set)  # each with its array's name
    notes: list[str] = field(default_factory=list)  # warnings, given once all is written

    def can_place(self, name: str) -> bool:
        """False for what another tool added to a gpulog file, and for rows that do not fit."""
        clock = self.reader.stored(name).spec.clock
        if clock and not clock.is_even:
            return self.takes_timestamps
        return clock is not None or self.reader.snapshot.dt is None or not self.needs_times

    @functools.cached_property
    def lpus(self) -> list[Lpu]:
        lpus = [lpu.of_member(self.member or 0) for lpu in find_lpus(self.reader).values()]
        for lpu in lpus:
            lpu.traces = {k: v for k, v in lpu.traces.items() if self.can_place(v.name)}
        if not (lpus := [lpu for lpu in lpus if lpu.traces or lpu.spikes]):
            raise ValueError(f"{self.reader.path} holds nothing that has times")
        return lpus

    def trial_columns(self) -> dict[str, list[Any]]:
        """Each label's value in each trial for the chosen member, or None where it has none."""
        self.used.add(TRIALS)
        return by_label([trial.labels_of(self.member) for trial in self.reader.trials()])

    def coord(self, item: View, key: str) -> np.ndarray:
        self.used_coords.add((item.name, key))
        return item.coord(key)

    def coords(self, item: View) -> dict[str, np.ndarray]:
        return {key: self.coord(item, key) for key in item.spec.coords or ()}

    def for_lpu(self, lpu: Lpu, *parts: str, suffix: str | None = None) -> Path:
        """For a format that has no place for several LPUs."""
        return self.outputs.beside(lpu.name if len(self.lpus) > 1 else "", *parts, suffix=suffix)

    def advance(self, amount: float) -> None:
        """Called between writes, which is where an export can stop."""
        self.outputs.check()
        self.progress.advance(amount)

    def blocks(self, item: Any) -> Iterator[np.ndarray]:
        self.used.add(item.name)
        for block in item.blocks():
            yield block
            self.advance(block.nbytes)

    def placed(self, item: Any) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of rows or of events, each with its place."""
        first = 0
        for block in self.blocks(item):
            yield slice(first, first + len(block)), block
            first += len(block)

    def placed_with_fields(
        self, spikes: SpikeView, group: Any
    ) -> Iterator[tuple[slice, np.ndarray]]:
        """As `placed`, and writes each field of the events to fields/NAME in the group."""
        if spikes.spec.field_types:
            group.create_group("fields", track_order=True)
        datasets = {
            name: group.create_dataset(f"fields/{name}", len(spikes), dtype)
            for name, dtype in spikes.spec.field_types.items()
        }
        for rows, events in self.placed(spikes):
            for name, dataset in datasets.items():
                dataset[rows] = events[name]
            yield rows, events

    def note_counted(self, spikes: SpikeView) -> None:
        """For a format that holds spikes as counts."""
        lost = ["exact times"] * spikes.spec.exact
        if lost := lost + [f"field {name}" for name in spikes.spec.field_types]:
            self.notes.append(f"{spikes.name} becomes counts, without its {' and '.join(lost)}")

    def as_matrix(self, name: str, block: np.ndarray, dtype: np.dtype) -> np.ndarray:
        try:
            with np.errstate(over="raise"):
                return block.reshape(len(block), -1).astype(dtype, copy=False)
        except FloatingPointError:
            raise ValueError(
                f"{name} has values too large for the {dtype} of this format; "
                "nwb, neurodriver and csv keep them"
            ) from None

    def copy_matrix(self, array: ArrayView, group: Any, name: str, dtype: Any = None) -> Any:
        shape = (len(array), math.prod(array.shape[1:]))
        dataset = group.create_dataset(name, shape, dtype or array.dtype)
        for rows, block in self.placed(array):
            dataset[rows] = self.as_matrix(array.name, block, dataset.dtype)
        return dataset


def _left_out(job: ExportJob) -> list[str]:
    """All but a population's parameters, which every run has and no format takes."""
    parameter = re.compile(r"(.*/)?(binding_rate|model_source|parameters/[^/]*)")
    return [
        name
        for name in job.reader.listed()
        if name not in job.used
        and (job.reader.stored(name).spec.has_steps or not parameter.fullmatch(name))
    ]


def _coords_left_out(job: ExportJob) -> Iterator[str]:
    for name, stored in job.reader.listed().items():
        lost = [key for key in stored.spec.coords or () if (name, key) not in job.used_coords]
        if lost and name in job.used:
            yield f"the coords of {name} ({', '.join(lost)})"


def _check_member(reader: FileReader, member: int | None, format_name: str) -> None:
    batches = {name: a.spec.batch for name, a in reader.listed().items() if a.spec.batch}
    if member is not None and not batches:
        raise ValueError(f"--batch chooses from a batch, but {reader.path.name} has none")
    for name, size in batches.items() if member is None else ():
        raise ValueError(
            f"{name} has a batch of {size}, and the {format_name} export has no batch axis: "
            f"choose a member with --batch, from 0 to {size - 1}"
        )


def export(
    recording: Recording,
    name: str,
    output: Path,
    window: float | None = None,
    member: int | None = None,
    show: bool = False,
) -> list[Path]:
    """Writes the recording in the format `name`, and returns the files that it made."""
    if name not in FORMATS:
        raise ValueError(unknown("format", name, FORMATS))
    if window is not None and name != "returnn":
        raise ValueError("--window goes with --format returnn")
    if name != "csv" and output.is_dir():
        raise ValueError(f"{output} is a folder; the output must be a file")
    reader = reader_of(recording)
    _check_member(reader, member, name)
    arrays = reader.listed().values()
    timed = (array for array in arrays if array.spec.has_steps)
    total = sum(a.source.shape[0] * a.spec.row_bytes // (a.spec.batch or 1) for a in timed)
    with Progress("Exporting", total, show) as progress, Outputs(output) as outputs:
        job = ExportJob(
            reader, progress, window, outputs, member, needs_times=name != "neurokernel"
        )
        job.takes_timestamps = name in ("nwb", "csv")
        importlib.import_module(f"gpulog.export.{name}").write(job)
        outputs.publish()
    left_out = [*_left_out(job), *_coords_left_out(job)]
    if reader.trials() and TRIALS not in job.used:
        left_out.append("the trials")
    if left_out:
        job.notes.append(f"the {name} export has no place for {', '.join(left_out)}")
    for note in dict.fromkeys(job.notes):
        warnings.warn(note, stacklevel=2)
    return list(outputs.drafts)
