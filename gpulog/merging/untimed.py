"""Joins what has no place in time of its own: groups, fixed arrays, tables and ragged arrays."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulog.format.clock import FOREVER
from gpulog.format.kinds import FixedSpec, GroupSpec
from gpulog.merging.joins import Hint, JoinedArray, all_ids, have_same_ids, misfit
from gpulog.reading.reader import FileReader
from gpulog.reading.views import ArrayView


def _end_to_end(name: str, files: list[FileReader], ids: np.ndarray | None = None) -> JoinedArray:
    arrays = [file.stored(name) for file in files]
    rows, steps = sum(a.source.shape[0] for a in arrays), sum(a.steps for a in arrays)
    blocks = itertools.chain(*(file.bands(name) for file in files))
    shifts = list(itertools.accumulate((a.steps for a in arrays[:-1]), initial=0))
    return JoinedArray(arrays[0].spec, rows, steps, ids, lambda: blocks, files, shifts=shifts)


def join_groups(spec: GroupSpec, files: list[FileReader], _: Hint) -> JoinedArray:
    # The digest stood for one file's share.
    return replace(_end_to_end(spec.name, files[:1]), spec=replace(spec, digest=None))


def join_fixed(spec: FixedSpec, files: list[FileReader], _: Hint) -> JoinedArray:
    name = spec.name
    arrays = [file.stored(name) for file in files]
    per_neuron = all(isinstance(a.spec, FixedSpec) and a.spec.per_neuron for a in arrays)
    if per_neuron and not have_same_ids(name, files):
        return _end_to_end(name, files, all_ids(name, files, [array.ids() for array in arrays]))
    first = arrays[0].source
    for file, array in zip(files[1:], arrays[1:], strict=True):
        height, other = first.chunk[0], array.source
        if other.shape != first.shape or any(
            first.rows(row, row + height).tobytes() != other.rows(row, row + height).tobytes()
            for row in range(0, first.shape[0], height)
        ):
            raise misfit(name, [files[0], file], "the fixed values differ")
    return _end_to_end(name, files[:1], arrays[0].ids() if per_neuron else None)


def join_records(name: str, files: list[FileReader], runs: list[FileReader]) -> list[JoinedArray]:
    """Tables and ragged arrays have no t0, so they follow `runs`, the order of the traces."""
    if len(files) > 1:
        if not (holders := set(files)) <= set(runs):
            raise misfit(name, files, "both have it, and no trace shows them to be consecutive")
        files = [file for file in runs if file in holders]
    whole = _end_to_end(name, files)
    if not whole.spec.is_group:
        return [whole]
    values, offsets = whole.spec.holders

    def shifted_offsets() -> Iterator[np.ndarray]:
        yield np.zeros(1, np.int64)
        before = 0
        for file in files:
            own = ArrayView(file, offsets, slice(1, FOREVER))
            yield from (block + before for block in own.blocks())
            before += len(ArrayView(file, values))

    count = whole.steps + 1
    ends = replace(_end_to_end(offsets, files), rows=count, steps=count, blocks=shifted_offsets)
    return [whole, _end_to_end(values, files), ends]
