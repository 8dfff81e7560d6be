"""Where a model's steps lie in the recording. All monitors of one model and logger share this."""

import math
import weakref
from typing import Any, ClassVar

from gpulog.genn.sources import Source, report_assigned_timesteps, runtime_of
from gpulog.logger.appenders import Appender
from gpulog.logger.recorder import Recorder


def seconds_per_step(model: Any) -> float:
    return model.dt / 1000


class Track:
    """One array. Its positions are the recording's times in steps of the model."""

    def __init__(self, array: Appender, source: Source) -> None:
        self.array, self.source = array, source
        self.first = round(array.clock.t0 / array.clock.dt)

    @property
    def position(self) -> int:
        """At which its next step would begin. An open trial may have put that after its end."""
        return self.first + self.array.going_on()[1]


class Timeline:
    """A position is the model's `timestep` plus an offset, which is 0 until that is turned back."""

    _all: ClassVar[weakref.WeakSet["Timeline"]] = weakref.WeakSet()

    def __init__(self, recorder: Recorder, model: Any, paths: list[str]) -> None:
        self._recorder, self._model = recorder, weakref.ref(model)
        self._runtime = weakref.ref(runtime_of(model))
        self.dt, self._key = seconds_per_step(model), f"genn {paths[0]}"
        self.offset: int = recorder.remember(self._key, 0)
        # As it was last seen. In a file that is continued, that was at the arrays' end.
        self.timestep: int = max(self._stored_timesteps(paths), default=model.timestep)
        self.tracks: weakref.WeakSet[Track] = weakref.WeakSet()
        # It changes whenever a sample can no longer just follow the one before.
        self.stretch = 0
        self._assigned = math.inf  # to the model's timestep, since that was last seen
        self._all.add(self)
        report_assigned_timesteps(model.__class__, self._note_assignment)

    @classmethod
    def _note_assignment(cls, model: Any, timestep: int) -> None:
        for timeline in list(cls._all):
            if timeline.is_of(model):
                timeline._assigned = timestep  # noqa: SLF001
                timeline.stretch += 1

    @classmethod
    def of(cls, recorder: Recorder, model: Any, paths: list[str]) -> "Timeline":
        """For a new monitor, whose arrays have these paths."""
        for known in recorder.trials.followers:
            if isinstance(known, cls) and known.is_of(model):
                known.admit(runtime_of(model), paths)
                return known
        recorder.trials.followers.append(timeline := cls(recorder, model, paths))
        return timeline

    def is_of(self, model: Any) -> bool:
        return self._model() is model

    def admit(self, runtime: Any, paths: list[str]) -> None:
        stored = self._stored_timesteps(paths)
        if not stored and not self.is_turned_back(runtime):
            self.follow(runtime)
        self.timestep = max([self.timestep, *stored])

    def _stored_timesteps(self, paths: list[str]) -> list[int]:
        """At which those arrays end that an earlier opening has left."""
        found = []
        for node in filter(None, map(self._recorder.registry.resumable, paths)):
            first = node.spec.clock.t0 / self.dt if node.spec.clock else 0.0
            if not math.isclose(first, round(first), abs_tol=1e-6):
                raise ValueError(
                    f"{node.spec.name} cannot be continued: its t0 is no whole step of the model"
                )
            found.append(max(0, round(first) + node.steps - self.offset))
        return found

    @property
    def position(self) -> int:
        return self.offset + self.timestep

    def origin(self, t0: float) -> float:
        """When the recording's first step began, for a new array that starts at `t0`."""
        if reach := self._recorder.timekeeper.axis.reach():
            return reach.origin
        return min([t0, *(track.array.clock.t0 for track in self.tracks)])

    def least_timestep(self, runtime: Any) -> int:
        """Its present one, or the last that was assigned to it since it was seen."""
        return int(min(runtime.timestep, self._assigned))

    def is_turned_back(self, runtime: Any) -> bool:
        return self.least_timestep(runtime) < self.timestep or runtime is not self._runtime()

    def follow(self, runtime: Any) -> None:
        """After a reset, the model's time 0 lies where it was last seen."""
        timestep, offset, before = runtime.timestep, self.offset, self.timestep
        if self.is_turned_back(runtime):
            offset, before = self.position, 0
        if timestep > before and self._recorder.trials.start and self.tracks:
            # Other arrays may have run on, and so have given the trial a later start.
            offset = max(offset, min(track.position for track in self.tracks) - before)
        self.stretch += offset != self.offset
        self._recorder.remember(self._key, offset)
        self.offset, self.timestep, self._runtime = offset, timestep, weakref.ref(runtime)
        self._assigned = math.inf

    def skip(self, track: Track, position: int) -> None:
        if position > track.position:
            time = track.array.clock.time_of(position - track.first)
            self._recorder.timekeeper.skip_to(track.array, time)

    def catch_up(self) -> None:
        """At a trial's edge, so that steps without a sample count on their own side of it."""
        self.stretch += 1
        model = self._model()
        if self.tracks and model is not None and (runtime := runtime_of(model)) is not None:
            self.follow(runtime)
            for track in list(self.tracks):
                self.skip(track, self.position)
