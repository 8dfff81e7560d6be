"""Blocks of rows on the device, and the thread that ships them to the ring."""

import contextlib
import ctypes
import errno
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from gpulog.cuda import driver
from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.context import Context, Memory
from gpulog.cuda.driver import CudaError, call
from gpulog.errors import WriteError
from gpulog.logger.arena import Arena, aligned
from gpulog.logger.courier import Courier
from gpulog.logger.ring import Ring

if TYPE_CHECKING:
    from gpulog.logger.lanes import Lane


@dataclass
class Block:
    lane: "Lane"
    pointer: int
    capacity: int
    serial: int
    rows: int = 0
    # For the id of each stream that wrote here, an event after its last write.
    events: dict[int, int] = field(default_factory=dict)


class Staging:
    def __init__(self, ring: Ring, context: Context, interval: float) -> None:
        self.context, self.budget = context, ring.budget
        self._ring, self._interval = ring, interval
        self._memory = Memory(context, aligned(ring.budget))
        self._arena = Arena(aligned(ring.budget))
        with context:
            self.courier = Courier(ring.memory)
        self._changed = threading.Condition()
        self._open: dict[Lane, Block] = {}
        self._sealed: deque[Block] = deque()
        self._spare_events: list[int] = []
        self._serial = self._sealed_count = self._shipped_count = 0
        self._closing = False
        self._due = time.monotonic() + interval
        self._thread = threading.Thread(target=self._run, name="gpulog-ship", daemon=True)
        self._thread.start()

    def add(self, lane: "Lane", rows: DeviceArray, stream: int) -> None:
        """Snapshots rows in the order of `stream`. Waits only when the staging is full."""
        if self.context.is_current():
            return self._add(lane, rows, stream)
        with self.context:
            if not self.context.holds(rows.pointer):
                raise ValueError(
                    f"{lane.name}: the row is in another CUDA context than the logger's earlier "
                    "rows; use one logger for each context"
                )
            return self._add(lane, rows, stream)

    def _add(self, lane: "Lane", rows: DeviceArray, stream: int) -> None:
        driver.refuse_capture(stream, lane.name)
        # Unlike a handle, an id is never used again, and tells the per-thread streams apart.
        writer = driver.unique_id("cuStreamGetId", stream)
        done, total = 0, len(rows)
        with self._changed:
            while done < total:
                block = self._open.get(lane) or self._new_block(lane)
                count = min(total - done, block.capacity - block.rows)
                lane.pack(rows if count == total else rows[done : done + count], block, stream)
                if writer not in block.events:
                    spare = self._spare_events
                    block.events[writer] = spare.pop() if spare else driver.new_event()
                call("cuEventRecord", block.events[writer], stream)
                block.rows += count
                lane.kept += count
                done += count
                if block.rows == block.capacity:
                    self._seal(lane)

    def _new_block(self, lane: "Lane") -> Block:
        capacity = lane.next_capacity()
        while (offset := self._arena.take(lane.block_bytes(capacity))) is None:
            if not self._sealed:
                self._seal(*self._open)
            self._changed.wait(0.05)
            self._ring.raise_failure()
        self._serial += 1
        block = self._open[lane] = Block(
            lane, self._memory.pointer + offset, capacity, self._serial
        )
        return block

    def _seal(self, *lanes: "Lane") -> None:
        for lane in lanes:
            self._sealed.append(self._open.pop(lane))
            self._sealed_count += 1
        self._changed.notify_all()

    def drain(self) -> None:
        """Returns when every row added so far is in the ring."""
        with self._changed:
            self._seal(*self._open)
            target = self._sealed_count
            while self._shipped_count < target and not self._ring.failure:
                self._changed.wait(0.05)
        self._ring.raise_failure()

    def _next_block(self) -> Block | None:
        with self._changed:
            while True:
                if self._closing or time.monotonic() >= self._due:
                    self._seal(*self._open)
                    self._due = time.monotonic() + self._interval
                if self._sealed or self._closing:
                    return self._sealed[0] if self._sealed else None
                self._changed.wait(min(60, self._due - time.monotonic()))

    def _run(self) -> None:
        try:
            with self.context:
                # Or this thread's waits would invalidate a graph that another one is capturing.
                mode = ctypes.c_int(driver.CAPTURE_MODE_RELAXED)
                call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
                while block := self._next_block():
                    self._ship(block)
        except Exception as error:
            self._ring.fail(WriteError(errno.EIO, f"rows could not leave the GPU: {error}"))

    def _ship(self, block: Block) -> None:
        events = list(block.events.values())
        self.courier.follow(events)
        if block.rows:
            block.lane.ship(block)
        with self._changed:
            self._sealed.popleft()
            self._spare_events += events
            size = block.lane.block_bytes(block.capacity)
            self._arena.give(block.pointer - self._memory.pointer, size)
            self._shipped_count += 1
            self._changed.notify_all()

    def close(self) -> None:
        """Ships what is left, and frees everything."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        with contextlib.suppress(CudaError), self.context:
            stranded = [*self._sealed, *self._open.values()]
            with contextlib.suppress(CudaError):
                if stranded:
                    call("cuCtxSynchronize")  # a caller's stream may still write to them
            self.courier.close()
            events = [event for block in stranded for event in block.events.values()]
            for event in self._spare_events + events:
                call("cuEventDestroy_v2", event)
        self._memory.free()
