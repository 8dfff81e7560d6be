"""Notes which steps each array is given in a trial, and leaves the note for the writer."""

import contextlib
import json
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from gpulog.errors import WriteError
from gpulog.format.trials import Trial, member_count
from gpulog.logger.appenders import Appender
from gpulog.logger.attributes import storable
from gpulog.logger.connection import Connection
from gpulog.logger.host_buffer import HostBuffer
from gpulog.logger.time_axis import Reach
from gpulog.logger.timekeeper import AnyAppender, Timekeeper, TrialStart


@dataclass
class _Unfinished:
    labels: dict[str, Any]
    start: TrialStart
    steps_before: dict[str, int]  # of the arrays that had any
    member_labels: list[str] = field(default_factory=list)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "_Unfinished":
        reach, moved = stored["start"]["reach"], stored["start"]["moved"]
        start = TrialStart(Reach(*reach) if reach else None, moved)
        return cls(stored["labels"], start, stored["steps_before"], stored.get("member_labels", []))

    def has_labels(self, labels: dict[str, Any], member_labels: list[str]) -> bool:
        """As text, in which NaN equals itself."""
        is_same = json.dumps(labels, sort_keys=True) == json.dumps(self.labels, sort_keys=True)
        return is_same and set(member_labels) == set(self.member_labels)


def _lists_for_members(given: Any) -> dict[str, list[Any]]:
    if not isinstance(given, Mapping):
        raise TypeError(
            'trial takes the members\' labels as a dict, such as {"digit": labels}, not as a '
            f"{type(given).__name__}"
        )
    lists = {}
    for key, values in given.items():
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, Sequence) or isinstance(values, str | bytes):
            raise TypeError(
                f"label {key!r} needs a value for each member, not one {type(values).__name__}; "
                "give a label of the whole trial as a keyword"
            )
        lists[key] = list(values)
    if len(lengths := set(map(len, lists.values()))) > 1 or 0 in lengths:
        found = ", ".join(f"{key!r} has {len(values)}" for key, values in lists.items())
        raise ValueError(f"each label needs one value for each member, and at least one: {found}")
    return storable("the members' labels", lists)


