"""Checks the rows of an array or of a table, and hands them to the native module."""

import contextlib
import errno
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import DeviceArray, address_of, dtype_name, stream_finder, stream_handle
from gpulog.cuda.exporters import as_array, unwrapper
from gpulog.errors import WriteError
from gpulog.format.clock import FOREVER, Clock
from gpulog.format.spec import Spec
from gpulog.logger.connection import Connection
from gpulog.logger.device_buffer import DeviceBuffer
from gpulog.logger.device_forms import DeviceForms
from gpulog.logger.layout import Layout, Rows, record_selection
from gpulog.logger.names import named
from gpulog.logger.padding import padded_on_host
from gpulog.logger.selection import Selection
from gpulog.units import carries_units, without_units

# Gives the logger's buffer on the GPU for an array's name, its device rows, and their stream.
DeviceBufferFor = Callable[[str, DeviceArray, int], DeviceBuffer]


def checked_array(name: str, given: Any, stream: Any, units: str = "") -> Rows:
    try:
        return as_array(without_units(given, units), stream)
    except (TypeError, ValueError) as error:
        raise named(name, error) from None


def require_dtype(name: str, rows: Rows, dtype: np.dtype) -> None:
    if rows.dtype != dtype:
        raise TypeError(
            f"{name} takes dtype {dtype_name(dtype)}, not {dtype_name(rows.dtype)}; "
            "nothing is cast, so convert the row or create the array with its dtype"
        )


def new_overflow_mark(chosen: Selection) -> int:
    """See kernels/device/jobs.h."""
    return int.from_bytes(os.urandom(8)) | 1 if chosen.may_overflow else 0


