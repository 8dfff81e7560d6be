"""The time that a logger has reached, which follows from the steps of all its arrays."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpulog.format.clock import Clock

_ROUNDING = 1e-6  # of a step
# An array's steps are `base` and the count of its channel, if it has one in this opening.
_ENTRY = np.dtype([("dt", "f8"), ("t0", "f8"), ("lag", "f8"), ("channel", "i8"), ("base", "i8")])
_NO_CHANNEL = -1


class Reach(NamedTuple):
    time: float
    elapsed: float  # since the first step began, whatever each array's t0

    @property
    def origin(self) -> float:
        return self.time - self.elapsed

    def steps_of(self, clock: Clock, steps: int) -> int:
        """Those that an array with `steps` has, once it is less than a step behind."""
        if self.elapsed - clock.elapsed(steps) < clock.dt / 2:
            return steps
        return max(steps, clock.steps_until_elapsed(self.elapsed, self.time))

    def is_reached_by(self, clock: Clock, steps: int) -> bool:
        behind = min(self.time - clock.time_of(steps), self.elapsed - clock.elapsed(steps))
        return (
            steps > 0 and not clock.ahead and behind < _ROUNDING * clock.dt + 1e-14 * self.elapsed
        )


class TimeAxis:
    """It looks at all arrays at once with NumPy, since each new one of thousands asks it."""

    def __init__(self, channel_steps: Callable[[], bytes]) -> None:
        self._channel_steps = channel_steps
        self._entries = np.zeros(16, _ENTRY)
        self._places: dict[str, int] = {}
        self._dts: set[float] = set()

    def follow(self, name: str, clock: Clock, channel: int = _NO_CHANNEL, base: int = 0) -> None:
        place = self._places.get(name, len(self._places))
        if place == len(self._entries):
            self._entries = np.concatenate([self._entries, np.zeros_like(self._entries)])
        counted = (_NO_CHANNEL, 0) if clock.ahead else (channel, base)
        self._entries[place] = clock.dt, clock.t0, clock.elapsed(0), *counted
        self._places[name] = place
        self._dts.add(clock.dt)

    def freeze(self) -> None:
        """Before the channels go."""
        counts = self._channel_steps()
        self._channel_steps = lambda: counts

    def _steps(self) -> tuple[np.ndarray, np.ndarray]:
        entries = self._entries[: len(self._places)]
        counts = np.frombuffer(self._channel_steps() + bytes(8), np.int64)  # the last is for none
        return entries, counts[entries["channel"]] + entries["base"]

    def reach(self) -> Reach | None:
        """None before the first step."""
        return self._reach(*self._steps())

    def _reach(self, entries: np.ndarray, steps: np.ndarray) -> Reach | None:
        if not (has_steps := steps > 0).any():
            return None
        dts, lags, steps = entries["dt"][has_steps], entries["lag"][has_steps], steps[has_steps]
        if len(self._dts) > 1:
            steps = steps - _straddles_finer_end(dts, lags + steps * dts)
        lengths = steps * dts
        return Reach(
            float((entries["t0"][has_steps] + lengths).max()), float((lags + lengths).max())
        )

    @property
    def time(self) -> float:
        return reach.time if (reach := self.reach()) else 0.0

    def placed(self, clock: Clock, has_t0: bool) -> Clock:
        """A new array's clock, with its place among the others."""
        entries, steps = self._steps()
        if not (reach := self._reach(entries, steps)):
            return replace(clock, origin=clock.t0)
        # A driver may make each array just before its first row, when others have had theirs.
        is_late = bool(steps.max() > 1)
        if has_t0 and abs(clock.t0 - reach.time) < _ROUNDING * clock.dt:
            return replace(clock, origin=reach.origin)
        return replace(clock, origin=reach.origin if has_t0 and is_late else clock.t0, late=is_late)


def _straddles_finer_end(dts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For each array, whether one with shorter steps ends inside its last step."""
    straddles, sizes = np.zeros(len(dts), bool), np.unique(dts)
    slack = _ROUNDING * sizes[0] + 1e-14 * abs(ends).max()
    for dt in sizes[1:]:
        finer, own = np.sort(ends[dts < dt * (1 - 1e-9)]), ends[is_own := dts == dt]
        straddles[is_own] = finer.searchsorted(own - slack) > finer.searchsorted(own - dt + slack)
    return straddles
