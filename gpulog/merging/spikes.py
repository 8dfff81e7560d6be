"""Joins spikes, in time or side by side."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulog.format.kinds import SpikeSpec, event_dtype
from gpulog.merging.joins import Hint, JoinedArray, arrange_columns, have_same_ids, timeline
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView


def _events(block: np.ndarray, spec: SpikeSpec) -> np.ndarray:
    """A copy with the fields of the joined array."""
    return block[list(spec.dtype.names or ())].astype(spec.dtype)


def _in_turn(spec: SpikeSpec, files: list[FileReader], shifts: list[int]) -> Iterator[np.ndarray]:
    for file, shift in zip(files, shifts, strict=True):
        for block in SpikeView(file, spec.name).blocks():
            (events := _events(block, spec))["step"] += shift
            yield events


def _interleaved(
    spec: SpikeSpec, views: list[SpikeView], places: list[np.ndarray], count: int
) -> Iterator[np.ndarray]:
    steps = views[0].steps
    stride = max(1, (1 << 19) * steps // max(1, count))
    for first in range(0, steps, stride):
        found = [np.empty(0, spec.dtype)]
        for view, columns in zip(views, places, strict=True):
            for block in view.between(first, first + stride).blocks():
                found.append(events := _events(block, spec))
                events["column"] = columns[block["column"]]
        events = np.concatenate(found)
        rows = events["step"] - first
        rows = rows * spec.batch + events["member"] if spec.batch else rows
        yield events[np.argsort(rows * spec.columns + events["column"], kind="stable")]


def join_spikes(spec: SpikeSpec, files: list[FileReader], hint: Hint) -> JoinedArray:
    name = spec.name
    views = [SpikeView(file, name) for file in files]
    count = sum(map(len, views))
    if have_same_ids(name, files) and hint.dtype is None:
        runs, ids = timeline(name, files), views[0].ids
        spec = replace(spec, clock=runs.clock, dtype=event_dtype(len(ids), spec.batch))
        blocks = functools.partial(_in_turn, spec, runs.files, runs.shifts)
        return JoinedArray(
            spec, count, runs.steps, ids, blocks, runs.files, len(files) > 1, shifts=runs.shifts
        )
    ids, places = arrange_columns(name, files, hint)
    spec = replace(spec.for_neurons(len(ids)), dtype=event_dtype(len(ids), spec.batch))
    blocks = functools.partial(_interleaved, spec, views, places, count)
    return JoinedArray(spec, count, views[0].steps, ids, blocks, files)
