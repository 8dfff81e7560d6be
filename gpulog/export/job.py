"""What every export shares: its LPUs, its progress, and outputs that appear only when whole."""

import contextlib
import importlib
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from gpulog.errors import unknown
from gpulog.progress import Progress
from gpulog.reading.arrays import Array
from gpulog.reading.groups import Lpu, find_lpus
from gpulog.reading.recording import Recording

FORMATS = ("nwb", "sonata", "neurodriver", "neurokernel", "returnn", "csv")


def flat_name(*parts: str) -> str:
    return "_".join(part.replace("/", "_") for part in parts if part)


def flat_ids(array: Array) -> np.ndarray:
    """A label for each value of a row: the id, then the index along any further axes."""
    if array.ndim <= 2:
        return array.ids if array.ndim == 2 else np.zeros(1, np.int64)
    inner = ["".join(f"[{i}]" for i in index) for index in np.ndindex(array.shape[2:])]
    return np.array([f"{label}{index}" for label in array.ids for index in inner])


def require_free(taken: Container[str], name: str, item: Any) -> None:
    if name in taken:
        raise ValueError(f"{item._name} would be exported as {name}, and that name is taken")


def new_group(file: Any, name: str, item: Any) -> Any:
    require_free(file, name, item)
    return file.create_group(name)


def require_real(array: Array, format_name: str) -> None:
    if array.dtype.kind == "c":
        raise ValueError(f"{array._name} is complex, which {format_name} cannot hold")


@dataclass
class Job:
    recording: Recording
    output: Path
    progress: Progress
    window: float | None
    drafts: dict[Path, Path] = field(default_factory=dict)

    @property
    def lpus(self) -> list[Lpu]:
        return list(find_lpus(self.recording).values())

    def beside(self, *parts: str, suffix: str | None = None) -> Path:
        """The output's name, with these parts added to its stem."""
        name = flat_name(self.output.stem, *parts)
        return self.output.with_name(name + (self.output.suffix if suffix is None else suffix))

    def for_lpu(self, lpu: Lpu, *parts: str, suffix: str | None = None) -> Path:
        """For a format that has no place for several LPUs."""
        return self.beside(lpu.name if len(self.lpus) > 1 else "", *parts, suffix=suffix)

    def draft(self, path: Path) -> Path:
        """Where to write what will become `path`."""
        if path in self.drafts:
            raise ValueError(f"two arrays would both be exported to {path}")
        if path.exists():
            raise ValueError(f"{path} exists, and an export replaces nothing")
        path.parent.mkdir(parents=True, exist_ok=True)
        self.drafts[path] = path.with_name(f".draft-{path.name}")
        return self.drafts[path]

    def discard_drafts(self) -> None:
        for draft in self.drafts.values():
            draft.unlink(missing_ok=True)

    def blocks(self, item: Any) -> Iterator[np.ndarray]:
        return self.progress.track(item._blocks(), lambda block: block.nbytes)

    def matrices(self, array: Array) -> Iterator[tuple[slice, np.ndarray]]:
        """Blocks of flattened rows, each with its place."""
        first = 0
        for block in self.blocks(array):
            yield slice(first, first + len(block)), block.reshape(len(block), -1)
            first += len(block)

    def copy_matrix(self, array: Array, group: Any, name: str, dtype: Any = None) -> Any:
        shape = (len(array), math.prod(array.shape[1:]))
        dataset = group.create_dataset(name, shape, dtype or array.dtype)
        for rows, block in self.matrices(array):
            dataset[rows] = block.astype(dataset.dtype, copy=False)
        return dataset


def export(
    recording: Recording, name: str, output: Path, window: float | None = None, show: bool = False
) -> list[Path]:
    if name not in FORMATS:
        raise ValueError(unknown("format", name, FORMATS))
    if window is not None and name != "returnn":
        raise ValueError("--window goes with --format returnn")
    if name != "csv" and output.is_dir():
        raise ValueError(f"{output} is a folder; the output must be a file")
    entries = map(recording._entry, recording)
    total = sum(e.source.shape[0] * e.spec.row_bytes for e in entries if e.spec.kind != "fixed")
    with Progress("Exporting", total, show) as progress, contextlib.ExitStack() as cleanup:
        job = Job(recording, output, progress, window)
        cleanup.callback(job.discard_drafts)
        importlib.import_module(f"gpulog.export.{name}").write(job)
        for path, draft in job.drafts.items():
            draft.replace(path)
    return list(job.drafts)
