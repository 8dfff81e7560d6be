"""Shrinks traces and spikes to what a picture can show, block by block."""

import math

import numpy as np

from gpulog.progress import Progress
from gpulog.reading.arrays import Array
from gpulog.reading.spikes import Spikes


def _bin_starts(count: int, most: int) -> np.ndarray:
    bins = min(count, most)
    return np.arange(bins) * count // bins


def extremes(
    array: Array, time_bins: int, column_bins: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each bin's minimum and maximum, and the first and last time of each row of bins."""
    rows, width = len(array), math.prod(array.shape[1:])
    row_starts, column_starts = _bin_starts(rows, time_bins), _bin_starts(width, column_bins)
    low, high = np.full((2, len(row_starts), len(column_starts)), np.nan)
    first = 0
    for block in array._blocks():
        values = (np.abs(block) if block.dtype.kind == "c" else block).reshape(len(block), -1)
        bins = np.searchsorted(row_starts, np.arange(first, first + len(block)), "right") - 1
        touched, cuts = np.unique(bins, return_index=True)
        for result, pick in ((low, np.fmin), (high, np.fmax)):
            found = np.stack([pick.reduce(part) for part in np.split(values, cuts[1:])])
            result[touched] = pick(result[touched], pick.reduceat(found, column_starts, axis=1))
        first += len(block)
        progress.advance(len(block) / rows)
    clock, offset = array._clock, array._rows.start
    ends = np.append(row_starts[1:], rows) - 1
    times = [
        clock.t0 + (clock.step_of(offset) + r * clock.every) * clock.dt for r in (row_starts, ends)
    ]
    return low, high, times[0], times[1]


def spike_histogram(
    spikes: Spikes, time_bins: int, column_bins: int, progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Counts by time and column, the bins' edges in time, and the neurons in each column bin."""
    first, last = spikes._span
    step_starts = _bin_starts(last - first, time_bins)
    column_starts = _bin_starts(spikes._width, column_bins)
    counts = np.zeros((len(step_starts), len(column_starts)), np.int64)
    reached = first
    for events in spikes._blocks():
        row = np.searchsorted(step_starts, events["step"] - first - 1, "right") - 1
        column = np.searchsorted(column_starts, events["column"], "right") - 1
        found = np.bincount(row * counts.shape[1] + column, minlength=counts.size)
        counts += found.reshape(counts.shape)
        progress.advance((events["step"][-1] - reached) / (last - first))
        reached = events["step"][-1]
    edges = spikes._clock.t0 + (first + np.append(step_starts, last - first)) * spikes._clock.dt
    return counts, edges, np.diff(column_starts, append=spikes._width)
