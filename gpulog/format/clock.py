"""Which steps an array keeps, and when they were."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulog.errors import finite_number

FOREVER = 1 << 62  # a step that no run reaches


def _slack(time: Any, t0: float, dt: float) -> Any:
    """How far, in steps, float arithmetic may have moved a time off the grid."""
    return 1e-6 + 1e-15 * np.maximum(abs(time), abs(t0)) / dt


def grid_step(what: str, time: float, dt: float, t0: float = 0.0) -> int:
    """The step at `time`, which must lie on the grid."""
    exact = (finite_number(what, time) - t0) / dt
    if abs(exact - round(exact)) > _slack(time, t0, dt):
        before = t0 + math.floor(exact) * dt
        raise ValueError(
            f"{what} = {time:.12g} s is not on the grid of dt = {dt:g} s; "
            f"the nearest times are {before:.12g} and {before + dt:.12g}"
        )
    return round(exact)


@dataclass(frozen=True)
class Clock:
    """Step n, counted from 1, is at t0 + n dt. Kept: multiples of `every` in (start, stop]."""

    dt: float
    t0: float = 0.0
    every: int = 1
    start: int = 0
    stop: int | None = None

    def rows_after(self, steps: int) -> int:
        """How many rows are kept of the first `steps` steps."""
        last = steps if self.stop is None else min(steps, self.stop)
        return max(0, last // self.every - self.start // self.every)

    def step_of(self, row: int) -> int:
        return (self.start // self.every + row + 1) * self.every

    def reconcile(self, steps: int, rows: int) -> int:
        """The step count nearest to `steps` at which exactly `rows` rows have been kept."""
        held = self.rows_after(steps)
        if held == rows:
            return steps
        return self.step_of(rows - 1) if held < rows else self.step_of(rows) - 1

    def steps_until(self, time: float) -> int:
        """The last step at or before `time`."""
        exact = (time - self.t0) / self.dt
        if math.isinf(exact):
            return 0 if exact < 0 else FOREVER
        return max(0, math.floor(exact + _slack(time, self.t0, self.dt)))

    def rounding_of(self, times: Any) -> Any:
        """How far a narrow dtype may have moved each time, up to half a step.

        A time that was converted from another unit has been rounded twice, in both units.
        """
        times = abs(np.asarray(times))
        if times.dtype.kind != "f" or times.itemsize >= 8:
            return 0.0
        before = float(np.finfo(times.dtype).eps) * times.astype(float)
        return np.minimum(self.dt, before + np.spacing(times)) / 2

    def steps_ending(self, times: np.ndarray) -> np.ndarray:
        """The first step at or after each time, to the precision of its dtype."""
        exact = times.astype(np.float64)
        slack = _slack(exact, self.t0, self.dt) + self.rounding_of(times) / self.dt
        return np.ceil((exact - self.t0) / self.dt - slack).clip(0, FOREVER).astype(np.int64)

    def time_of(self, steps: int) -> float:
        return self.t0 + steps * self.dt

    def around(self, first: int, last: int) -> tuple[float, float]:
        """Limits for the steps first < n <= last, half a step away from any of them.

        So it does not matter which end of an interval another tool takes for closed.
        """
        return self.time_of(first) + self.dt / 2, self.time_of(last) + self.dt / 2

    def times(self, rows: range) -> np.ndarray:
        steps = np.arange(rows.start, rows.stop, rows.step) * self.every + self.step_of(0)
        return self.t0 + steps * self.dt
