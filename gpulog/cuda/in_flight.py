"""Keeps arrays alive until the GPU has read them.

A caching allocator gives a dropped array's memory to the next one at once, and waits for no other
stream than the one that the array was made on.
"""

from collections import deque
from typing import Any

from gpulog.cuda import driver
from gpulog.cuda.context import Context
from gpulog.cuda.driver import call


class Event:
    """Its handle is used again when nothing refers to it any more."""

    __slots__ = ("_spare", "handle")

    def __init__(self, handle: int, spare: list[int]) -> None:
        self.handle, self._spare = handle, spare

    def __del__(self) -> None:
        self._spare.append(self.handle)


class InFlight:
    """Queued work, oldest first. Use it in the callers' threads, where PyCUDA can free an array."""

    def __init__(self, context: Context, most_cost: float) -> None:
        self._context, self._most_cost, self._cost = context, most_cost, 0.0
        self._work: deque[tuple[Event, float, Any]] = deque()
        self._handles: list[int] = []
        self._spare: list[int] = []

    def new_event(self) -> Event:
        if not self._spare:
            self._handles.append(driver.new_event())
            self._spare.append(self._handles[-1])
        return Event(self._spare.pop(), self._spare)

    def add(self, end: Event, cost: float, source: Any) -> None:
        self._work.append((end, cost, source))
        self._cost += cost

    def drop_finished(self) -> None:
        """Waits for the oldest work while all together costs too much."""
        if not self._work:
            return
        with self._context:
            while self._work:
                end = self._work[0][0].handle
                if self._cost > self._most_cost:
                    call("cuEventSynchronize", end)
                elif not driver.has_happened(end):
                    break
                self._cost -= self._work.popleft()[1]

    def close(self) -> None:
        """Call it in the context."""
        try:
            for end, _, _ in self._work:
                call("cuEventSynchronize", end.handle)
        finally:
            self._work.clear()
            while self._handles:
                call("cuEventDestroy_v2", self._handles.pop())
