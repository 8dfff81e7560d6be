"""Blocks of rows on the device, and the thread that ships them to the ring."""

import contextlib
import errno
import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from gpulog.cuda import driver
from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.context import Context, Memory
from gpulog.cuda.driver import CudaError, call
from gpulog.cuda.in_flight import Event, InFlight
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
    events: dict[int, Event] = field(default_factory=dict)


class Snapshot(NamedTuple):
    rows: DeviceArray
    writer: int
    end: Event


def _allocate(context: Context, budget: int) -> Memory:
    try:
        return Memory(context, aligned(budget))
    except CudaError as error:
        if error.code != driver.ERROR_OUT_OF_MEMORY:
            raise
        raise CudaError(
            f"cuda:{context.device} has no room for the logger's buffer_bytes={budget}: "
            "free some of its memory, or give the Logger a smaller buffer_bytes",
            error.code,
        ) from None


class Staging:
    def __init__(self, ring: Ring, context: Context, interval: float) -> None:
        self.context, self.budget = context, ring.budget
        self._ring, self._interval = ring, interval
        self._memory = _allocate(context, ring.budget)
        self._arena = Arena(aligned(ring.budget))
        with context:
            self.courier = Courier(ring.memory)
        self._changed = threading.Condition()
        self._open: dict[Lane, Block] = {}
        self._sealed: deque[Block] = deque()
        # An array that is updated in place stays in `_latest`, where it costs no driver call.
        self._latest: dict[Lane, Snapshot] = {}
        self._earlier = InFlight(context, ring.budget)
        self._serial = self._sealed_count = self._shipped_count = self._appender = 0
        self._closing = False
        self._due = time.monotonic() + interval
        self._thread = threading.Thread(target=self._run, name="gpulog-ship", daemon=True)
        self._thread.start()

    def add(self, lane: "Lane", rows: DeviceArray, stream: int) -> None:
        """Snapshots rows in the order of `stream`. Waits only when the staging is full."""
        latest = self._latest.get(lane)
        if not (latest and latest.rows.owner is rows.owner and latest.rows.pointer == rows.pointer):
            self.require_own(lane.name, rows)
            latest = None
        if self.context.is_current() and not rows.is_jax:
            return self._add(lane, rows, stream, latest)
        with self.context:
            driver.refuse_capture(stream, lane.name)
            with rows.borrowed(stream):
                self._add(lane, rows, stream, latest)

    def require_own(self, name: str, rows: DeviceArray) -> None:
        self.context.require_own(rows.pointer, f"{name}: the row", "the logger's first device row")

    def _add(self, lane: "Lane", rows: DeviceArray, stream: int, same: Snapshot | None) -> None:
        """`same` is the lane's latest snapshot, if that was of the same array."""
        driver.refuse_capture(stream, lane.name)
        # Unlike a handle, an id is never used again, and tells the per-thread streams apart.
        writer = driver.unique_id("cuStreamGetId", stream)
        is_new, done, total = same is None or same.writer != writer, 0, len(rows)
        with self._changed:
            if is_new:
                self._appender = threading.get_ident()
                self._retire(lane, successor=rows)
                self._earlier.drop_finished()
            while done < total:
                block = self._open.get(lane) or self._new_block(lane)
                count = min(total - done, block.capacity - block.rows)
                lane.pack(rows if count == total else rows[done : done + count], block, stream)
                if is_new or writer not in block.events:
                    block.events[writer] = self._earlier.new_event()
                call("cuEventRecord", block.events[writer].handle, stream)
                self._latest[lane] = Snapshot(rows, writer, block.events[writer])
                block.rows += count
                lane.kept += count
                done += count
                if block.rows == block.capacity:
                    self._seal(lane)

    def _retire(self, *lanes: "Lane", successor: DeviceArray | None = None) -> None:
        """The lanes' latest arrays may go as soon as their snapshots are taken."""
        for lane in lanes:
            if latest := self._latest.pop(lane, None):
                storage, size = latest.rows.storage()
                stays_anyway = successor is not None and successor.storage()[0] == storage
                self._earlier.add(latest.end, 0 if stays_anyway else size, latest.rows)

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
            if self._appender == threading.get_ident():  # PyCUDA frees in no other thread
                self._retire(*self._latest)
                self._earlier.drop_finished()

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
                while block := self._next_block():
                    self._ship(block)
        except Exception as error:
            self._ring.fail(WriteError(errno.EIO, f"rows could not leave the GPU: {error}"))

    def _ship(self, block: Block) -> None:
        self.courier.follow(event.handle for event in block.events.values())
        if block.rows:
            block.lane.ship(block)
        with self._changed:
            self._sealed.popleft()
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
            self._retire(*self._latest)
            self.courier.close()
            self._earlier.close()  # after a failure, a caller's stream may still write to a block
        self._memory.free()
