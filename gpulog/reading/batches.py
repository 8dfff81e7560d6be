"""Windows of several arrays that cover the same times."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gpulog.errors import whole_number
from gpulog.format.clock import Clock
from gpulog.reading.kinds import view_of
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView


def _whole(value: float) -> int | None:
    return round(value) if abs(value - round(value)) < 1e-6 + 1e-14 * abs(value) else None


class SharedTimes:
    """The times that the sparsest array shares with the others. Spikes are counted up to each."""

    def __init__(self, reader: FileReader, items: dict[str, Any]) -> None:
        self.items, self._reader = items, reader
        if not self.items:
            raise ValueError("no array was named")
        clocks = {}
        for name, item in self.items.items():
            if not isinstance(item, ArrayView | SpikeView) or not item.spec.has_steps:
                raise ValueError(f"{name} has no row of one shape for each step")
            clocks[name] = item.spec.clock or Clock(reader.snapshot.dt or 1.0)
        traces = [name for name, item in self.items.items() if isinstance(item, ArrayView)]
        leader = max(traces or items, key=lambda name: clocks[name].dt * clocks[name].every)
        self.period = clocks[leader].dt * clocks[leader].every
        origin = clocks[leader].time_of(clocks[leader].step_of(0))
        # Sample i of the leader is step `at + i * every` of each.
        self._grids: dict[str, tuple[Clock, int, int]] = {}
        firsts, ends = [], []
        for name, clock in clocks.items():
            item = self.items[name]
            at, every = _whole((origin - clock.t0) / clock.dt), _whole(self.period / clock.dt)
            is_trace = name in traces
            if at is None or not every or (is_trace and (every % clock.every or at % clock.every)):
                raise ValueError(f"{name} and {leader} are not sampled at the same times")
            if is_trace:
                before, last = clock.step_of(0) - every, clock.step_of(len(item) - 1)
            else:
                before, last = item.span
                before -= every - 1 if item.stored.silent_before and not before else 0
            firsts.append(math.ceil((before + every - at) / every))
            ends.append((last - at) // every + 1)
            self._grids[name] = clock, at, every
        self._first = max(firsts)
        self.rows = max(0, min(ends) - self._first)
        self.start_time = origin + self._first * self.period

    def windows(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Their first rows and their lengths. One is cut short where a trial starts or ends."""
        cuts = {0, self.rows}
        for trial in self._reader.trials():
            for name, (_, at, every) in self._grids.items():
                for step in trial.steps.get(self.items[name].name, ()):
                    cuts.add(min(max(0, (step - at) // every + 1 - self._first), self.rows))
        stretches = [np.arange(*ends, length) for ends in itertools.pairwise(sorted(cuts))]
        edges = np.concatenate([*stretches, [self.rows]])
        return edges[:-1], np.diff(edges)

    def read(self, name: str, first: int, count: int) -> np.ndarray:
        item, (clock, at, every) = self.items[name], self._grids[name]
        step = at + (self._first + first) * every
        if isinstance(item, SpikeView):
            return item.counts(step, count, every)
        row, stride = (step - clock.step_of(0)) // clock.every, every // clock.every
        return item[row : row + count * stride : stride]


def batches(
    reader: FileReader, names: Sequence[str], length: int, size: int, shuffle: bool, seed: int
) -> Iterator[dict[str, np.ndarray]]:
    length, size = whole_number("length", length, 1), whole_number("batch_size", size, 1)
    names = [names] if isinstance(names, str) else names
    aligned = SharedTimes(reader, {name: view_of(reader, name) for name in names})
    starts, lengths = aligned.windows(length)
    starts = starts[lengths == length]
    if not len(starts) and aligned.rows >= length:
        raise ValueError(
            f"no window of {length} rows fits in a trial or between two: the longest such "
            f"stretch has {lengths.max()} rows"
        )
    if shuffle:
        np.random.default_rng(seed).shuffle(starts)
    return (
        {
            name: np.stack(
                [aligned.read(name, int(s), length) for s in starts[first : first + size]]
            )
            for name in aligned.items
        }
        for first in range(0, len(starts), size)
    )
