"""Keeps arrays alive until the GPU has read them.

A caching allocator gives a dropped array's memory to the next one at once, and waits for no other
stream than the one that the array was made on.
"""

from collections import deque
from typing import Any, NamedTuple

from gpulog import native
from gpulog.cuda import driver
from gpulog.cuda.context import Context
from gpulog.cuda.driver import call


class Event(NamedTuple):
    """Its handle is used again when nothing refers to it any more."""

    handle: int
    lease: native.Lease


class InFlight:
    """Queued work, oldest first. Use it in the callers' threads, where PyCUDA can free an array."""

    def __init__(self, context: Context, most_cost: float) -> None:
        self._context, self._most_cost, self._cost = context, most_cost, 0.0
        self._work: deque[tuple[Event, float, Any]] = deque()
        self._handles: list[int] = []
        self._lender = native.Lender(1 << 62)  # of places in `_handles`, the lowest first

    def new_event(self) -> Event:
        lease = self._lender.lend(1)
        assert lease is not None
        while lease.start >= len(self._handles):
            self._handles.append(driver.new_event())
        return Event(self._handles[lease.start], lease)

    def add(self, end: Event, cost: float, source: Any) -> None:
        self._work.append((end, cost, source))
        self._cost += cost

    def drop_finished(self) -> None:
        """Waits for the oldest work while all together costs too much."""
        if not self._work:
            self._cost = 0  # Ctrl-C may have made the sum drift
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