class Trials:
    """`interrupted` is the trial that was open at the checkpoint from which the file resumes."""

    def __init__(
        self,
        connection: Connection,
        buffer: HostBuffer,
        arrays: Mapping[str, AnyAppender],
        timekeeper: Timekeeper,
        interrupted: dict[str, Any] | None,
    ) -> None:
        self._connection, self._buffer, self._arrays = connection, buffer, arrays
        self._timekeeper = timekeeper
        self._open: _Unfinished | None = None
        # Those who will make arrays whose batch is not known yet.
        self.unknown_batches: weakref.WeakSet[Any] = weakref.WeakSet()
        # Simulations that know their time. At a trial's edges, each is asked to `catch_up`.
        self.followers: list[Any] = []
        self._interrupted = _Unfinished.from_json(interrupted) if interrupted else None

    @property
    def is_open(self) -> bool:
        return self._open is not None

    @property
    def current(self) -> object | None:
        """Tells the open trial from any other."""
        return self._open

    @property
    def members(self) -> int | None:
        """How many the open trial has labels for, if it has such labels."""
        return member_count(self._open.labels, self._open.member_labels) if self._open else None

    def _batched(self) -> list[Appender]:
        arrays = list(self._arrays.values())
        return [array for array in arrays if isinstance(array, Appender) and array.spec.batch]

    def tell_members(self, array: Appender) -> None:
        """Has it take rows of the open trial's members, unless it is logged ahead of the trial."""
        batch = array.spec.batch
        count = None if self.members == batch else self.members
        if batch and not array.clock.ahead and (count or array.members):
            array.members = count or batch  # so that the next call mends what Ctrl-C leaves
            note = ["members", array.number, array.steps, min(count or batch, batch)]
            self._buffer.leave_note(json.dumps(note))
            array.expect_members(count)
            self._timekeeper.hold(array)

    def _set_open(self, trial: _Unfinished | None) -> None:
        self._open = trial
        self._timekeeper.set_trial(trial.start if trial else None)
        for array in self._batched() if self._connection.is_usable else ():
            self.tell_members(array)

    def _refuse_spare_labels(self, count: int | None) -> None:
        """At once, if no array could take the trial's rows. Else those that cannot refuse them."""
        largest = max(self._batched(), key=lambda array: array.spec.batch or 0, default=None)
        if count and largest and count > (largest.spec.batch or 0) and not self.unknown_batches:
            raise ValueError(
                f"the trial has labels for {count} members, but {largest.name} has a batch of "
                f"{largest.spec.batch}, and no array has a larger one"
            )

    def has_steps_of(self, name: str) -> bool:
        """Whether the array has taken a step in the open trial."""
        before = self._open.steps_before.get(name, 0) if self._open else None
        return before is not None and self._arrays[name].steps > before

    @property
    def start(self) -> Reach | None:
        """Of the open trial, unless it began before the first step."""
        return self._open.start.reach if self._open else None

    def take_in_last_step(self, names: list[str]) -> None:
        """Lets the open trial begin with the last step of these arrays, which a rewind has kept."""
        names = [name for name in names if not self.has_steps_of(name)]
        if names and (trial := self._open) and (start := self.start):
            dt = min(self._arrays[name].clock.dt for name in names)
            trial.start.reach = Reach(start.time - dt, start.elapsed - dt)
            trial.steps_before |= {name: self._arrays[name].steps - 1 for name in names}

    def cut_windows_at_start(self, names: list[str]) -> None:
        """Of the open trial. In one that is resumed, an array may be past that."""
        windowed = (name for name in names if self._open and self._arrays[name].clock.over)
        self._timekeeper.cut_windows(name for name in windowed if not self.has_steps_of(name))

    def _cut_windows_after_error(self) -> None:
        """Such a trial is not listed, but has an edge all the same."""
        if self._connection.is_usable and not self._buffer.slots.replays:
            with contextlib.suppress(WriteError):  # which the next call raises
                self._timekeeper.cut_windows(filter(self.has_steps_of, list(self._arrays)))

    def for_checkpoint(self) -> dict[str, Any] | None:
        trial = self._open or self._interrupted
        return asdict(trial) if trial else None

    @contextlib.contextmanager
    def trial(self, labels: dict[str, Any], for_members: Any = None) -> Iterator[None]:
        self._connection.check("trial")
        if self.is_open:
            raise RuntimeError("a trial cannot begin inside another trial: end that one first")
        lists = {} if for_members is None else _lists_for_members(for_members)
        if twice := lists.keys() & labels.keys():
            raise ValueError(f"the label {min(twice)!r} is given for the members and for the trial")
        labels = lists | labels
        if taken := labels.keys() & {"start", "stop"}:
            raise ValueError(f"a label cannot be called {min(taken)!r}: each trial has that time")
        labels = {key: storable(f"label {key!r}", value) for key, value in labels.items()}
        self._refuse_replay()
        self._refuse_spare_labels(member_count(labels, list(lists)))
        captured, trial = self._captured_samples(), self._begin(labels, list(lists))
        try:
            self._set_open(trial)
            self.cut_windows_at_start(list(self._arrays))
            yield
            self._let_followers_catch_up()
        except BaseException:
            self._cut_windows_after_error()
            raise
        finally:
            self._set_open(None)
        self._connection.check("trial")
        self._refuse_replay()
        if self._captured_samples() > captured and self._steps() == trial.steps_before:
            raise RuntimeError(
                "a trial's samples were only captured, and are no steps yet; "
                "put `with log.trial():` around `with probe.replay():`"
            )
        if not trial.start.reach:
            self._timekeeper.date_stragglers()
        self._end(trial)

    def _steps(self) -> dict[str, int]:
        return {name: steps for name, (_, steps) in self._timekeeper.standings().items() if steps}

    def _begin(self, labels: dict[str, Any], member_labels: list[str]) -> _Unfinished:
        interrupted, self._interrupted = self._interrupted, None
        if interrupted and interrupted.has_labels(labels, member_labels):
            return interrupted
        self._let_followers_catch_up()
        start = TrialStart(self._timekeeper.axis.reach())
        return _Unfinished(labels, start, self._steps(), member_labels)

    def _let_followers_catch_up(self) -> None:
        for follower in self.followers:
            follower.catch_up()

    def _captured_samples(self) -> int:
        arrays = list(self._arrays.values())
        return sum(array.captured_samples for array in arrays if isinstance(array, Appender))

    def _refuse_replay(self) -> None:
        if self._buffer.slots.replays:
            raise RuntimeError(
                "a trial cannot begin or end inside `replay`, whose steps count only at its end; "
                "put `with log.trial():` around `with probe.replay():`"
            )

    def add(self, labels: dict[str, Any], steps: int) -> None:
        """The last `steps` of every array were a trial, which an earlier process may have begun."""
        self._connection.check("trial")
        if self._arrays:
            before = {name: count - steps for name, count in self._steps().items()}
            self._end(_Unfinished(labels, TrialStart(None), before))

    def _end(self, trial: _Unfinished) -> None:
        standings, reach = self._timekeeper.standings(), trial.start.reach
        given: dict[str, Any] = {}
        for name, (clock, steps) in standings.items():
            before = trial.steps_before.get(name, 0)
            first = reach.steps_of(clock, before) if reach and steps > before else before
            if steps > first and not clock.ahead:
                given[name] = first, steps
        if reach and trial.start.moved:
            self._require_a_leader(trial, reach, given)
        beginnings = (standings[name][0].time_of(first) for name, (first, _) in given.items())
        stop = self._timekeeper.axis.time
        start = reach.time if reach else min(beginnings, default=stop)
        stored = Trial(start, max(start, stop), trial.labels, given, trial.member_labels)
        self._timekeeper.cut_windows(given)
        # The writer stores the trial once these nodes have committed these steps.
        live = (self._arrays[name] for name in given if name in self._arrays)
        needs = {part.name: part.steps for array in live for part in array.parts}
        self._buffer.leave_note(json.dumps(["trial", needs, vars(stored)]))

    def _require_a_leader(self, trial: _Unfinished, start: Reach, given: dict[str, Any]) -> None:
        """One that was logged in advance has set a start that is no time of the simulation."""
        standings, before = self._timekeeper.standings(), trial.steps_before
        leaders = [name for name in before if start.is_reached_by(standings[name][0], before[name])]
        if leaders and given.keys().isdisjoint(leaders):
            raise ValueError(
                f"{trial.start.moved} went on from the trial's start at {start.time:.12g} s, after "
                f"a gap, but {leaders[0]}, which set that start, got no step in the trial; if it "
                "is logged in advance, create it with ahead=True, and if the gap is meant, call "
                "skip_to(log.time) on the other arrays before the trial"
            )
