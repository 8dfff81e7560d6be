"""Takes spikes: as a count or a bit for each neuron, as indices, or as events."""

import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import BFLOAT16, DeviceArray, dtype_name, storage_of
from gpulog.cuda.exporters import as_array, as_host_array
from gpulog.errors import finite_number, listed, unknown, whole_number
from gpulog.format.clock import FOREVER
from gpulog.format.kinds import SpikeSpec
from gpulog.logger.appenders import Appender, checked_array
from gpulog.logger.events import RecordMaker, fitted, steps_of_events
from gpulog.logger.layout import Rows, describe_bits
from gpulog.logger.names import named
from gpulog.logger.selection import MOST_VALUES
from gpulog.units import in_seconds, without_units


class _CountedIndices:
    """Keeps both on the GPU alive, as one source."""

    def __init__(self, indices: DeviceArray, count: DeviceArray) -> None:
        self.owners = indices.owner, count.owner
        _, self.nbytes = storage_of(indices.owner, indices.nbytes)


class SpikeAppender(Appender):
    spec: SpikeSpec
    _last_counted: Callable[[], _CountedIndices | None] | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._field_types = self.spec.field_types
        self._record_maker = RecordMaker(self.spec, self._chosen)
        self.follow_clock()

    def follow_clock(self) -> None:
        """In an exact array, spikes that come without times get the stamps of their steps."""
        if self.spec.exact and not self._field_types:
            self.set_stamps(self.clock.t0, self.clock.dt, self.clock.stamp == "start")

    @property
    def row_text(self) -> str:
        if self._field_types:
            return f"events of {self._shape} neurons, with {listed(self._field_types)}"
        return f"{self._shape} spike counts"

    def _operation(self) -> native.Operation:
        return native.Operation.SPIKES

    def _check_dtype(self, given: Rows) -> None:
        self.refuse_fields()
        if given.dtype.kind not in "biuf" and given.dtype != BFLOAT16:
            raise TypeError(
                f"{self.name} takes spike counts as bools, integers or floats, not {given.dtype}"
            )

    def extend_bits(self, given: Any, stream: Any) -> None:
        self.refuse_fields()
        words, neurons = checked_array(self.name, given, stream), self._shape[-1]
        if words.dtype not in (np.uint32, np.int32):
            raise TypeError(
                f"{self.name} takes bits in words of uint32 or int32, not {dtype_name(words.dtype)}"
            )
        self.refuse_spare_labels()
        if words.shape[1:] != (wanted := (*self._shape[:-1], -(-neurons // 32))):
            raise ValueError(
                f"{self.name} takes the bits of {neurons} neurons in words of shape "
                f"(steps, {', '.join(map(str, wanted))}), not {words.shape}"
                + self._advice_on_members(words.shape[1:], wanted)
            )
        self.connection.check(self.name)
        if len(words):
            self._take_padded(words, stream, self._take_bits)
        self.report_news()

    def _take_bits(self, words: Rows, stream: Any) -> None:
        if isinstance(words, DeviceArray):
            form = self.device_forms(words, stream).for_bits(self, words)
        else:
            words = np.ascontiguousarray(words)
            form = self.describe(*describe_bits(words, self._chosen), None)
        self._take_in_form(form, words, len(words), stream)

    def append_indices(self, given: Any, stream: Any = None, count: Any = None) -> None:
        self.refuse_fields()
        self._refuse_batch()
        indices = self._vector("indices", given, "iu", "integers", stream)
        count = None if count is None else self._count(count, indices, stream)
        if isinstance(count, int):
            indices, count = indices[:count], None
        if isinstance(indices, DeviceArray) and self._stay_on_device(indices, count, stream):
            return self._take_indices_on_device(indices, count, stream)
        positions = np.ascontiguousarray(as_host_array(indices, stream), np.int64)
        self.take_events(positions, None, 1, None)

    def _stay_on_device(self, indices: DeviceArray, count: DeviceArray | None, stream: Any) -> bool:
        """All do but a list that is too long for the buffer, and empty ones at the start."""
        for source in (indices, count):
            if source is not None and source.nbytes:  # an empty array has no address
                self.device_forms(source, indices.stream_for(stream))
        if not self._device_forms:
            return False
        return count is not None or len(indices) <= self._device_forms[0].most_indices

    def _count(self, given: Any, indices: Rows, stream: Any) -> int | DeviceArray:
        count = given if isinstance(given, int) else checked_array(self.name, given, stream)
        if not isinstance(count, int) and (count.dtype.kind not in "iu" or set(count.shape) - {1}):
            found = f"{dtype_name(count.dtype)} of shape {count.shape}"
            raise TypeError(f"{self.name}: count must be one integer, not {found}")
        if isinstance(count, DeviceArray):
            if isinstance(indices, np.ndarray):
                raise TypeError(f"{self.name}: a count on a GPU needs the indices to be there too")
            return count
        number = whole_number(f"{self.name}: count", np.asarray(count).item(), 0)
        if number > len(indices):
            raise ValueError(
                f"{self.name}: count is {number}, but there are {len(indices)} indices"
            )
        return number

    def _take_indices_on_device(
        self, indices: DeviceArray, count: DeviceArray | None, stream: Any
    ) -> None:
        if len(indices) > MOST_VALUES:
            raise ValueError(f"{self.name}: a step takes {MOST_VALUES:,} indices at most")
        if not len(indices):
            indices = replace(indices, pointer=0, strides=(4,), dtype=np.dtype(np.int32))
        sources = [indices] if count is None else [indices, count]
        stream = indices.stream_for(stream)
        form = self._device_forms[0].for_indices(self, indices, count)
        owner = indices.owner if count is None else self._counted(indices, count)
        place = indices.pointer, len(indices), 0 if count is None else count.pointer
        exported = indices.stream, None if count is None else count.stream
        with self._waiting_for_jax(sources, 1, stream):
            self.take_indices(form, *place, owner, stream, exported)

    def _counted(self, indices: DeviceArray, count: DeviceArray) -> _CountedIndices:
        """The same object for the same two, which the native module then need not count again."""
        last = self._last_counted() if self._last_counted else None
        if not last or last.owners[0] is not indices.owner or last.owners[1] is not count.owner:
            self._last_counted = weakref.ref(last := _CountedIndices(indices, count))
        return last

    def extend_events(
        self, times: Any, indices: Any, until: Any, fields: Mapping[str, Any]
    ) -> None:
        members, indices = self._split_members(indices)
        positions = as_host_array(self._vector("indices", indices, "iu", "integers"))
        positions = np.ascontiguousarray(positions, np.int64)
        times = in_seconds(f"{self.name}: times", times)
        times = as_host_array(self._vector("times", times, "iuf", "numbers"))
        until = in_seconds(what := f"{self.name}: until", until)
        end = finite_number(what, until) + float(self.clock.rounding_of(until))
        if len(times) != len(positions):
            raise ValueError(
                f"{self.name}: there are {len(times)} times for {len(positions)} indices"
            )
        if not np.isfinite(times).all():
            raise ValueError(f"{self.name}: the events' times must be finite")
        values = self._field_values(fields, len(times))
        values |= {"time": times} if self.spec.exact else {}
        values |= {} if members is None else {"member": members}
        if values:
            self.refuse_spare_labels()
            self._record_maker.require_in_range(positions, members, self._shape[0])
        while True:  # again if another thread has logged steps meanwhile
            clock, first = self.going_on()
            last = clock.steps_until(end)
            steps = steps_of_events(clock, times, first, last, self.spec.exact)
            self._require_between(times, steps, until, first, last)
            if last == first:
                return self.connection.check(self.name)
            if values:
                records = self._record_maker.records(steps, positions, values)
                if self.take_records(records, last - first, first):
                    return
            elif self.take_events(positions, steps - first, last - first, first):
                return

    def _split_members(self, indices: Any) -> tuple[np.ndarray | None, Any]:
        if not self.spec.batch:
            return None, indices
        is_pair = isinstance(indices, tuple) and len(indices) == 2
        if not is_pair or any(map(np.isscalar, indices)):
            raise ValueError(
                f"{self.name} has a batch, so indices must be a tuple of two vectors: "
                "(members, indices)"
            )
        return as_host_array(self._vector("members", indices[0], "iu", "integers")), indices[1]

    def _field_values(self, given: Mapping[str, Any], count: int) -> dict[str, np.ndarray]:
        for field in given:
            if field not in self._field_types:
                raise TypeError(f"{self.name}: {unknown('field', field, self._field_types)}")
        found = {}
        for field, dtype in self._field_types.items():
            what = f"the field {field}"
            if field not in given:
                raise TypeError(f"{self.name}: {what} is missing; give its values as {field}=")
            values = self._vector(what, without_units(given[field], ""), "biuf", "real numbers")
            if len(values) != count:
                raise ValueError(f"{self.name}: {what} has {len(values)} values for {count} events")
            found[field] = fitted(f"{self.name}: {what}", as_host_array(values), dtype)
        return found

    def _require_between(
        self, times: np.ndarray, steps: np.ndarray, until: float, first: int, last: int
    ) -> None:
        clock, _ = self.going_on()
        logged = f"the last step, which ended at {clock.time_of(first):.12g} s"
        if (clock, first) != (self.clock, self.steps):
            logged = (
                f"the start of the trial, from which it goes on at {clock.time_of(first):.12g} s"
            )
        if last >= FOREVER:
            raise ValueError(f"{self.name}: until = {until:.12g} s is too far to count steps")
        if last < first:
            raise ValueError(f"{self.name}: until = {until:.12g} s lies before {logged}")
        if (steps <= first).any():
            early = "is not after" if clock.stamp == "end" else "lies before the end of"
            raise ValueError(f"{self.name}: the event at {times.min():.12g} s {early} {logged}")
        if (steps > last).any():
            raise ValueError(
                f"{self.name}: the event at {times.max():.12g} s falls in a step that ends "
                f"after until = {until:.12g} s"
            )

    def _vector(self, what: str, given: Any, kinds: str, wanted: str, stream: Any = None) -> Rows:
        if isinstance(given, tuple) and given and getattr(given[0], "shape", ()):  # as from `where`
            if len(given) > 1:
                raise ValueError(f"{self.name}: {what} must be a vector, not {len(given)} vectors")
            (given,) = given
        try:
            values = as_array(given, stream)
        except (TypeError, ValueError) as error:
            raise named(self.name, error) from None
        if values.shape[1:] not in ((), (1,)):  # as Torch's nonzero gives them, squeezed or not
            raise ValueError(f"{self.name}: {what} must be a vector, not of shape {values.shape}")
        kind = "f" if values.dtype == BFLOAT16 else values.dtype.kind
        if kind not in kinds and values.nbytes:
            raise TypeError(f"{self.name}: {what} must be {wanted}, not {dtype_name(values.dtype)}")
        return values.reshape(values.shape[:1] or (1,))

    def _refuse_batch(self) -> None:
        if self.spec.batch:
            raise ValueError(f"{self.name} has a batch, so it takes no list of indices")

    def refuse_fields(self) -> None:
        if self._field_types:
            names = listed(self._field_types)
            raise ValueError(f"{self.name} has fields ({names}), so it takes only extend_events")
