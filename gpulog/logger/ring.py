"""The memory that a logger shares with the writer. See storage/protocol.py."""

import contextlib
import math
import mmap
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from gpulog.errors import WriteError
from gpulog.format.catalog import Catalog, Node
from gpulog.logger.arena import ALIGNMENT, Arena, aligned
from gpulog.logger.link import Link
from gpulog.writer import protocol
from gpulog.writer.protocol import COUNTER_BYTES, COVERED, FULL, RELEASED, ROWS, STEPS


class Ring:
    """Every channel owns at least one slot, so none can starve; the other slots are borrowed."""

    def __init__(self, link: Link, path: Path, budget: int) -> None:
        self.path, self.budget = path, budget
        self.failure: OSError | None = None
        self.refusal = ""  # why nothing more may be appended, for any reason but a failure
        self.usable = True
        self._link = link
        self._size = aligned(budget) + ALIGNMENT
        self._arena = Arena(self._size)
        self._owned = 0
        self._channels = 0
        self._borrowers: set[Channel] = set()
        self._lock = threading.RLock()

    def open(self, *options: Any) -> tuple[Catalog, list[str]]:
        """Has the writer open the file. Returns what it holds, and any warnings."""
        self._number = self._link.enrol(self.fail)
        try:
            with protocol.anonymous_file() as file:
                file.truncate(COUNTER_BYTES + self._size)
                self.memory = memoryview(mmap.mmap(file.fileno(), 0))
                posted = self._link.post(
                    self._number, "open", self.path, *options, handle=file.fileno()
                )
                return self.wait_for(posted)
        except BaseException as error:
            if not isinstance(error, Exception):
                self.post("close")  # interrupted: the writer may yet open the file
            self._link.withdraw(self._number)
            raise

    def post(self, action: str, *arguments: Any) -> Future:
        return self._link.post(self._number, action, *arguments)

    def request(self, action: str, *arguments: Any) -> Any:
        return self.wait_for(self.post(action, *arguments))

    def wait_for(self, posted: Future) -> Any:
        reply = posted.result()
        if isinstance(reply, WriteError):
            self.fail(reply)
            self.raise_failure()
        if isinstance(reply, Exception):
            raise reply
        return reply

    def fail(self, error: OSError) -> None:
        self.failure = self.failure or error
        self.usable = False

    def refuse(self, reason: str) -> None:
        self.refusal, self.usable = reason, False

    def raise_failure(self) -> None:
        if self.failure:
            raise WriteError(self.failure.errno, self.failure.strerror, str(self.path))

    def check(self, who: str) -> None:
        if self.refusal:
            raise ValueError(f"{who}: the logger of {self.path} {self.refusal}")
        self.raise_failure()

    def release(self) -> None:
        """The memory goes with its last view."""
        self._link.withdraw(self._number)
        self._borrowers.clear()
        self.memory = memoryview(b"")

    def fair_band_bytes(self) -> int:
        """The next array's share. It shrinks slowly enough to leave room for thousands."""
        return (self.budget - self._owned) // (8 + 4 * self._channels)

    def require(self, name: str, row_bytes: int, height: int) -> None:
        """Raises unless an array's band and a second row fit beside the other arrays."""
        if self._channels >= protocol.MOST_CHANNELS - 1:
            raise ValueError(
                f"{name}: one logger takes {protocol.MOST_CHANNELS - 1} arrays at most"
            )
        rows = max(2, height)
        needed = self._owned + rows * row_bytes
        if needed > self.budget:
            others = f" beside the {self._owned} of the other arrays" if self._owned else ""
            raise ValueError(
                f"{name}: {rows} rows of {row_bytes} bytes do not fit the buffer{others}; "
                f"it needs buffer_bytes={needed} or more, not {self.budget}"
            )

    def first_slot(self, name: str, size: int) -> int:
        offset = self._take(size)
        if offset is None:
            self.request("commit")  # after which only unfinished bands hold slots
            offset = self._take(size)
        if offset is None:
            raise ValueError(
                f"{name}: the buffer has no {size} bytes in one piece; create this array before "
                f"appending to the others, or use buffer_bytes={2 * (self.budget + size)}"
            )
        self._owned += aligned(size)
        return offset

    def next_channel(self) -> int:
        self._channels += 1
        return self._channels - 1

    def _take(self, size: int) -> int | None:
        with self._lock:
            for channel in list(self._borrowers):
                self._reclaim(channel, keep=1)
            offset = self._arena.take(size)
        return None if offset is None else COUNTER_BYTES + offset

    def _reclaim(self, channel: "Channel", keep: int) -> None:
        while len(channel.slots) > keep:
            band = next(iter(channel.slots))
            if band >= channel.counters[RELEASED]:
                break
            self._arena.give(channel.slots.pop(band) - COUNTER_BYTES, channel.band_bytes)
        if len(channel.slots) <= 1:
            self._borrowers.discard(channel)

    def slot_for(self, channel: "Channel", band: int) -> int:
        """Waits for room. Polling keeps the wait open to Ctrl-C and to the writer's death."""
        pause = 5e-5
        while band not in channel.slots:
            with self._lock:
                self._reclaim(channel, keep=0)
                if (offset := self._take(channel.band_bytes)) is not None:
                    channel.slots[band] = offset
                    self._borrowers.add(channel)
                    break
            self.raise_failure()
            time.sleep(pause)
            pause = min(2 * pause, 1e-3)
        self._link.ring(self._number, channel.number, band, channel.slots[band])
        return channel.slots[band]

    def announce_full(self, channel: "Channel") -> None:
        self._link.ring(self._number, channel.number, 0, FULL)


