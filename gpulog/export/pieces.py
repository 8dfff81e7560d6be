"""Cuts an array at its gaps, for a format that cannot say them."""

import itertools
from typing import TypeVar, cast

import numpy as np

from gpulog.export.job import ExportJob
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView

Item = TypeVar("Item", bound=ArrayView | SpikeView)


def _even_parts(array: ArrayView) -> list[ArrayView]:
    """A gap that costs no row, or has none on one side, needs no cut."""
    timeline, rows = array.timeline, len(array)
    cuts = np.unique([timeline.rows_after(first) for first, _ in timeline.gaps.tolist()])
    cuts = cuts[(cuts > 0) & (cuts < rows)]
    cuts = cuts[timeline.step_of(cuts) - timeline.step_of(cuts - 1) > array.clock.every]
    edges = itertools.pairwise([0, *cuts.tolist(), rows])
    return [array.part(range(*ends), None) for ends in edges]


def pieces(item: Item) -> list[Item]:
    """One or more, each of evenly spaced rows or of steps that were all searched for spikes."""
    if not item.spec.clock or not len(item.timeline.gaps):
        return [item]
    if isinstance(item, ArrayView):
        return cast(list[Item], _even_parts(item))
    return [cast(Item, item.between(*ends)) for ends in item.stretches.tolist() or [(0, 0)]]


def split(job: ExportJob, item: Item) -> dict[str, Item]:
    """The pieces, by a number for their names that sorts as text. It is empty for a single one."""
    found = pieces(item)
    if len(found) == 1:
        return {"": found[0]}
    job.notes.append(
        f"{item.name} has gaps, which this format cannot say, so it is split into {len(found)} "
        "numbered pieces"
    )
    digits = len(str(len(found) - 1))
    return {f"{number:0{digits}}": piece for number, piece in enumerate(found)}


def first_time(item: ArrayView | SpikeView) -> float:
    """Of a piece's first row, or of the first step in which it may have a spike."""
    if isinstance(item, ArrayView):
        return float(item.timeline.time_of_row(item.rows.start))
    return float(item.clock.stamp_of(item.span[0] + 1))
