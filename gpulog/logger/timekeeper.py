"""Says where each array's next rows go: after its last, after a gap, or at a trial's start."""

import functools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from gpulog.errors import finite_number
from gpulog.format.catalog import Catalog
from gpulog.format.clock import FOREVER, Clock
from gpulog.logger.appenders import Appender
from gpulog.logger.connection import Connection
from gpulog.logger.host_buffer import HostBuffer
from gpulog.logger.ragged import RaggedAppender
from gpulog.logger.spikes import SpikeAppender
from gpulog.logger.time_axis import Reach, TimeAxis
from gpulog.logger.windows import WindowAppender
from gpulog.units import in_seconds

AnyAppender = Appender | RaggedAppender
_FREE = -1  # as an array's `held_until`


@dataclass
class TrialStart:
    reach: Reach | None  # None before the first step
    moved: str | None = None  # the first array that went on from there after a gap


@dataclass
class _Decision:
    """What a held array's next rows will do. It is made in advance, since C cannot ask."""

    earlier_clock: Clock  # which it gets back if no rows come
    clock: Clock
    moved_in: TrialStart | None
    members: int | None


def _is_unplaced(array: AnyAppender) -> bool:
    """Only its first rows will show whether it gets every step, though it was made late."""
    return array.clock.late and not array.steps


def _has_other_members(array: AnyAppender) -> bool:
    """Than its window, which would so count the zeros that stand in for absent ones."""
    return isinstance(array, WindowAppender) and array.members != array.window_members


