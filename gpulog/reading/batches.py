"""Windows of several arrays that cover the same times."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpulog.errors import whole_number
from gpulog.format.clock import Clock
from gpulog.reading.arrays import Array
from gpulog.reading.spikes import Spikes

if TYPE_CHECKING:
    from gpulog.reading.recording import Recording


def _whole(value: float) -> int | None:
    return round(value) if abs(value - round(value)) < 1e-6 + 1e-14 * abs(value) else None


class Aligned:
    """The times that the sparsest array shares with the others. Spikes are counted up to each."""

    def __init__(self, recording: "Recording", names: Sequence[str]) -> None:
        self.items: dict[str, Any] = {name: recording[name] for name in names}
        if not self.items:
            raise ValueError("no array was named")
        clocks = {}
        for name, item in self.items.items():
            if not isinstance(item, Array | Spikes) or not item._entry.spec.has_steps:
                raise ValueError(f"{name} has no row of one shape for each step")
            clocks[name] = item._entry.spec.clock or Clock(recording.dt or 1.0)
        traces = [name for name, item in self.items.items() if isinstance(item, Array)]
        leader = max(traces or names, key=lambda name: clocks[name].dt * clocks[name].every)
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
                before, last = item._span
                before -= every - 1 if item._entry.silent_before and not before else 0
            firsts.append(math.ceil((before + every - at) / every))
            ends.append((last - at) // every + 1)
            self._grids[name] = clock, at, every
        self._first = max(firsts)
        self.rows = max(0, min(ends) - self._first)
        self.start_time = origin + self._first * self.period

    def read(self, name: str, first: int, count: int) -> np.ndarray:
        item, (clock, at, every) = self.items[name], self._grids[name]
        step = at + (self._first + first) * every
        if isinstance(item, Spikes):
            return item._counts(step, count, every)
        row, stride = (step - clock.step_of(0)) // clock.every, every // clock.every
        return item[row : row + count * stride : stride]


def batches(
    recording: "Recording", names: Sequence[str], length: int, size: int, shuffle: bool, seed: int
) -> Iterator[dict[str, np.ndarray]]:
    length, size = whole_number("length", length, 1), whole_number("batch_size", size, 1)
    aligned = Aligned(recording, [names] if isinstance(names, str) else names)
    starts = np.arange(aligned.rows // length) * length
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
