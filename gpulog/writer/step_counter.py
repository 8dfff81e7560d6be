"""The steps that a channel's counts stand for, although its driver goes on counting."""

from collections import deque

from gpulog.format.catalog import Node
from gpulog.format.clock import Clock
from gpulog.format.kinds import SpikeSpec


class StepCounter:
    """Rows are counted here as if the gaps had them, which is how a `Clock` counts."""

    def __init__(self, node: Node) -> None:
        self._clock = node.spec.clock or Clock(1.0)
        self._has_events = isinstance(node.spec, SpikeSpec)
        self._missed_rows = self._clock.rows_after(node.steps) - node.rows
        self._least_steps = node.steps
        self._skips: deque[tuple[int, int]] = deque()  # whose earlier rows have yet to come
        self._passed: list[tuple[int, int]] = []

    def add_skip(self, first: int, last: int) -> None:
        self._skips.append((first, last))

    def _rows_passed(self, rows: int, kept_steps: int) -> int:
        if self._has_events:
            return max(kept_steps, self._clock.rows_after(self._least_steps))
        return rows + self._missed_rows

    def whole_steps(self, rows: int, steps: int, kept_steps: int) -> int:
        clock, skips = self._clock, self._skips
        while skips and self._rows_passed(rows, kept_steps) >= clock.rows_after(skips[0][0]):
            first, last = skips.popleft()
            self._missed_rows += clock.rows_after(last) - clock.rows_after(first)
            self._least_steps = last
            if clock.clipped(first) < clock.clipped(last):
                self._passed.append((clock.clipped(first), clock.clipped(last)))
        steps, passed = max(steps, self._least_steps), self._rows_passed(rows, kept_steps)
        if (due := clock.rows_after(steps)) == passed:
            return steps
        return clock.step_of(passed - 1) if due < passed else clock.step_of(passed) - 1

    def take_gaps(self) -> list[tuple[int, int]]:
        """The new ones among the whole steps."""
        gaps, self._passed = self._passed, []
        return gaps
