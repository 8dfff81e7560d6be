"""What `create_array`, `create_spikes` and `create_table` return: one row for each step."""

import math
import threading
from collections.abc import Callable, MutableMapping
from typing import Any

import numpy as np

from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.exporters import as_array
from gpulog.format.clock import Clock
from gpulog.logger.events import put_counts
from gpulog.logger.lanes import Lane, SpikeLane, array_lane
from gpulog.logger.names import named
from gpulog.logger.ring import Channel, Ring
from gpulog.logger.selection import Selection
from gpulog.logger.staging import Staging
from gpulog.writer.protocol import COVERED, ROWS, STEPS

Rows = np.ndarray | DeviceArray
_VALUES_AT_ONCE = 1 << 20  # bounds the temporary arrays of a long `extend`


def checked_array(name: str, given: Any, stream: Any) -> Rows:
    try:
        return as_array(given, stream)
    except (TypeError, ValueError) as error:
        raise named(name, error) from None


def require_dtype(name: str, rows: Rows, dtype: np.dtype) -> None:
    if rows.dtype != dtype:
        raise TypeError(
            f"{name} takes dtype {dtype}, not {rows.dtype}; nothing is cast, "
            "so convert the row or create the array with its dtype"
        )


class ArrayLog:
    _KEPT = ROWS  # the counter of the steps that were kept

    def __init__(
        self,
        ring: Ring,
        channel: Channel,
        chosen: Selection,
        attrs: MutableMapping[str, Any],
        staging: Callable[[str, DeviceArray, int], Staging],
    ) -> None:
        self._ring, self._channel, self._chosen, self._attrs = ring, channel, chosen, attrs
        self._staging = staging
        self._name, self._clock = channel.spec.name, channel.spec.clock or Clock(1.0)
        self._shape, self._dtype = chosen.shape, chosen.dtype
        self._lock = threading.RLock()  # re-entrant, so a signal handler may close the logger
        self._lane: Lane | None = None
        self._keeps_every_step = self._clock == Clock(self._clock.dt, self._clock.t0)
        self._direct = self._keeps_every_step and chosen.keeps_all and self._KEPT == ROWS

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        return self._attrs

    @property
    def steps(self) -> int:
        """How many rows were given, kept or not."""
        with self._lock:
            return self._clock.reconcile(self._channel.counters[STEPS], self._kept())

    def append(self, row: Any, stream: Any = None) -> None:
        """Logs the next step. The row may be changed at once or, on a device, in stream order."""
        if type(row) is np.ndarray and row.dtype is self._dtype and row.shape == self._shape:
            with self._lock:
                channel = self._channel
                rows = channel.counters[ROWS]
                # A band's first and last rows take the long way, which deals with the slots.
                if rows + 1 < channel.end_row and self._direct and self._ring.usable:
                    channel.band[rows - channel.first_row] = row
                    channel.counters[ROWS] = rows + 1
                    return
        given = self._parse(row, stream)
        self._check(given, given.shape)
        one = given[None] if given.shape == self._shape else given.reshape((1, *self._shape))
        self._add(one, stream)

    def extend(self, rows: Any, stream: Any = None) -> None:
        """Logs one step for each entry of the first axis."""
        given = self._parse(rows, stream)
        if isinstance(rows, list | tuple) and not rows:
            given = np.empty((0, *self._shape), self._dtype)
        if not given.ndim:
            raise ValueError(f"{self._name}: extend takes an array of rows, not a scalar")
        self._check(given, given.shape[1:])
        self._add(given.reshape((len(given), *self._shape)), stream)

    def _parse(self, given: Any, stream: Any) -> Rows:
        return checked_array(self._name, given, stream)

    def _check_dtype(self, given: Rows) -> None:
        require_dtype(self._name, given, self._dtype)

    def _check(self, given: Rows, shape: tuple[int, ...]) -> None:
        self._check_dtype(given)
        if shape != self._shape:
            long_axes = [size for size in shape if size != 1]
            is_vector = len(shape) <= 2 and len(long_axes) <= 1
            if not is_vector or long_axes != [size for size in self._shape if size != 1]:
                raise ValueError(f"{self._name} takes rows of shape {self._shape}, not {shape}")

    def _kept(self) -> int:
        return max(self._channel.counters[self._KEPT], self._lane.kept if self._lane else 0)

    def _add(self, rows: Rows, stream: Any) -> None:
        with self._lock:
            if self._keeps_every_step:  # the rows count the steps, so the clock can be spared
                return self._take(rows, 0, stream)
            count, done = len(rows), self.steps
            kept = self._clock.kept(done, count)
            if len(kept) < count:
                rows = rows[kept.start : kept.stop : kept.step]
            self._take(rows, done + count, stream)

    def _take(self, rows: Rows, steps: int, stream: Any) -> None:
        """Logs the kept rows among those up to step `steps`."""
        with self._lock:
            if not self._ring.usable:
                self._ring.check(self._name)
            if not len(rows):
                pass
            elif isinstance(rows, DeviceArray):
                self._take_from_device(rows, stream)
            else:
                if self._lane:
                    self._lane.staging.drain()  # earlier rows are still on the device
                step = max(1, _VALUES_AT_ONCE // math.prod(self._shape))
                self._put([rows[first : first + step] for first in range(0, len(rows), step)])
            self._channel.counters[STEPS] = steps

    def _put(self, pieces: list[np.ndarray]) -> None:
        for rows in pieces:
            self._channel.put(self._chosen.apply(rows))

    def _new_lane(self, staging: Staging) -> Lane:
        return array_lane(staging, self._channel, self._chosen)

    def _take_from_device(self, rows: DeviceArray, stream: Any) -> None:
        handle = rows.handle_for(stream)
        if self._lane is None:
            self._lane = self._new_lane(self._staging(self._name, rows, handle))
            self._direct = False
        self._lane.kept = self._kept()
        self._lane.staging.add(self._lane, rows, handle)

    def _wait_for_appends(self) -> None:
        with self._lock:
            pass

    def _release(self) -> None:
        self._channel.release()
        if self._lane:
            self._lane.release()


class SpikeLog(ArrayLog):
    _KEPT = COVERED

    def _check_dtype(self, given: Rows) -> None:
        if given.dtype.kind not in "biu":
            raise TypeError(
                f"{self._name} takes spike counts of a bool or integer dtype, not {given.dtype}"
            )

    def _put(self, pieces: list[np.ndarray]) -> None:
        if pieces[0].dtype.kind == "i" and any(rows.min() < 0 for rows in pieces):
            raise ValueError(f"{self._name}: a spike count is negative")
        for rows in pieces:
            columns = self._chosen.columns
            counts = np.ascontiguousarray(rows if columns is None else rows[:, columns]).reshape(-1)
            places = np.flatnonzero(counts if counts.dtype.kind == "b" else counts != 0)
            put_counts(self._channel, len(rows), places, counts[places])

    def _new_lane(self, staging: Staging) -> Lane:
        return SpikeLane(staging, self._channel, self._chosen)


def _survives(given: Any, stored: np.ndarray) -> bool:
    """Whether a record holds the tuple that it was made of. Only floats may have been rounded."""
    if stored.dtype.names:
        if stored.ndim:
            return all(map(_survives, given, map(np.asarray, stored)))
        return all(map(_survives, given, (stored[field] for field in stored.dtype.names)))
    original = np.asarray(given)
    if original.shape != stored.shape:
        return False
    if stored.dtype.kind in "fc":
        return np.can_cast(original.dtype, stored.dtype, "same_kind")
    if original.dtype.kind == "U":
        original = np.char.encode(original, "ascii")
    return original.dtype.kind not in "fc" and bool(np.array_equal(original, stored))


class TableLog(ArrayLog):
    def _parse(self, given: Any, stream: Any) -> Rows:
        """Also takes a record as a tuple, and records as a list."""
        if not isinstance(given, tuple | list):
            return super()._parse(given, stream)
        try:
            records = np.array(given, self._dtype)
            if _survives(given, records):
                return records
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError(f"{self._name}: {given!r:.200} does not fit the fields {self._dtype}")
