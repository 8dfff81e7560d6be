"""The rows of a stimulus file, and which of them each step takes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpulog.experiment.inputs.headings import Heading

SLACK = 1e-3  # of a step: a time printed with few digits still counts


@dataclass
class Table:
    """Each row holds from its time to the next row's; the last for as long as the one before."""

    name: str
    values: Any  # (rows, columns) or (rows,), read on demand
    columns: list[int] | None = None  # those that are neither times nor row numbers
    labels: list[Heading] = field(default_factory=list)
    has_ids: bool = False  # the format says that its labels are neurons' ids
    about: Heading = field(default=Heading(""))  # the name and the unit of the whole array
    starts: np.ndarray | None = None  # the time of each row, in steps, unless these are regular
    period: float = 1.0
    scale: float = 1.0  # which brings the values to the model's unit
    lines: np.ndarray | None = None  # of each row of a text file
    at_labels: str = ""  # "line 2: " for a text file, to start a message

    @property
    def width(self) -> int:
        return len(self.columns) if self.columns is not None else math.prod(self.values.shape[1:])

    @property
    def steps(self) -> int:
        end = len(self.values) * self.period
        if self.starts is not None:
            end = 2 * self.starts[-1] - self.starts[self.starts.searchsorted(self.starts[-1]) - 1]
        return math.floor(end + SLACK)

    def where(self, row: Any) -> str:
        return f"row {row + 1}" if self.lines is None else f"line {self.lines[row]:.0f}"

    def rows(self, which: Any) -> np.ndarray:
        block = np.asarray(self.values[which], np.float64)
        block = block.reshape(len(block), -1)
        block = block if self.scale == 1 else block * self.scale
        return block if self.columns is None else block[:, self.columns]

    def blocks(self, count: int, copies: int = 1) -> Iterator[slice]:
        """Cuts so many rows into pieces that fit in memory."""
        height = max(1, (1 << 20) // (copies * self.width))
        return (slice(first, min(count, first + height)) for first in range(0, count, height))

    def rows_at(self, steps: np.ndarray) -> np.ndarray:
        """The number of the row that holds at the start of each of these steps, from 0."""
        if self.starts is not None:
            found = self.starts.searchsorted(steps + SLACK, "right") - 1
        else:
            found = np.floor((steps + SLACK) / self.period).astype(np.int64)
        return found.clip(0, len(self.values) - 1)

    def read(self, first: int, end: int) -> np.ndarray:
        if self.starts is None and self.period == 1:
            return self.rows(slice(first, end))
        return self.rows(self.rows_at(np.arange(first, end)))

    def set_times(self, times: np.ndarray, unit: float, dt: float) -> None:
        """`unit` is in seconds."""
        with np.errstate(over="ignore", invalid="ignore"):
            starts = times * (unit / dt)
            nearest = np.rint(starts)
            # Times that were kept in float32 miss their steps by a rounding that grows with them.
            is_near = np.abs(starts - nearest) <= np.clip(np.abs(starts) * 2**-22, SLACK, 0.45)
            was_float32 = np.allclose(times.astype(np.float32), times, rtol=5e-9, atol=0)
        self.starts = np.where(is_near, nearest, starts) if is_near.all() or was_float32 else starts

    def undo_export_stamps(self) -> None:
        """An export stamps each step with its end, so that its times are dt, 2 dt and so on."""
        ends = np.arange(1, len(self.values) + 1)
        if self.starts is not None and np.array_equal(self.starts, ends):
            self.starts = None
