"""One recorded variable and its array, in any of Brian2's modes."""

import math
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import brian2
import numpy as np

from gpulog.errors import positive_number
from gpulog.format.clock import Clock
from gpulog.logger.logger import Logger, recorder_of
from gpulog.logger.settings import plan_array, plan_spikes
from gpulog.logger.variables import spike_options

SPIKES = "spikes"
PAIRS = ("_synaptic_pre", "_synaptic_post")  # the variables in which synapses have their ends
_NEED_A_SIZE = ("ids", "coords", "select", "reduce", "chunkshape")
_ENDS = ("source", "target")
Pairs = Callable[[], dict[str, np.ndarray]]


def first_index(group: Any) -> int:
    """In its parent's arrays. Any other group's `start` would be a variable of its model."""
    return group.start if isinstance(group, brian2.Subgroup) else 0


def next_tick(time: float, dt: float) -> int:
    """The first step of a clock that begins at `time` or later, as Brian2 rounds it."""
    return math.ceil(time / dt - brian2.Clock.epsilon_dt)


def require_dt(path: str, first: float, now: float) -> None:
    if not math.isclose(first, now):
        raise ValueError(f"{path} has dt = {first:g} s, so it cannot go on with {now:g} s")


def pairs_of(synapses: Any, pre: np.ndarray, post: np.ndarray) -> dict[str, np.ndarray]:
    """As `synapses.i` and `.j`, which count from the start of a subgroup."""
    first_pre, first_post = (synapses.variables[f"_{end}_offset"].get_value() for end in _ENDS)
    return {"pre": pre - int(first_pre), "post": post - int(first_post)}


def _known_size(group: Any) -> int:
    """0 for synapses that are not connected yet, or that a standalone project will connect."""
    try:
        return len(group)
    except NotImplementedError:
        return 0


def _are_equal(one: Any, other: Any) -> bool:
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_are_equal(one[key], other[key]) for key in one)
    return np.array_equal(one, other)


def _tolerance_in_si(path: str, given: Any, dim: Any) -> float:
    if getattr(given, "dim", brian2.units.fundamentalunits.DIMENSIONLESS) is not dim:
        unit = f"the unit {brian2.get_unit(dim)!r}" if not dim.is_dimensionless else "no unit"
        raise ValueError(
            f"{path} has {unit}, and so must its tolerance, which is {given!r}; variables with "
            'different units take a dict, such as {"v": 0.005 * mV, "I": 1 * pA}'
        )
    is_quantity = isinstance(given, brian2.Quantity)
    return positive_number(f"{path}: tolerance", np.asarray(given)[()] if is_quantity else given)


