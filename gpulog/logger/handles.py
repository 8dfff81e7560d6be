"""The handles through which C code logs. See gpulog/include/gpulog.h, and native/c."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import DeviceArray, c_strides
from gpulog.cuda.context import Context, Memory
from gpulog.errors import printable
from gpulog.logger.appenders import Appender
from gpulog.logger.connection import Connection
from gpulog.logger.host_buffer import HostBuffer
from gpulog.logger.spikes import SpikeAppender
from gpulog.logger.timekeeper import AnyAppender, Timekeeper

_in_use_at_close: list[native.Handle] = []


def _with_fixed_rows(array: AnyAppender) -> Appender:
    if not isinstance(array, Appender):
        raise TypeError(f"{array.name} is ragged, and C logs only rows of a fixed size")
    if isinstance(array, SpikeAppender):
        array.refuse_fields()
    return array


def _row_type(array: Appender) -> np.dtype:
    return np.dtype(np.uint8) if isinstance(array, SpikeAppender) else array.given_dtype


def _device_rows(array: Appender, pointer: int, count: int) -> DeviceArray:
    shape, dtype = (count, *array.whole_shape), _row_type(array)
    return DeviceArray(pointer, shape, c_strides(shape, dtype.itemsize), dtype)


class Handles:
    """Of one logger. Each keeps its object alive, and with its `lease` the logger open."""

    def __init__(self, connection: Connection, buffer: HostBuffer, timekeeper: Timekeeper) -> None:
        self._connection, self._buffer, self._timekeeper = connection, buffer, timekeeper
        self._made: dict[Any, native.Handle] = {}

    def of_array(self, given: AnyAppender, lease: object) -> native.Handle:
        array = _with_fixed_rows(given)

        def make() -> native.Handle:
            dtype, batch = _row_type(array), array.spec.batch or 0
            form = array.form_of(np.empty((1, *array.whole_shape), dtype))
            size = math.prod(array.whole_shape) * dtype.itemsize
            return native.array_handle(self._access(), array, form, size, batch, (array, lease))

        return self._handle(array, [array], make)

    def of_probe(self, probe: native.Probe, arrays: list[Appender], lease: object) -> native.Handle:
        return self._handle(
            probe, arrays, lambda: native.probe_handle(self._access(), probe, (probe, lease))
        )

    def _handle(
        self, item: Any, arrays: list[Appender], make: Callable[[], native.Handle]
    ) -> native.Handle:
        self._connection.check(arrays[0].name)
        if item not in self._made:
            for array in arrays:
                self._timekeeper.decide_in_advance_for(array)
                array.wait_for_shipping_thread()
            self._made.setdefault(item, make())  # the first counts, if threads race
        return self._made[item]

    def _access(self) -> tuple[native.SharedBuffer, int, int, int]:
        buffer, writer = self._buffer, self._connection.writer.process.pid
        return buffer.slots, buffer.notes_descriptor, writer, threading.main_thread().ident or 0

    def prepare_device(self, given: AnyAppender, lease: object) -> None:
        handle, array = self.of_array(given, lease), _with_fixed_rows(given)
        example = Memory(Context(), 64)  # only its address is looked at
        aligned = _device_rows(array, example.pointer, 1)
        forms = array.device_forms(aligned, None)
        # Two rows that can be copied need no second kernel.
        unaligned = _device_rows(array, example.pointer + _row_type(array).alignment, 2)
        index = DeviceArray(example.pointer, (1,), (4,), np.dtype(np.int32))
        takes_indices = isinstance(array, SpikeAppender) and not array.spec.batch
        array.wait_for_shipping_thread()
        handle.use_device(
            forms.for_rows(array, aligned, has_gaps=False),
            forms.for_rows(array, unaligned, has_gaps=False),
            forms.for_indices(array, index, index) if takes_indices else None,
        )

    def catch_up(self) -> None:
        """With what C calls have done, and could not tell."""
        self._timekeeper.catch_up()
        for item, handle in list(self._made.items()):
            if handle.take_capture():
                item.note_capture()

    def close(self) -> None:
        """It cannot wait for the calls that are failing now: a signal handler may run in one."""
        reason = printable(f"the logger of {self._connection.path} is closed")
        handles = [*_in_use_at_close, *self._made.values()]
        _in_use_at_close[:] = [handle for handle in handles if not handle.detach(reason)]
        self._made.clear()