class Appender(native.Appender):
    """The native `append` takes a row like the one before by itself, and brings others here."""

    # See timekeeper.py.
    before_steps: Callable[[int], None]
    going_on: Callable[[], tuple[Clock, int]]
    members: int | None = None  # that the open trial has labels for, if its batch has not as many

    def __init__(
        self,
        connection: Connection,
        spec: Spec,
        channel: native.Channel,
        chosen: Selection,
        device_buffer_for: DeviceBufferFor,
    ) -> None:
        self.connection, self.spec, self.clock = connection, spec, spec.clock or Clock(1.0)
        self._shape, self.given_dtype = chosen.batched(chosen.shape), chosen.dtype
        self.whole_shape = self._shape  # whatever members a trial has
        self._chosen = chosen = record_selection(chosen.dtype) if chosen.dtype.names else chosen
        self._device_buffer_for = device_buffer_for
        self._host_form: tuple[Any, Any] = None, None  # the last dtype and strides, and their form
        self._device_forms: list[DeviceForms] = []  # of which the first counts, if threads race
        clock = self.clock
        lead, stop = 0 if clock.over else clock.lead, FOREVER if clock.stop is None else clock.stop
        limits = clock.stride, lead, clock.start, stop
        super().__init__(
            channel,
            spec.name,
            tuple(min(steps, FOREVER) for steps in limits),
            self._operation(),
            (chosen.kept_dtype.kind, chosen.kept_dtype.itemsize),
            chosen.batch or 1,
            chosen.shape[0] if chosen.shape else 1,
            chosen.columns,
            chosen.weights,
            chosen.width if chosen.reduce == "mean" else 1,
            new_overflow_mark(chosen),
        )
        self.number = channel.number

    @property
    def parts(self) -> "list[Appender]":
        return [self]

    @property
    def row_text(self) -> str:
        return f"{self._shape} {self.given_dtype} {self.spec.units}".removeprefix("() ").rstrip()

    def _operation(self) -> native.Operation:
        return native.Operation.SUM if self._chosen.reduce else native.Operation.GATHER

    def refuse(self, own_reason: str) -> None:
        """Raises the reason why the native module takes no rows."""
        self.connection.check(self.name)
        raise WriteError(errno.EINVAL, own_reason, str(self.connection.path))

    def expect_members(self, count: int | None) -> None:
        """While it is not None, the native module knows no row, and so brings each here."""
        self.members, self._shape = count, (count or self._chosen.batch or 1, *self._shape[1:])
        self.set_trial_members(count or 0)
        super().release()

    def on_news(self) -> None:
        self.connection.report_news()

    def check_and_append(self, row: Any, stream: Any) -> None:
        given = self._parse(row, stream)
        if self.members:
            given = given if isinstance(given, DeviceArray) else np.asarray(given)
            self._take_padded(self.as_one_step(given), stream, self._take_each)
        elif isinstance(given, DeviceArray):
            form = self.take_rows(self.as_one_step(given), 1, stream)
            is_plain = not (given.is_jax or given is row or carries_units(row))
            if is_plain and (exporter := given.owner) is not None:
                dtype = getattr(exporter, "dtype", None) if given.dtype.names else None
                interface = dict(exporter.__cuda_array_interface__)
                hooks = unwrapper(row), stream_finder(exporter)
                self.know_device_row(form, type(row), dtype, interface, *hooks)
        elif not self.append_if_known(given := np.asarray(given)):
            one = self._readable(self.as_one_step(given))
            given = one.reshape(given.shape)
            while not self.append_if_known(given):
                self.know_host_row(self.form_of(one), given)

    def checked_rows(self, rows: Any, stream: Any = None) -> Rows:
        given = self._parse(rows, stream)
        if isinstance(rows, list | tuple) and not rows:
            given = np.empty((0, *self._shape), self.given_dtype)
        if not given.ndim:
            raise ValueError(f"{self.name}: extend takes an array of rows, not a scalar")
        self._check(given, given.shape[1:])
        return given

    def require_good_values(self, given: Rows) -> None:
        """Of `checked_rows`. Those on a GPU are looked at only later."""
        if isinstance(given, np.ndarray) and len(given):
            rows = np.asarray(given).reshape((len(given), *self._shape))
            if self.members and self.spec.batch:
                rows = padded_on_host(rows, self.spec.batch)
            rows, form = self._with_form(rows)
            self.check_rows(form, address_of(rows), len(rows), rows.strides[0])

    def extend(self, rows: Any, stream: Any = None) -> None:
        given = self.checked_rows(rows, stream)
        self.connection.check(self.name)
        if count := len(given):
            given = given if isinstance(given, DeviceArray) else np.asarray(given)
            self._take_padded(given.reshape((count, *self._shape)), stream, self._take_each)
        self.report_news()

    def _take_each(self, rows: Rows, stream: Any) -> None:
        self.take_rows(rows, len(rows), stream)

    def _take_padded(self, rows: Rows, stream: Any, take: Callable[[Any, Any], None]) -> None:
        """Gives `take` the rows and their stream, with zeros for any members that they lack."""
        if not (batch := self.spec.batch) or rows.shape[1] == batch:
            take(rows, stream)
        elif isinstance(rows, np.ndarray):
            take(padded_on_host(rows, batch), stream)
        else:
            self.device_forms(rows, stream).padding.feed(self, rows, stream, take)

    def take_rows(
        self, rows: Rows, steps: int, stream: Any, first_step: int | None = None
    ) -> native.RowForm:
        """Logs rows that have been checked. `first_step` is as in `take`."""
        if isinstance(rows, np.ndarray):
            rows, form = self._with_form(rows)
        else:
            form = self.form_of(rows, stream, has_gaps=len(rows) > 1 and self.clock.stride > 1)
        self._take_in_form(form, rows, steps, stream, first_step)
        return form

    def _take_in_form(
        self,
        form: native.RowForm,
        rows: Rows,
        steps: int,
        stream: Any,
        first_step: int | None = None,
    ) -> None:
        place = address_of(rows), len(rows), rows.strides[0]
        if isinstance(rows, np.ndarray):
            return self.take(form, *place, None, stream, steps, first_step)
        stream = rows.stream_for(stream)
        with self._waiting_for_jax([rows], steps, stream):
            self.take(form, *place, rows.owner, stream, steps, first_step, rows.stream)

    def _waiting_for_jax(
        self, sources: list[DeviceArray], steps: int, stream: Any
    ) -> contextlib.ExitStack:
        """Goes around the call that reads them."""
        with contextlib.ExitStack() as stack:
            for source in sources:
                if source.is_jax and range(*self.kept(steps)):
                    stack.enter_context(self._device_forms[0].buffer.context)
                    stack.enter_context(source.borrowed(stream_handle(stream)))
            return stack.pop_all()

    def _with_form(self, rows: np.ndarray) -> tuple[np.ndarray, native.RowForm]:
        if (known := self._host_form)[0] != (rows.dtype, rows.strides[1:]):
            rows = self._readable(rows)
            known = self._host_form = (rows.dtype, rows.strides[1:]), self.form_of(rows)
        return rows, known[1]

    def as_one_step(self, given: Rows) -> Rows:
        self._check(given, given.shape)
        return given.reshape((1, *self._shape))

    def can_read(self, rows: Rows) -> bool:
        """Whether the native module can, where they lie on the host."""
        return rows.dtype.isnative and len(Layout.of(rows, self._chosen).axes) <= native.AXES

    def _readable(self, rows: Any) -> np.ndarray:
        if self.can_read(rows):
            return rows
        return np.ascontiguousarray(rows, rows.dtype.newbyteorder("="))

    def form_of(self, rows: Rows, stream: Any = None, has_gaps: bool = False) -> native.RowForm:
        """`has_gaps` says that some of the rows will be left out."""
        if isinstance(rows, np.ndarray):
            return self.describe(*Layout.of(rows, self._chosen).described, None)
        return self.device_forms(rows, stream).for_rows(self, rows, has_gaps)

    def device_forms(self, rows: DeviceArray, stream: Any) -> DeviceForms:
        buffer = self._device_buffer_for(self.name, rows, rows.handle_for(stream))
        if not self._device_forms:
            self._device_forms.append(DeviceForms(self, self._chosen, buffer))
        (forms := self._device_forms[0]).attach(self)
        return forms

    def release(self) -> None:
        super().release()
        self._device_forms.clear()

    def _parse(self, given: Any, stream: Any) -> Rows:
        return checked_array(self.name, given, stream, self.spec.units)

    def _check_dtype(self, given: Rows) -> None:
        require_dtype(self.name, given, self.given_dtype)

    def refuse_spare_labels(self) -> None:
        if self.members and self.members > (self.spec.batch or 0):
            raise ValueError(
                f"{self.name} has a batch of {self.spec.batch}, but the trial has labels for "
                f"{self.members} members"
            )

    def _advice_on_members(self, shape: tuple[int, ...], wanted: tuple[int, ...]) -> str:
        """For a row of this shape, to add to its refusal."""
        if not (self.spec.batch and shape) or shape[1:] != wanted[1:]:
            return ""
        if self.members:
            return f": the trial has labels for {self.members} of its {self.spec.batch} members"
        if shape[0] > wanted[0] or self.clock.ahead:
            return ""
        return (
            "; a smaller batch needs a trial with a label for each of its members, as in "
            'log.trial({"digit": labels})'
        )

    def _check(self, given: Rows, shape: tuple[int, ...]) -> None:
        self._check_dtype(given)
        self.refuse_spare_labels()
        if shape == self._shape:
            return
        if self._chosen.batch:  # a vector could be one member, or one column of each
            wanted = f"rows of shape {self._shape}, for a batch of {self._shape[0]}"
            advice = self._advice_on_members(shape, self._shape)
            raise ValueError(f"{self.name} takes {wanted}, not {shape}{advice}")
        long_axes = [size for size in shape if size != 1]
        is_vector = len(shape) <= 2 and len(long_axes) <= 1
        if not is_vector or long_axes != [size for size in self._shape if size != 1]:
            raise ValueError(f"{self.name} takes rows of shape {self._shape}, not {shape}")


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
        is_number = np.can_cast(original.dtype, stored.dtype, "same_kind")
        return is_number and np.array_equal(np.isinf(original), np.isinf(stored))
    if original.dtype.kind == "U":
        original = np.char.encode(original, "ascii")
    return original.dtype.kind not in "fc" and bool(np.array_equal(original, stored))


class TableAppender(Appender):
    def _parse(self, given: Any, stream: Any) -> Rows:
        """Also takes a record as a tuple, and records as a list."""
        if not isinstance(given, tuple | list):
            return super()._parse(given, stream)
        try:
            with np.errstate(over="ignore"):
                records = np.array(given, self.given_dtype)
            if _survives(given, records):
                return records
        except (TypeError, ValueError, OverflowError):
            pass
        raise ValueError(f"{self.name}: {given!r:.200} does not fit the fields {self.given_dtype}")
