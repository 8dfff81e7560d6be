"""Which steps an array keeps, and when they were."""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from gpulog.errors import finite_number

FOREVER = 1 << 62  # a step that no run reaches
STAMPS = ("end", "start")
OVER = ("mean", "sum", "min", "max")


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
    """Step n, counted from 1, covers the time from t0 + (n - 1) dt to t0 + n dt.

    It keeps every `every`-th of the steps start < n <= stop. Its rows are counted as if there were
    no gaps: see timeline.py for those of a stored array. With `over`, a row stands for the `every`
    steps up to a multiple of `every`, which are its window, and the kept step only labels it.
    """

    is_even: ClassVar[bool] = True  # only another program's rows can have uneven steps

    dt: float
    t0: float = 0.0
    every: int = 1
    start: int = 0
    stop: int | None = None
    stamp: str = "end"  # of a step, which labels its row
    ahead: bool = False  # it never moves the logger's time
    # When the recording's first step began, by this clock. Formats 1 and 2 do not say.
    origin: float | None = field(default=None, compare=False)
    # It was made after that step, and its maker did not say how it stands to the others.
    late: bool = field(default=False, compare=False)
    over: str | None = None

    @property
    def shortest_step(self) -> float:
        return self.dt

    @property
    def usual_step(self) -> float:
        return self.dt

    @property
    def period(self) -> int:
        """`every`, as a number that fits 64 bits."""
        return min(self.every, FOREVER)

    @property
    def stride(self) -> int:
        """From one step whose row is read to the next."""
        return 1 if self.over else self.period

    def window_start(self, steps: Any) -> Any:
        """These steps, less those of a window that they leave unfinished."""
        return steps - steps % self.period if self.over else steps

    def window_end(self, steps: Any) -> Any:
        """These steps, with the rest of a window that they leave unfinished."""
        return steps + -steps % self.period if self.over else steps

    @property
    def whole_windows(self) -> tuple[int, int]:
        """The steps first < n <= last of those that neither `start` nor `stop` cuts."""
        first, last = min(self.start, FOREVER), min(self.clipped(FOREVER), FOREVER)
        return self.window_end(first), self.window_start(last)

    def is_inside_window(self, steps: int) -> bool:
        """Whether these steps leave one of those unfinished."""
        first, last = self.whole_windows
        return first < steps < last and self.window_start(steps) < steps

    @property
    def lead(self) -> int:
        """By how many steps a kept one comes before a multiple of `every`."""
        return self.period - 1 if self.stamp == "start" else 0

    def multiples(self, steps: Any) -> Any:
        return (steps + self.lead) // self.period

    def rows_after(self, steps: int) -> int:
        """How many rows are kept of the first `steps` steps."""
        return self.multiples(self.clipped(steps)) - self.multiples(self.start)

    def clipped(self, steps: int) -> int:
        """The nearest count of steps from `start` to `stop`."""
        return max(self.start, steps if self.stop is None else min(steps, self.stop))

    def step_of(self, rows: Any) -> Any:
        every = self.period
        return (self.multiples(self.start) + rows) * every + (every - self.lead)

    @property
    def first_step(self) -> int:
        """That labels a row, unless a skip comes first."""
        return self.multiples(self.window_end(self.start)) * self.period + self.period - self.lead

    def time_of(self, steps: Any) -> Any:
        """That the array has reached after these steps."""
        return self.t0 + steps * self.dt

    def stamp_of(self, steps: Any) -> Any:
        """The time that labels each step's row, or its events."""
        return self.time_of(steps - 1 if self.stamp == "start" else steps)

    def elapsed(self, steps: int) -> float:
        """Since the recording's first step began. Arrays are compared by this."""
        unsaid = 0.0 if self.late else self.t0
        return self.t0 - (unsaid if self.origin is None else self.origin) + steps * self.dt

    def steps_until_elapsed(self, elapsed: float, time: float) -> int:
        """Those that end by this moment, of which the array goes by the earlier reading."""
        return self.steps_until(min(time, elapsed + self.t0 - self.elapsed(0)))

    def _in_steps(self, time: float, rounded: Any, nudge: int) -> int:
        exact = (time - self.t0) / self.dt
        if math.isinf(exact):
            return 0 if exact < 0 else FOREVER
        return min(max(0, rounded(exact + nudge * _slack(time, self.t0, self.dt))), FOREVER)

    def steps_until(self, time: float) -> int:
        """The whole steps that end by `time`."""
        return self._in_steps(time, math.floor, 1)

    def steps_before(self, limit: float) -> int:
        """Those that a `start` at this time leaves out, and a `stop` keeps."""
        is_start = self.stamp == "start"
        return self._in_steps(limit, math.ceil, -1) if is_start else self.steps_until(limit)

    def has_passed(self, time: float, steps: int) -> bool:
        """Whether `time` lies before the end of these steps."""
        return bool((time - self.t0) / self.dt + _slack(time, self.t0, self.dt) < steps)

    def rounding_of(self, times: Any) -> Any:
        """How far a narrow dtype may have moved each time, up to half a step.

        A time that was converted from another unit has been rounded twice, in both units.
        """
        times = abs(np.asarray(times))
        if times.dtype.kind != "f" or times.itemsize >= 8:
            return 0.0
        before = float(np.finfo(times.dtype).eps) * times.astype(float)
        return np.minimum(self.usual_step, before + np.spacing(times)) / 2

    def steps_holding(self, times: np.ndarray) -> np.ndarray:
        """The step in which each time falls, to the precision of its dtype.

        One between two steps belongs to the step that it labels.
        """
        exact = times.astype(np.float64)
        slack = _slack(exact, self.t0, self.dt) + self.rounding_of(times) / self.dt
        steps = (exact - self.t0) / self.dt
        steps = np.floor(steps + slack) + 1 if self.stamp == "start" else np.ceil(steps - slack)
        return steps.clip(0, FOREVER).astype(np.int64)

    def edges_around(self, times: Any) -> tuple[Any, Any]:
        """The steps after which the last edge before each exact time comes, and the next edge.

        They are the same for a time that only the rounding of float64 sets apart from an edge.
        """
        with np.errstate(over="ignore"):
            steps = np.clip((times - self.t0) / self.dt, -1, FOREVER)
            slack = np.minimum(2e-15 * np.maximum(abs(times), abs(self.t0)) / self.dt, 0.25)
        return np.floor(steps + slack).astype(np.int64), np.ceil(steps - slack).astype(np.int64)

    def steps_holding_exactly(self, times: np.ndarray) -> np.ndarray:
        """As `steps_holding`, for float64 times of which every digit counts."""
        before, after = self.edges_around(times)
        return before + 1 if self.stamp == "start" else after

    def around(self, first: Any, last: Any) -> tuple[Any, Any]:
        """Limits for the labels of the steps first < n <= last, half a step away from any.

        So it does not matter which end of an interval another tool takes for closed.
        """
        return self.stamp_of(first) + self.dt / 2, self.stamp_of(last) + self.dt / 2
