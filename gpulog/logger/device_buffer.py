"""Blocks of rows on the device, and the thread that ships them to the shared memory.

Ctrl-C may come between any two lines of `add` and `drain`. So each change that counts is one
assignment, a block's memory goes back by itself, and only locks that are written in C are used.
"""

import _thread
import contextlib
import errno
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from gpulog import native
from gpulog.cuda import driver
from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.context import Context, Memory
from gpulog.cuda.driver import CudaError, call
from gpulog.cuda.in_flight import Event, InFlight
from gpulog.errors import WriteError
from gpulog.logger.connection import Connection
from gpulog.logger.downloader import Downloader
from gpulog.logger.host_buffer import HostBuffer

_ALIGNMENT = 16


def aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


@dataclass(eq=False)
class Block:
    packer: "Packing"
    memory: native.Lease | None
    pointer: int
    first_row: int  # among those that its array keeps
    capacity: int
    serial: int
    rows: int = 0
    is_sealed: bool = False
    # For the id of each stream that wrote here, an event after its last write.
    events: dict[int, Event] = field(default_factory=dict)


class Packing(Protocol):
    """How one array's rows get into blocks, and out of them."""

    name: str
    block: Block | None  # its latest

    def raise_failure(self) -> None: ...
    def block_bytes(self, rows: int) -> int: ...
    def capacity_from(self, first_row: int) -> int: ...
    def pack(self, rows: DeviceArray, block: Block, stream: int) -> None: ...
    def ship(self, block: Block) -> None: ...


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


