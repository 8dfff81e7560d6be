"""The rows of a stimulus file, and which of them each step takes."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

_SLACK = 1e-3  # of a step: a time printed with few digits still counts


@dataclass
class Table:
    """Each row holds from its time to the next row's; the last for as long as the one before."""

    name: str
    values: Any  # (rows, columns) or (rows,), read on demand
    columns: list[int] | None = None  # those that are neither times nor row numbers
    labels: list[str] | None = None
    has_ids: bool = False  # the format says that its labels are neurons' ids
    starts: np.ndarray | None = None  # the time of each row, in steps, unless these are regular
    first_start: float = 0.0
    period: float = 1.0

    @property
    def width(self) -> int:
        return len(self.columns) if self.columns is not None else math.prod(self.values.shape[1:])

    @property
    def steps(self) -> int:
        if self.starts is not None:
            end = 2 * self.starts[-1] - self.starts[-2]
        else:
            end = self.first_start + len(self.values) * self.period
        return max(0, math.floor(end + _SLACK))

    def warn(self, text: str) -> None:
        warnings.warn(f"{self.name}: {text}", stacklevel=1)

    def rows(self, which: Any) -> np.ndarray:
        block = np.asarray(self.values[which], np.float64)
        block = block.reshape(len(block), -1)
        return block if self.columns is None else block[:, self.columns]

    def read(self, first: int, end: int) -> np.ndarray:
        """Each step takes the row that holds at its start."""
        steps = np.arange(first, end) + _SLACK
        if self.starts is not None:
            found = np.searchsorted(self.starts, steps, "right") - 1
        elif (self.first_start, self.period) != (0, 1):
            found = np.floor((steps - self.first_start) / self.period).astype(np.int64)
        else:
            return self.rows(slice(first, end))
        return self.rows(found.clip(0, len(self.values) - 1))

    def set_times(self, times: np.ndarray, unit: float, dt: float) -> None:
        """`unit` is in seconds."""
        if len(times) < 2:
            raise ValueError("with a time column it needs two rows or more")
        for row in np.flatnonzero(times[1:] <= times[:-1])[:1]:
            raise ValueError(
                f"its times must increase, but {times[row + 1]:.9g} follows {times[row]:.9g}"
            )
        with np.errstate(over="ignore", invalid="ignore"):
            starts = times * (unit / dt)
            nearest = np.rint(starts)
            # Times that were kept in float32 miss their steps by a rounding that grows with them.
            is_near = np.abs(starts - nearest) <= np.clip(np.abs(starts) * 2**-22, _SLACK, 0.45)
            was_float32 = np.allclose(times.astype(np.float32), times, rtol=5e-9, atol=0)
        self.starts = np.where(is_near, nearest, starts) if is_near.all() or was_float32 else starts

    def warn_of_resampling(self, dt: float, may_be_export: bool) -> None:
        """Tells of rows that no step takes, and of steps that come before the first row."""
        first = self.first_start if self.starts is None else self.starts[0]
        if may_be_export and first > _SLACK:
            self.warn(
                f"its times start at {first * dt:.9g} s, so its first row also holds before that. "
                "An export stamps each row with the end of its step, and so plays one step late: "
                "to replay a run, pass the recording itself"
            )
        if self.starts is not None:
            first_steps = np.ceil(self.starts - _SLACK).clip(0)
            skipped: float = int(np.count_nonzero(first_steps[1:] == first_steps[:-1]))
        else:
            skipped = len(self.values) - self.steps if self.period < 1 else -first // self.period
        if skipped > 0:
            self.warn(
                f"no step takes {skipped:.0f} of its {len(self.values)} rows, which lie before "
                f"0 s or between the steps of dt = {dt:g} s"
            )
