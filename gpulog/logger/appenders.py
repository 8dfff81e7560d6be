"""Takes one row for each step: of numbers, of spike counts, or a record."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.exporters import as_array
from gpulog.format.clock import Clock
from gpulog.format.spec import Spec
from gpulog.logger.connection import Connection
from gpulog.logger.device_buffer import DeviceBuffer
from gpulog.logger.events import first_bad_step, plan_steps
from gpulog.logger.names import named
from gpulog.logger.packers import Packer, ReducingPacker, SpikePacker
from gpulog.logger.selection import Selection

Rows = np.ndarray | DeviceArray
# Gives the logger's buffer on the GPU for an array's name, its first device rows, and their stream.
DeviceBufferFor = Callable[[str, DeviceArray, int], DeviceBuffer]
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


class WholeSteps:
    """A step of several rows that Ctrl-C cuts short is finished by the next call of any kind."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # re-entrant, so a signal handler may close the logger
        self._unfinished: tuple[Callable[[], None], int] | None = None

    def _log_whole(self, log: Callable[[], None], kept_steps: int) -> None:
        """`log` must do no harm when it is called again. It leads to these many kept steps."""
        self._unfinished = log, kept_steps
        self.finish_step()

    def finish_step(self) -> None:
        if self._unfinished:
            with self.lock:
                if unfinished := self._unfinished:
                    unfinished[0]()
                    self._unfinished = None


class Appender(WholeSteps):
    def __init__(
        self,
        connection: Connection,
        spec: Spec,
        channel: native.Channel,
        chosen: Selection,
        device_buffer_for: DeviceBufferFor,
    ) -> None:
        super().__init__()
        self.connection, self.spec, self.clock = connection, spec, spec.clock or Clock(1.0)
        self._channel, self._chosen, self._device_buffer_for = channel, chosen, device_buffer_for
        self._name, self._shape, self._dtype = spec.name, chosen.shape, chosen.dtype
        self._packer: Packer | None = None
        self._keeps_every_step = self.clock == Clock(self.clock.dt, self.clock.t0)
        self._is_direct = self._keeps_every_step and chosen.keeps_all and spec.dtype == chosen.dtype

    @property
    def steps(self) -> int:
        with self.lock:
            return self.clock.reconcile(self._channel.steps, self._kept())

    def append(self, row: Any, stream: Any = None) -> None:
        if type(row) is np.ndarray and row.dtype is self._dtype and row.shape == self._shape:
            with self.lock:
                if self._is_direct and self.connection.is_usable:
                    return self._channel.put(row)
        given = self._parse(row, stream)
        self._check(given, given.shape)
        one = given[None] if given.shape == self._shape else given.reshape((1, *self._shape))
        self._add(one, stream)

    def extend(self, rows: Any, stream: Any = None) -> None:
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

    def _kept_on_host(self) -> int:
        return self._channel.rows

    def _kept(self) -> int:
        return max(self._kept_on_host(), self._packer.kept if self._packer else 0)

    def _add(self, rows: Rows, stream: Any) -> None:
        with self.lock:
            if self._keeps_every_step:  # the rows count the steps, so the clock can be spared
                return self.take_kept(rows, 0, stream)
            count, done = len(rows), self.steps
            kept = self.clock.kept(done, count)
            if len(kept) < count:
                rows = rows[kept.start : kept.stop : kept.step]
            self.take_kept(rows, done + count, stream)

    def take_kept(self, rows: Rows, steps: int, stream: Any) -> None:
        """Logs the rows that are kept of all steps up to number `steps`. They are not checked."""
        with self.lock:
            if not self.connection.is_usable:
                self.connection.check(self._name)
            self.finish_step()
            if not len(rows):
                pass
            elif isinstance(rows, DeviceArray):
                self._take_from_device(rows, stream)
            else:
                self._wait_for_device_rows()
                step = max(1, _VALUES_AT_ONCE // math.prod(self._shape))
                self._put([rows[first : first + step] for first in range(0, len(rows), step)])
            self._channel.steps = steps

    def put_from(self, first_row: int, rows: np.ndarray) -> None:
        """Host rows as they are stored, less any that an earlier call has put."""
        self._wait_for_device_rows()
        self._channel.put_from(first_row, rows)

    def _wait_for_device_rows(self) -> None:
        if self._packer:
            self._packer.buffer.drain()
            self._packer.raise_failure()

    def _put(self, pieces: list[np.ndarray]) -> None:
        for rows in pieces:
            self._channel.put(np.ascontiguousarray(self._chosen.apply(rows), self.spec.dtype))

    def _packer_class(self) -> type[Packer]:
        return ReducingPacker if self._chosen.reduce else Packer

    def _take_from_device(self, rows: DeviceArray, stream: Any) -> None:
        handle = rows.handle_for(stream)
        if self._packer is None:
            buffer, self._is_direct = self._device_buffer_for(self._name, rows, handle), False
            self._packer = self._packer_class()(buffer, self.spec, self._channel, self._chosen)
        self._packer.buffer.add(self._packer, rows, handle, self._kept())

    def release(self) -> None:
        if self._packer:
            self._packer.release()


class SpikeAppender(Appender):
    def _check_dtype(self, given: Rows) -> None:
        if given.dtype.kind not in "biu":
            raise TypeError(
                f"{self._name} takes spike counts of a bool or integer dtype, not {given.dtype}"
            )

    def _kept_on_host(self) -> int:
        return self._unfinished[1] if self._unfinished else self._channel.kept_steps

    def _spikes_in(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if rows.dtype.kind == "i" and rows.min() < 0:
            raise ValueError(f"{self._name}: a spike count is negative")
        columns = self._chosen.columns
        counts = np.ascontiguousarray(rows if columns is None else rows[:, columns]).reshape(-1)
        places = np.flatnonzero(counts if counts.dtype.kind == "b" else counts != 0)
        if fault := first_bad_step(self.spec, places, counts := counts[places]):
            raise ValueError(f"{self._name}: {fault[1]}")
        return places, counts

    def _put(self, pieces: list[np.ndarray]) -> None:
        for rows in pieces[1:] if pieces[0].dtype.kind != "b" else ():
            self._spikes_in(rows)  # so that a bad count stops the call before it has begun
        for rows in pieces:
            log = plan_steps(self._channel, self.spec, len(rows), *self._spikes_in(rows))
            self._log_whole(log, self._channel.kept_steps + len(rows))

    def _packer_class(self) -> type[Packer]:
        return SpikePacker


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


class TableAppender(Appender):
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