class Track:
    """One variable and its array. Arrays that are stamped at the end come from formats 1 and 2."""

    put: Callable[[Any], None]  # takes a step's values, or the indices of its spikes

    def __init__(
        self, log: Logger, name: str, group: Any, variable: str, clock: Any, options: dict[str, Any]
    ) -> None:
        self.log, self.recorder, self.path = log, recorder_of(log), f"{name}/{variable}"
        self.group, self.variable, self.clock = group, variable, clock
        if not hasattr(clock, "dt_"):
            raise ValueError(f"{self.path} needs a clock with a dt, not {clock!r}")
        self._is_spikes = variable == SPIKES
        self.options = spike_options(options) if self._is_spikes else dict(options)
        if not self._is_spikes:
            about = group.variables[variable]
            units = "" if about.dim.is_dimensionless else str(brian2.get_unit(about.dim))
            self.options |= {"dtype": about.dtype, "units": units}
            if (given := options.get("tolerance")) is not None:
                self.options["tolerance"] = _tolerance_in_si(self.path, given, about.dim)
        self._stored = self.recorder.registry.resumable(self.path)
        self.array: Any = None
        self.repeats = False
        self.columns: tuple[int, list[int]] | None = None  # as of the first run
        self.expect(is_active=False, dt=float(clock.dt_), size=_known_size(group))

    def expect(self, is_active: bool, dt: float, size: int, pairs: Pairs | None = None) -> None:
        """Says what holds in the run that is about to begin. `pairs` are those of synapses."""
        self.is_active, self.dt, self._size, self._pairs = is_active, dt, size, pairs
        self.lateness = 0  # steps by which a standalone clock rounds the run's time further up

    def check(self) -> None:
        """The array itself waits for the first run, which gives it its time."""
        if not self._stored and not self.array:
            self.recorder.registry.require_free(self.path)
        size, options = self._size, self.options | {"dt": self.dt}
        if not size:
            size, options = 1, options | dict.fromkeys(_NEED_A_SIZE)
        if self._is_spikes:
            plan_spikes(self.path, size, **options)
        else:
            stored = self._stored.spec.compression if self._stored else None
            plan_array(self.path, size, compression=self.recorder.compression or stored, **options)

    def take_over(self, earlier: "Track") -> None:
        """Goes on with the array of a project that `device.reinit()` has ended."""
        before, own = earlier.options, self.options
        for option in sorted(before.keys() | own.keys()):
            if not _are_equal(before.get(option), own.get(option)):
                raise ValueError(f"{self.path} cannot go on with other values for {option}")
        self.array, self.columns = earlier.array, earlier.columns

    def require_same_columns(self) -> None:
        """Each run of a standalone project makes its synapses anew."""
        sums = [zlib.crc32(ends.data) for ends in self._pairs().values()] if self._pairs else []
        if not self.array:
            self.columns = self._size, sums
        elif self.columns != (self._size, sums):
            raise ValueError(
                f"{self.path} cannot go on with other neurons or synapses than it began with; "
                "call seed(1) before a random connect(), so that each run makes the same"
            )

    def _with_pairs(self) -> dict[str, Any]:
        """The options. An array that was stored without the pairs goes on without them."""
        given, reduce = self.options.get("coords"), self.options.get("reduce")
        if not self._pairs or reduce is not None or not isinstance(given, Mapping | None):
            return self.options
        pairs = self._pairs()
        if self._stored:
            pairs = {key: pairs[key] for key in pairs if key in (self._stored.spec.coords or ())}
        return self.options | {"coords": {**pairs, **(given or {})}}

    def _make(self, dt: float, t0: float, stamp: str) -> None:
        create: Any = self.log.create_spikes if self._is_spikes else self.log.create_array
        create(self.path, self._size, dt=dt, t0=t0, stamp=stamp, **self._with_pairs())
        self.array = self.recorder.appenders[self.path]
        self._steps_at_first = self.array.steps

    def continue_stored(self) -> None:
        if not self.array and self._stored and (clock := self._stored.spec.clock):
            self._make(clock.dt, clock.t0, clock.stamp)

    def create(self, time: float, stamp: str) -> None:
        """The rows that `every` keeps lie on its multiples, as those of a slower clock would."""
        first = next_tick(time, self.dt) + self.lateness - (stamp == "end")
        every = self.options.get("every", 1)
        self._make(self.dt, (first - first % every) * self.dt, stamp)

    def lead(self, time: float) -> int:
        """By how many steps its next row would come after the one that is due at `time`."""
        clock, steps = self.array.going_on()
        due = next_tick(time, clock.dt) + self.lateness
        return round(clock.stamp_of(steps + 1) / clock.dt) - due

    def prepare(self, now: float) -> None:
        clock: Clock = self.array.clock
        if self.is_active:
            require_dt(self.path, clock.dt, self.dt)
        # A rewind to the network's time keeps a row that is stamped with that time.
        is_as_stored = bool(self._stored) and self.array.going_on()[1] == self._steps_at_first
        self.repeats = is_as_stored and clock.stamp == "end" and self.lead(now) == 1
        self.put = self._pass_over if self.repeats else self._taker()

    def _taker(self) -> Any:
        return self.array.append_indices if self._is_spikes else self.array.append

    def _pass_over(self, _: Any) -> None:
        self.put = self._taker()

    def skip_to(self, time: float) -> None:
        if (missed := -self.lead(time)) > 0:
            clock, steps = self.array.going_on()
            self.recorder.timekeeper.skip_to(self.array, clock.time_of(steps + missed))

    @property
    def is_stored_densely(self) -> bool:
        """Whether it lies in an array with a value for each neuron. Brian2 computes the others."""
        variables = self.group.variables
        index = "_sub_idx" if first_index(self.group) else "_idx"
        is_array = isinstance(variables[self.variable], brian2.core.variables.ArrayVariable)
        return is_array and variables.indices[self.variable] == index
