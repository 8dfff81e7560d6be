"""A standalone project that records: the runs that a script plans, and their execution.

Python's `run` only writes code. So what a run needs from Python is noted then, and done when the
project, which runs in this process, has come to that run and pauses.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import brian2

from gpulog.brian2 import library
from gpulog.brian2.execution import Execution, PlannedRun
from gpulog.brian2.internals import allocate_once, instead_of_a_process, require_internals, route
from gpulog.brian2.taps import CODE, Rows, Spikes, Taps, add_templates
from gpulog.brian2.track import Track, require_dt

_PLAIN_COMMANDS = ("./main", ["./main"])
_projects: dict[str, "Project"] = {}  # the latest of each kind of device
# Those of projects that `device.reinit()` has ended, by logger and name, while the logger is open.
_ended_tracks: dict[tuple[Any, str], Track] = {}


@dataclass
class _FirstActiveRun:
    dt: float
    connections: int


def _connections(device: Any, group: Any) -> int:
    """The number of its `connect` calls so far."""
    makers = (own for own in device.code_objects.values() if "synapses_create" in own.template_name)
    pre = group.variables.get("_synaptic_pre")
    return sum(own.variables.get("_synaptic_pre") is pre for own in makers)


class Project:
    """What a monitor asks of its mode, as `Runtime` has it."""

    def __init__(self, device: Any, is_cuda: bool) -> None:
        self._device, self._is_cuda = device, is_cuda
        self._queue = device.main_queue
        self.tracks: list[Track] = []
        self._taps = Taps(device, self._is_cuda, self.tracks)
        self._runs: list[PlannedRun] = []
        self._first_runs: dict[Track, _FirstActiveRun] = {}
        self._trials: dict[Any, Any] = {}  # for each logger, that in which its runs were planned
        self._is_linked = False
        add_templates(device.code_object_class().templater)
        device.headers.append(f'"{CODE / "project.h"}"')
        device.extra_compile_args += ["-fPIC", "-fno-semantic-interposition"]
        route(device, {"compile_source": self._compile, "run": self._run})

    @property
    def is_current(self) -> bool:
        return self._device.main_queue is self._queue  # `reinit` makes another

    def admit(self, track: Track) -> None:
        if earlier := _ended_tracks.get((track.recorder, track.path)):
            track.take_over(earlier)
        track.check()
        _ended_tracks.pop((track.recorder, track.path), None)
        self.tracks.append(track)

    def rows(self, monitor: Any, tracks: list[Track]) -> Rows:
        return Rows(self._taps, tracks)

    def spikes(self, track: Track, slot: dict[str, Any]) -> Spikes:
        return Spikes(self._taps, track, slot)

    def start_run(self, network: Any, activity: dict[Track, bool]) -> Callable[[], None]:
        tracks, recorder = list(activity), next(iter(activity)).recorder
        if not self.is_current:
            raise ValueError(f"{tracks[0].path}: its monitor was made before device.reinit()")
        self._trials.setdefault(recorder, recorder.trials.current)
        self._require_trials(also_none=True)
        for track in filter(activity.get, tracks):
            self._require_unchanged(track)
        allocate_once(self._device)
        pause = functools.partial(self._taps.pause, run=len(self._runs), network=network)
        self._runs.append({track: (activity[track], float(track.clock.dt_)) for track in tracks})
        pause("AT_START", tracks=tracks)
        return functools.partial(pause, "AT_END", tracks=tracks)

    def _require_unchanged(self, track: Track) -> None:
        """The project would find these too, but only after its earlier runs."""
        now = _FirstActiveRun(float(track.clock.dt_), _connections(self._device, track.group))
        first = self._first_runs.setdefault(track, now)
        require_dt(track.path, first.dt, now.dt)
        if first.connections != now.connections:
            raise ValueError(f"{track.path} cannot take synapses that are made after its first run")

    def _require_trials(self, also_none: bool = False) -> None:
        """A trial around a `run` that only writes code would get none of its rows."""
        for recorder, trial in self._trials.items():
            if trial is not recorder.trials.current and (trial or also_none):
                raise ValueError(
                    "with build_on_run=False, run() makes no step, so a trial around it would be "
                    "empty; put `with log.trial():` around device.build() or device.run()"
                )

    def _compile(self, compile_source: Any, directory: str, *others: Any, **options: Any) -> None:
        if not self._runs:
            return compile_source(directory, *others, **options)
        self._require_trials()
        library.remove_foreign_objects(Path(directory))
        compile_source(directory, *others, **options)
        self._link(Path(directory))

    def _link(self, folder: Path) -> None:
        library.link(self._device, folder, self._is_cuda)
        self._is_linked = True

    def _run(self, run: Any, *arguments: Any, **options: Any) -> None:
        if not self._runs:
            return run(*arguments, **options)
        self._require_trials()
        self._trials.clear()  # from now on, each execution may be in a trial of its own
        if (command := brian2.prefs.devices.cpp_standalone.run_cmd_unix) not in _PLAIN_COMMANDS:
            raise ValueError(
                f"a project that records runs in the logger's process, so not as {command!r}; "
                "start Python itself that way, and leave run_cmd_unix alone"
            )
        for planned in self._runs:
            for track, (is_active, _) in planned.items():
                if is_active:
                    track.recorder.connection.check(track.path)
        with instead_of_a_process(self._execute):
            run(*arguments, **options)

    def _execute(self, command: list[str], stdout: Any = None) -> int:
        """Brian2 has changed to the project's folder."""
        if not self._is_linked:  # as after `build(compile=False)`
            self._link(Path.cwd())
        gpu = self._device.gpu_id if self._is_cuda else None
        execution = Execution(self.tracks, self._runs, gpu)
        try:
            execution.run(command, stdout)
        finally:
            self._device.has_been_run |= execution.has_results
        return 0


def project_of(device: Any, group: Any) -> Project:
    """The checks come first, since a new project changes the device."""
    is_cuda = require_internals(device)
    if group.clock.variables["t"] not in device.arrays:
        raise ValueError(
            f"{group.name} is no part of the standalone project: "
            "make it after set_device(), and after any device.reinit()"
        )
    project = _projects.get(kind := type(device).__name__)
    if not (project and project.is_current):
        ended = project.tracks if project else []
        _projects[kind] = project = Project(device, is_cuda)
        _ended_tracks.update({(own.recorder, own.path): own for own in ended if own.array})
        for key in [key for key, own in _ended_tracks.items() if own.recorder.is_closed]:
            del _ended_tracks[key]
    return project