class Timekeeper:
    """An array that needs a decision is held, and then calls `before_steps` for its next rows.

    A call from C only skips to the array's `held_until`, and frees it. See native/c/target.cpp.
    """

    def __init__(
        self,
        connection: Connection,
        buffer: HostBuffer,
        arrays: Mapping[str, AnyAppender],
        catalog: Catalog,
    ) -> None:
        self._connection, self._buffer, self._arrays = connection, buffer, arrays
        self._without_t0: set[str] = set()
        self._trial: TrialStart | None = None
        self._logged_from_c: set[str] = set()
        self._decisions: dict[str, _Decision] = {}
        self.axis = TimeAxis(buffer.slots.channel_steps)
        self._stored = {
            name: (node.spec.clock, node.steps)
            for name, node in catalog.nodes.items()
            if node.spec.clock and node.spec.has_steps
        }
        for name, (clock, steps) in self._stored.items():
            self.axis.follow(name, clock, base=steps)

    def standings(self) -> dict[str, tuple[Clock, int]]:
        """Each array's clock and steps, also of a stored one that has not been continued."""
        return self._stored | {n: (a.clock, a.steps) for n, a in list(self._arrays.items())}

    def enrol(self, array: AnyAppender, has_t0: bool) -> None:
        stored, _ = self._stored.pop(array.name, (array.clock, 0))
        if stored.ahead != array.clock.ahead:
            self._set_clock(array, array.clock)
        self._follow(array)
        if not has_t0:
            self._without_t0.add(array.name)
        array.before_steps = functools.partial(self._before_steps, array)
        array.going_on = functools.partial(self._next_place, array)
        self.hold(array)

    def _follow(self, array: AnyAppender) -> None:
        counter = array.parts[-1]
        self.axis.follow(array.name, array.clock, counter.number, array.steps - counter.steps)

    def _set_clock(self, array: AnyAppender, clock: Clock) -> None:
        self._buffer.leave_note(json.dumps(["clock", array.name, vars(clock)]))
        array.clock = clock
        if isinstance(array, SpikeAppender) and not array.steps:
            array.follow_clock()
        self._follow(array)

    def set_origin(self, array: AnyAppender, origin: float | None) -> None:
        """For a new array whose maker knows when the recording's first step began."""
        if origin != array.clock.origin or array.clock.late:
            self._set_clock(array, replace(array.clock, origin=origin, late=False))
            self.hold(array)

    def set_trial(self, trial: TrialStart | None) -> None:
        self._trial = trial
        for array in list(self._arrays.values()):
            self.hold(array)

    def _is_undated(self, array: AnyAppender) -> bool:
        return not array.steps and array.name in self._without_t0

    def _next_place(self, array: AnyAppender) -> tuple[Clock, int]:
        """The clock that its next rows would have, and the steps that they would follow."""
        start = self._trial.reach if self._trial else None
        return self._going_on(array, start) if start else (array.clock, array.steps)

    def hold(self, array: AnyAppender) -> None:
        """If its next rows need a decision."""
        is_for_c = array.name in self._logged_from_c and self._connection.is_usable
        if is_for_c:
            self._withdraw_decision(array)
        clock, due = self._next_place(array)
        needs_decision = due > array.steps or clock is not array.clock or _is_unplaced(array)
        array.held_until = due if needs_decision or _has_other_members(array) else _FREE
        if is_for_c and isinstance(array, Appender):
            self._decide(array, clock, due)

    def decide_in_advance_for(self, array: Appender) -> None:
        self._logged_from_c.add(array.name)
        self.hold(array)

    def _decide(self, array: Appender, clock: Clock, due: int) -> None:
        trial, earlier = self._trial, array.clock
        is_unplaced = _is_unplaced(array) and not (trial and trial.reach)
        array.mark_undated(is_unplaced and self._is_undated(array) and not trial)
        if array.held_until == _FREE:
            return
        moves = clock.time_of(due) != earlier.time_of(array.steps) and not clock.ahead
        if clock is not earlier:
            self._set_clock(array, clock)
        moved_in = trial if moves else None
        self._decisions[array.name] = _Decision(earlier, clock, moved_in, array.members)
        if is_unplaced and not self._is_undated(array):
            self._place(array, 1)

    def _withdraw_decision(self, array: AnyAppender) -> None:
        if not (decision := self._decisions.pop(array.name, None)):
            return
        if array.held_until == _FREE:  # its rows have come
            if trial := decision.moved_in:
                trial.moved = trial.moved or array.name
            if isinstance(array, WindowAppender):
                array.window_members = decision.members
        elif array.clock is decision.clock is not decision.earlier_clock and not array.steps:
            self._set_clock(array, decision.earlier_clock)

    def catch_up(self) -> None:
        """With the decisions that rows have followed."""
        for array in [self._arrays[name] for name in list(self._decisions)]:
            if array.held_until == _FREE:
                self._withdraw_decision(array)

    def _going_on(self, array: AnyAppender, start: Reach) -> tuple[Clock, int]:
        """The clock and the steps with which it would go on from `start`."""
        clock, due = array.clock, start.steps_of(array.clock, array.steps)
        if not (self._is_undated(array) and (due or clock.late)):
            return clock, due
        slack = 1e-6 * clock.dt
        is_on_grid = math.isclose(clock.time_of(due), start.time, rel_tol=1e-14, abs_tol=slack)
        if is_on_grid and not clock.late:
            return clock, due
        if clock.start or clock.stop is not None:  # which are on its grid, so that must stay
            return replace(clock, origin=start.origin), clock.steps_until(start.time)
        return replace(clock, t0=start.time, origin=start.origin), 0

    def _go_on_from(self, array: AnyAppender, start: Reach) -> bool:
        """Whether that has moved it."""
        before, (clock, due) = array.clock.time_of(array.steps), self._going_on(array, start)
        if clock is not array.clock:
            self._set_clock(array, clock)
        self._skip(array, due)
        return clock.time_of(due) != before

    def _before_steps(self, array: AnyAppender, count: int) -> None:
        trial = self._trial
        if trial and trial.reach:
            if self._go_on_from(array, trial.reach) and not array.clock.ahead:
                trial.moved = trial.moved or array.name
        elif _is_unplaced(array):
            self._place(array, count)
        if isinstance(array, WindowAppender) and _has_other_members(array):
            array.skip(array.steps, self._buffer.notes_descriptor)
            array.window_members = array.members
        array.held_until = _FREE

    def _place(self, array: AnyAppender, count: int) -> None:
        dt, reach = array.clock.dt, self.axis.reach() or Reach(0.0, 0.0)
        reaches_time, gets_every_step = (abs(count - end / dt) < 1 - 1e-6 for end in reach)
        if not self._is_undated(array):
            if gets_every_step:
                self.set_origin(array, array.clock.t0)
        elif not (reaches_time or gets_every_step or self._trial) and reach.elapsed > dt:
            raise ValueError(
                f"{array.name} was created without t0 when the logger's time had begun to run, "
                f"and that is now {reach.time:.12g} s, so it is unclear when its first row is: "
                "create it with t0=log.time to start it now, or with t0=0 to start it at the "
                "beginning"
            )

    def date_stragglers(self) -> None:
        """For the end of a trial that began before the first step.

        An array without t0 that has not got every step goes on from the trial's start, as it would
        in a later trial. Only now are both known. Exact events have their times, and stay.
        """
        reach, others, stragglers = self.axis.reach(), [], []
        for name, (clock, steps) in self.standings().items():
            if clock.ahead or not steps:
                continue
            is_free = name in self._without_t0 and not (clock.start or clock.stop is not None)
            if reach and is_free and reach.elapsed - steps * clock.dt > (1 - 1e-6) * clock.dt:
                stragglers.append(self._arrays[name])
            else:
                others.append(clock.t0)
        for array in stragglers:
            if isinstance(array, SpikeAppender) and array.spec.exact:
                continue
            if (start := min(others, default=0.0)) != array.clock.t0:
                self._set_clock(array, replace(array.clock, t0=start, origin=start))

    def _skip(self, array: AnyAppender, last: int) -> None:
        if last > array.steps:
            array.skip(last, self._buffer.notes_descriptor)
            self._buffer.limit_notes()

    def cut_windows(self, names: Iterable[str]) -> None:
        """At a trial's edge. An array that is behind has its own cut by the gap that follows."""
        for array in filter(None, map(self._arrays.get, names)):
            clock, steps = array.clock, array.steps
            if clock.over and not clock.ahead and self._next_place(array)[1] == steps:
                array.skip(steps, self._buffer.notes_descriptor)

    def skip_to(self, array: AnyAppender, time: Any) -> None:
        what, clock = f"{array.name}: the time of skip_to", array.clock
        given = in_seconds(what, time)
        time, rounding = finite_number(what, given), float(clock.rounding_of(given))
        self._connection.check(array.name)
        self.refuse_replay(f"{array.name}: skip_to")
        if clock.has_passed(time + rounding, array.steps):
            raise ValueError(
                f"{array.name} cannot skip back to {time:.12g} s: it has already reached "
                f"{clock.time_of(array.steps):.12g} s"
            )
        if (last := clock.steps_until(time + rounding)) >= FOREVER // 2:
            raise ValueError(f"{what}, {time:.12g} s, is too far to count steps")
        self._skip(array, last)
        self.hold(array)

    def refuse_replay(self, what: str) -> None:
        if self._buffer.slots.replays:
            raise RuntimeError(
                f"{what} cannot be called inside `replay`, whose steps count only at its end; "
                "call it before or after `with probe.replay():`"
            )
