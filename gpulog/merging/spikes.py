"""Joins spikes, in time or side by side."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulog.format.kinds import SpikeSpec, event_dtype
from gpulog.merging.joins import Hint, JoinedArray, arrange_columns, have_same_ids, timeline
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView


def _events(steps: np.ndarray, columns: np.ndarray, spec: SpikeSpec) -> np.ndarray:
    events = np.empty(len(steps), spec.dtype)
    events["step"], events["column"] = steps, columns
    return events


def _in_turn(spec: SpikeSpec, files: list[FileReader], shifts: list[int]) -> Iterator[np.ndarray]:
    for file, shift in zip(files, shifts, strict=True):
        for block in SpikeView(file, spec.name).blocks():
            yield _events(block["step"] + shift, block["column"], spec)


def _interleaved(
    spec: SpikeSpec, views: list[SpikeView], places: list[np.ndarray], count: int
) -> Iterator[np.ndarray]:
    steps = views[0].steps
    stride = max(1, (1 << 19) * steps // max(1, count))
    for first in range(0, steps, stride):
        found = [np.empty(0, spec.dtype)]
        for view, columns in zip(views, places, strict=True):
            for block in view.between(first, first + stride, None).blocks():
                found.append(_events(block["step"], columns[block["column"]], spec))
        events = np.concatenate(found)
        order = (events["step"] - first) * spec.columns + events["column"]
        yield events[np.argsort(order, kind="stable")]


def join_spikes(spec: SpikeSpec, files: list[FileReader], hint: Hint) -> JoinedArray:
    name = spec.name
    views = [SpikeView(file, name) for file in files]
    count = sum(map(len, views))
    if have_same_ids(name, files) and hint.dtype is None:
        runs, ids = timeline(name, files), views[0].ids
        spec = replace(spec, clock=runs.clock, dtype=event_dtype(len(ids)))
        blocks = functools.partial(_in_turn, spec, runs.files, runs.shifts)
        return JoinedArray(spec, count, runs.steps, ids, blocks, runs.files, len(files) > 1)
    ids, places = arrange_columns(name, files, hint)
    spec = replace(spec.for_neurons(len(ids)), dtype=event_dtype(len(ids)))
    blocks = functools.partial(_interleaved, spec, views, places, count)
    return JoinedArray(spec, count, views[0].steps, ids, blocks, files)
