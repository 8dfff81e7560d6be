"""Joins tables and ragged arrays, one run after another."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulog.format.clock import FOREVER, Clock
from gpulog.merging.joins import JoinedArray
from gpulog.merging.runs import consecutive, first_recorded, last_recorded
from gpulog.merging.untimed import end_to_end
from gpulog.reading.reader import FileReader
from gpulog.reading.views import ArrayView, RaggedView, View


def _placed(views: list[View]) -> dict[FileReader, Clock]:
    """One that has no t0 counts from 0 in every run, and so goes on where the one before ends."""
    clocks = {views[0].reader: views[0].clock}
    for before, view in itertools.pairwise(views):
        clock, earlier = view.clock, clocks[before.reader]
        end = earlier.time_of(last_recorded(before))
        if not clock.t0 and clock.steps_until(end) > first_recorded(view):
            clock = replace(clock, t0=earlier.time_of(before.steps))
        clocks[view.reader] = clock
    return clocks


def _offsets(name: str, files: list[FileReader]) -> Iterator[np.ndarray]:
    values, offsets = files[0].stored(name).spec.holders
    yield np.zeros(1, np.int64)
    before = 0
    for file in files:
        own = ArrayView(file, offsets, slice(1, FOREVER))
        yield from (block + before for block in own.blocks())
        before += len(ArrayView(file, values))


def join_records(name: str, files: list[FileReader], order: list[FileReader]) -> list[JoinedArray]:
    """`order` is that of the files whose traces are consecutive."""
    holders = set(files)
    views = [View(file, name) for file in order if file in holders]
    runs = consecutive(name, files, _placed(views) if len(views) == len(files) else None)
    files = runs.files
    whole = runs.timed(replace(end_to_end(name, files), steps=runs.steps))
    if not whole.spec.is_group:
        return [whole]
    values, offsets = (end_to_end(part, files) for part in whole.spec.holders)
    offsets.rows = 1 + sum(len(RaggedView(file, name)) for file in files)
    offsets.steps, offsets.blocks = 1 + whole.steps, lambda: _offsets(name, files)
    return [whole, values, offsets]