class Channel:
    """The rows of one node on their way through the ring. One thread at a time may fill it."""

    def __init__(self, ring: Ring, node: Node, dtype: np.dtype, offset: int) -> None:
        self.spec, self.dtype, self._ring = node.spec, dtype, ring
        self.number = ring.next_channel()
        self.band_bytes = dtype.itemsize * math.prod(self.spec.shape) * self.spec.height
        band = node.rows // self.spec.height
        self.slots = {band: offset}
        self.counters = protocol.counters(ring.memory, self.number)
        self.counters[ROWS], self.counters[STEPS] = node.rows, node.steps
        self.counters[COVERED] = self.spec.clock.rows_after(node.steps) if self.spec.clock else 0
        self.counters[RELEASED] = band
        self._enter(band, offset)
        ring.request("attach", self.spec.name, self.number, dtype, offset)

    def _enter(self, band: int, offset: int) -> None:
        spec = self.spec
        rows = np.ndarray((spec.height, *spec.shape), self.dtype, self._ring.memory, offset)
        self.band, self.first_row, self.end_row = rows, band * spec.height, (band + 1) * spec.height

    def room(self) -> np.ndarray:
        """The free rows of the current band: at least one."""
        rows = self.counters[ROWS]
        if rows == self.end_row:
            band = rows // self.spec.height
            self._enter(band, self._ring.slot_for(self, band))
        return self.band[rows - self.first_row :]

    def publish(self, count: int) -> None:
        """Hands over rows that have been put into `room()`."""
        self.counters[ROWS] += count
        if self.counters[ROWS] == self.end_row:
            self._ring.announce_full(self)

    def put(self, rows: np.ndarray) -> None:
        while len(rows):
            room = self.room()[: len(rows)]
            room[...] = rows[: len(room)]
            self.publish(len(room))
            rows = rows[len(room) :]

    @contextlib.contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """For a step of several rows. If Ctrl-C tears it, closing drops it; nothing may follow."""
        rows = self.counters[ROWS]
        try:
            yield
        except BaseException:
            if self.counters[ROWS] != rows and not self._ring.failure:
                self._ring.refuse(f"was interrupted within a step of {self.spec.name}; close it")
            raise

    def release(self) -> None:
        """Lets go of the shared memory, and keeps the counts."""
        self.band = np.empty(0)
        self.counters = memoryview(bytearray(self.counters)).cast("q")
