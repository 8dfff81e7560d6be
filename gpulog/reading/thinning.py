"""Shrinks traces and spikes to what a picture can show, block by block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from gpulog.progress import Progress
from gpulog.reading.spikes import SpikeView

NOT_FINITE: dict[str, Callable[..., np.ndarray]] = {
    "nan": np.isnan,
    "+inf": np.isposinf,
    "-inf": np.isneginf,
}


def magnitudes(values: np.ndarray) -> np.ndarray:
    """Complex values count by their magnitude, and others as they are."""
    if values.dtype.kind != "c":
        return values
    return np.abs(values.astype(np.result_type(values.dtype, np.complex128)))


def bin_edges(count: int, most: int) -> np.ndarray:
    """Cuts `count` items into `most` bins or fewer, whose sizes differ by one at most."""
    bins = min(count, most)
    places, (whole, rest) = np.arange(bins + 1), divmod(count, bins or 1)
    return places * whole + places * rest // (bins or 1)  # a long gap would overflow the product


def edges_along(stretches: np.ndarray, most: int) -> np.ndarray:
    """Cuts the steps from the first stretch to the last into even bins, and again at the gaps.

    Of more than `most` gaps, only those that are as long as a bin get one of their own.
    """
    first, last = int(stretches[0, 0]), int(stretches[-1, 1])
    gaps = stretches.ravel()[1:-1].reshape(-1, 2)
    if len(gaps) > most:
        gaps = gaps[gaps[:, 1] - gaps[:, 0] >= (last - first) / most]
    even, cuts = first + bin_edges(last - first, most), np.r_[first, gaps.ravel(), last]
    after = cuts.searchsorted(even).clip(1)
    room = np.minimum(even - cuts[after - 1], cuts[after] - even)
    return np.union1d(even[room >= (last - first) / most / 2], cuts)  # a sliver's rate is noise


@dataclass
class Envelope:
    """A trace in bins of rows by bins of columns. A bin with no finite value has NaN."""

    rows: np.ndarray  # the bins' edges
    columns: np.ndarray
    low: np.ndarray
    high: np.ndarray
    sample: np.ndarray  # the mean of one of the bin's rows
    not_finite: dict[str, np.ndarray]  # how many values of each kind in NOT_FINITE

    def add(self, place: int, values: np.ndarray) -> None:
        """Takes in rows that all lie in one bin of rows."""
        starts = self.columns[:-1]
        low, high = values.min(axis=0), values.max(axis=0)
        if not (np.isfinite(low).all() and np.isfinite(high).all()):
            for kind, test in NOT_FINITE.items():
                self.not_finite[kind][place] += np.add.reduceat(test(values).sum(axis=0), starts)
            values = np.where(np.isfinite(values), values, np.nan)
            low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        self.low[place] = np.fmin(self.low[place], np.fmin.reduceat(low, starts))
        self.high[place] = np.fmax(self.high[place], np.fmax.reduceat(high, starts))
        self.sample[place] = finite_means(values[0], starts)


def finite_means(values: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Of the runs along the last axis that begin at `starts`; NaN for a run with none."""
    finite = np.isfinite(values)
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.add.reduceat(np.where(finite, values, 0), starts, axis=-1, dtype=np.float64)
        return sums / np.add.reduceat(finite, starts, axis=-1, dtype=np.int64)


def envelope(
    blocks: Iterable[np.ndarray], rows: np.ndarray, columns: np.ndarray, progress: Progress
) -> Envelope:
    shape = len(rows) - 1, len(columns) - 1
    low, high, sample = np.full((3, *shape), np.nan)
    counts = {kind: np.zeros(shape, np.int64) for kind in NOT_FINITE}
    found, first = Envelope(rows, columns, low, high, sample, counts), 0
    for block in blocks:
        values, end = magnitudes(block).reshape(len(block), -1), first + len(block)
        for place in range(np.searchsorted(rows, first, "right") - 1, np.searchsorted(rows, end)):
            found.add(place, values[max(0, rows[place] - first) : rows[place + 1] - first])
        progress.advance(len(block) / rows[-1])
        first = end
    return found


def spike_histogram(
    spikes: SpikeView, steps: np.ndarray, columns: np.ndarray, progress: Progress
) -> np.ndarray:
    """Counts by time and column, between these edges."""
    counts, reached = np.zeros((len(steps) - 1, len(columns) - 1), np.int64), steps[0]
    for events in spikes.blocks():
        row = np.searchsorted(steps, events["step"]) - 1
        column = np.searchsorted(columns, events["column"], "right") - 1
        found = np.bincount(row * counts.shape[1] + column, minlength=counts.size)
        counts += found.reshape(counts.shape)
        progress.advance((events["step"][-1] - reached) / (steps[-1] - steps[0]))
        reached = events["step"][-1]
    return counts
