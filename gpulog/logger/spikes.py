"""Takes spikes: as a count for each neuron, as the indices of those that fired, or as events."""

from typing import Any

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import BFLOAT16
from gpulog.cuda.exporters import as_host_array
from gpulog.errors import finite_number
from gpulog.format.clock import FOREVER
from gpulog.logger.appenders import Appender
from gpulog.logger.layout import Rows
from gpulog.logger.names import named
from gpulog.units import in_seconds


class SpikeAppender(Appender):
    @property
    def row_text(self) -> str:
        return f"{self._shape} spike counts"

    def _operation(self) -> native.Operation:
        return native.Operation.SPIKES

    def _check_dtype(self, given: Rows) -> None:
        if given.dtype.kind not in "biuf" and given.dtype != BFLOAT16:
            raise TypeError(
                f"{self.name} takes spike counts as bools, integers or floats, not {given.dtype}"
            )

    def append_indices(self, indices: Any) -> None:
        self.take_events(self._positions(indices), None, 1, None)

    def extend_events(self, times: Any, indices: Any, until: Any) -> None:
        positions = self._positions(indices)
        times = self._vector("times", in_seconds(f"{self.name}: times", times), "iuf", "numbers")
        until = in_seconds(what := f"{self.name}: until", until)
        end = finite_number(what, until) + float(self.clock.rounding_of(until))
        if len(times) != len(positions):
            raise ValueError(
                f"{self.name}: there are {len(times)} times for {len(positions)} indices"
            )
        if not np.isfinite(times).all():
            raise ValueError(f"{self.name}: the events' times must be finite")
        while True:  # again if another thread has logged steps meanwhile
            clock, first = self.going_on()
            steps, last = clock.steps_holding(times), clock.steps_until(end)
            self._require_between(times, steps, until, first, last)
            if last == first:
                return self.connection.check(self.name)
            if self.take_events(positions, steps - first, last - first, first):
                return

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

    def _vector(self, what: str, given: Any, kinds: str, wanted: str) -> np.ndarray:
        if (
            isinstance(given, tuple) and given and getattr(given[0], "shape", ())
        ):  # as numpy.where gives
            if len(given) > 1:
                raise ValueError(f"{self.name}: {what} must be a vector, not {len(given)} vectors")
            (given,) = given
        try:
            values = as_host_array(given)
        except (TypeError, ValueError) as error:
            raise named(self.name, error) from None
        if values.shape[1:] not in ((), (1,)):  # as Torch's nonzero gives them, squeezed or not
            raise ValueError(f"{self.name}: {what} must be a vector, not of shape {values.shape}")
        if values.dtype.kind not in kinds and values.size:
            raise TypeError(f"{self.name}: {what} must be {wanted}, not {values.dtype}")
        return values.reshape(-1)

    def _positions(self, indices: Any) -> np.ndarray:
        if self.spec.batch:
            raise ValueError(f"{self.name} has a batch, so it takes rows of counts and no events")
        return np.ascontiguousarray(self._vector("indices", indices, "iu", "integers"), np.int64)