class DeviceBuffer:
    def __init__(
        self, connection: Connection, host: HostBuffer, context: Context, interval: float
    ) -> None:
        self.context, self.budget, self.connection = context, host.budget, connection
        self.unreported: list[WriteError] = []  # failures of single arrays
        self._memory, self._lender = (
            _allocate(context, host.budget),
            native.Lender(aligned(host.budget)),
        )
        assert host.memory is not None
        with context:
            self.downloader = Downloader(host.memory, host.budget)
        self._lock = threading.RLock()
        self._blocks: deque[Block] = deque()  # until they are shipped, oldest first
        # An array that is updated in place stays in `_latest`, where it costs no driver call.
        self._latest: dict[Packing, Snapshot] = {}
        self._earlier = InFlight(context, host.budget)
        self._serial = self._appender = 0
        self._interval, self._is_closing, self._has_stopped = interval, False, False
        self.is_freed = False
        self._shipping = threading.Lock()
        self._news: queue.SimpleQueue[None] = queue.SimpleQueue()

    def start(self) -> None:
        """Not through Thread.start, which waits on a condition that Ctrl-C can leave locked."""
        if not self._shipping.locked():
            _thread.start_new_thread(self._run, ())

    def require_own(self, name: str, rows: DeviceArray) -> None:
        self.context.require_own(rows.pointer, f"{name}: the row", "the logger's first device row")

    def add(self, packer: Packing, rows: DeviceArray, stream: int, first_row: int) -> None:
        """Snapshots rows in the order of `stream`. Waits only when the buffer is full."""
        packer.raise_failure()
        latest = self._latest.get(packer)
        if not (latest and latest.rows.owner is rows.owner and latest.rows.pointer == rows.pointer):
            self.require_own(packer.name, rows)
            latest = None
        if self.context.is_current() and not rows.is_jax:
            return self._add(packer, rows, stream, first_row, latest)
        with self.context:
            driver.refuse_capture(stream, packer.name)
            with rows.borrowed(stream):
                self._add(packer, rows, stream, first_row, latest)

    def _add(
        self, packer: Packing, rows: DeviceArray, stream: int, first_row: int, same: Snapshot | None
    ) -> None:
        """`same` is the packer's latest snapshot, if that was of the same array."""
        driver.refuse_capture(stream, packer.name)
        # Unlike a handle, an id is never used again, and tells the per-thread streams apart.
        writer = driver.unique_id("cuStreamGetId", stream)
        is_new, done, total, pause = same is None or same.writer != writer, 0, len(rows), 5e-5
        while done < total:
            with self._lock:
                if self._is_closing:
                    self.connection.check(packer.name)
                if is_new and not done:
                    self._appender = threading.get_ident()
                    self._retire(packer, successor=rows)
                    self._earlier.drop_finished()
                if block := self._open_block(packer, first_row + done):
                    count = min(total - done, block.capacity - block.rows)
                    part = rows if count == total else rows[done : done + count]
                    end = block.events.get(writer)
                    end = self._earlier.new_event() if is_new or end is None else end
                    if self._pack(block, part, Snapshot(rows, writer, end), stream):
                        done += count
                        continue
            self.connection.raise_failure()
            time.sleep(pause := min(2 * pause, 1e-3))

    def _pack(self, block: Block, rows: DeviceArray, snapshot: Snapshot, stream: int) -> bool:
        """False if a signal handler has flushed or closed meanwhile, and the block went without."""
        memory, count = block.memory, len(rows)  # held, so that no other block gets it meanwhile
        try:
            if memory:
                block.packer.pack(rows, block, stream)
                self._mark(block, snapshot, stream)
        except BaseException:
            with contextlib.suppress(CudaError):  # the block must outlive a write that was queued
                self._mark(block, snapshot, stream)
            raise
        if self._is_closing:  # by a signal handler, so nothing else will wait for this write
            call("cuEventSynchronize", snapshot.end.handle)
            return False
        if block.is_sealed:
            return False
        block.rows += count  # no handler runs since the test, as there is no call in between
        if block.rows == block.capacity:
            block.is_sealed = True
            self._news.put(None)
        return True

    def _mark(self, block: Block, snapshot: Snapshot, stream: int) -> None:
        call("cuEventRecord", snapshot.end.handle, stream)
        block.events[snapshot.writer], self._latest[block.packer] = snapshot.end, snapshot

    def _open_block(self, packer: Packing, first_row: int) -> Block | None:
        """None if there is no room yet."""
        if (block := packer.block) and not block.is_sealed:
            if block.rows < block.capacity and block.first_row + block.rows == first_row:
                return block
            block.is_sealed = True
        capacity = packer.capacity_from(first_row)
        memory = self._lender.lend(aligned(packer.block_bytes(capacity)))
        if memory is None:
            if not any(block.is_sealed for block in list(self._blocks)):
                self._seal_all()
            self._news.put(None)
            return None
        self._serial += 1
        pointer = self._memory.pointer + memory.start
        self._blocks.append(
            block := Block(packer, memory, pointer, first_row, capacity, self._serial)
        )
        packer.block = block
        return block

    def _retire(self, *packers: Packing, successor: DeviceArray | None = None) -> None:
        """Their latest arrays may go as soon as their snapshots are taken."""
        for packer in packers:
            if latest := self._latest.get(packer):
                storage, size = latest.rows.storage()
                stays_anyway = successor is not None and successor.storage()[0] == storage
                self._earlier.add(latest.end, 0 if stays_anyway else size, latest.rows)
                del self._latest[packer]

    def _seal_all(self) -> None:
        with self._lock:
            for block in list(self._blocks):
                block.is_sealed = True

    def _wait_until(self, condition: Callable[[], bool]) -> bool:
        """True if this thread was in the middle of another call, as a signal handler may be."""
        held, pause = 0, 2e-5
        try:
            with contextlib.suppress(RuntimeError):  # once it no longer holds the lock
                while True:
                    self._lock.release()
                    held += 1
            self._news.put(None)
            while not (self._has_stopped or condition()):
                time.sleep(pause := min(2 * pause, 1e-3))
        finally:
            for _ in range(held):
                self._lock.acquire()
        return held > 0

    def _is_shipped(self, serial: int) -> bool:
        with self._lock:
            return not self._blocks or self._blocks[0].serial > serial

    def drain(self) -> None:
        """Returns when every row added so far is in the shared memory."""
        with self._lock:
            self._seal_all()
            last = self._serial
        is_nested = self._wait_until(lambda: self._is_shipped(last))
        self.connection.raise_failure()
        with self._lock:
            if self._appender == threading.get_ident() and not is_nested:
                self._retire(*self._latest)  # PyCUDA frees in no other thread
                self._earlier.drop_finished()

    def _run(self) -> None:
        if not self._shipping.acquire(blocking=False):
            return  # another thread was started first
        try:
            with self.context:
                self._ship_until_closed()
        except Exception as error:
            self.connection.fail(WriteError(errno.EIO, f"rows could not leave the GPU: {error}"))
        finally:
            self._has_stopped = True

    def _ship_until_closed(self) -> None:
        due = time.monotonic() + self._interval
        while True:
            with self._lock:
                if (is_closing := self._is_closing) or time.monotonic() >= due:
                    self._seal_all()
                    due = time.monotonic() + self._interval
                block = next((block for block in self._blocks if block.is_sealed), None)
            if block:
                self._ship(block)
            elif is_closing:
                return
            else:
                with contextlib.suppress(queue.Empty):
                    self._news.get(timeout=min(60, max(0, due - time.monotonic())))

    def _ship(self, block: Block) -> None:
        self.downloader.follow(event.handle for event in block.events.values())
        if block.rows:
            block.packer.ship(block)
        else:
            self.downloader.wait()
        with self._lock:
            self._blocks.remove(block)
            block.memory, block.events = None, {}

    def close(self) -> None:
        """Ships what is left, and frees everything. It can be called again if interrupted."""
        self._is_closing = True
        if not self._serial and self._shipping.acquire(blocking=False):
            self._has_stopped = True  # before the thread began, if it was started at all
        is_nested = self._wait_until(lambda: False)
        with contextlib.suppress(CudaError), self.context:
            self.downloader.close()
            if is_nested:  # the append that was interrupted may yet write to its block
                return
            self._retire(*self._latest)
            self._earlier.close()  # after a failure, a caller's stream may still write to a block
        self._memory.free()
        self.is_freed = True
