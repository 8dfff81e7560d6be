"""Joins what has no place in time of its own: groups and fixed arrays."""

import itertools
from dataclasses import replace

import numpy as np

from gpulog.format.kinds import FixedSpec, GroupSpec
from gpulog.merging.joins import Hint, JoinedArray, all_ids, have_same_ids, misfit
from gpulog.reading.reader import FileReader


def end_to_end(name: str, files: list[FileReader], ids: np.ndarray | None = None) -> JoinedArray:
    arrays = [file.stored(name) for file in files]
    rows, steps = sum(a.source.shape[0] for a in arrays), sum(a.steps for a in arrays)
    blocks = itertools.chain(*(file.bands(name) for file in files))
    return JoinedArray(arrays[0].spec, rows, steps, ids, lambda: blocks, files)


def join_groups(spec: GroupSpec, files: list[FileReader], _: Hint) -> JoinedArray:
    # The digest stood for one file's share.
    return replace(end_to_end(spec.name, files[:1]), spec=replace(spec, digest=None))


def join_fixed(spec: FixedSpec, files: list[FileReader], _: Hint) -> JoinedArray:
    name = spec.name
    arrays = [file.stored(name) for file in files]
    per_neuron = all(isinstance(a.spec, FixedSpec) and a.spec.per_neuron for a in arrays)
    if per_neuron and not have_same_ids(name, files):
        return end_to_end(name, files, all_ids(name, files, [array.ids() for array in arrays]))
    first = arrays[0].source
    for file, array in zip(files[1:], arrays[1:], strict=True):
        height, other = first.chunk[0], array.source
        if other.shape != first.shape or any(
            first.rows(row, row + height).tobytes() != other.rows(row, row + height).tobytes()
            for row in range(0, first.shape[0], height)
        ):
            raise misfit(name, [files[0], file], "the fixed values differ")
    return end_to_end(name, files[:1], arrays[0].ids() if per_neuron else None)
