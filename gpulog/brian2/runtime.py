"""Runtime mode, in which Python sees the arrays and makes each step."""

import functools
from collections.abc import Callable
from typing import Any

import brian2
import numpy as np

from gpulog.brian2.timing import begin_run, end_run
from gpulog.brian2.track import PAIRS, Track, first_index, pairs_of


def _span(group: Any) -> tuple[int, int]:
    first = first_index(group)
    return first, first + len(group)


def _current_pairs(synapses: Any) -> dict[str, np.ndarray]:
    return pairs_of(synapses, *(synapses.variables[name].get_value() for name in PAIRS))


class _Computer(brian2.StateMonitor):
    """Has Brian2 compute variables when it is asked, and so has no place in the schedule."""

    def run(self) -> None:
        pass

    def compute(self) -> None:
        self.resize(0)
        super().run()


class _Rows:
    def __init__(self, monitor: Any, tracks: list[Track]) -> None:
        self._stored = [track for track in tracks if track.is_stored_densely]
        self._computed = [track for track in tracks if not track.is_stored_densely]
        if names := [track.variable for track in self._computed]:
            self._computer = _Computer(tracks[0].group, names, record=True, when=monitor.when)
            monitor.contained_objects.append(self._computer)

    def prepare(self, name: str, run_namespace: Any) -> list[Any]:
        """Returns the monitor's code objects, of which it needs none."""
        self._sources = [
            (track, track.group.variables[track.variable].get_value()[slice(*_span(track.group))])
            for track in self._stored
        ]
        return []

    def take(self) -> None:
        for track, values in self._sources:
            track.put(values)
        if self._computed:
            self._computer.compute()
            for track in self._computed:
                track.put(self._computer.variables[track.variable].get_value()[0])


class _Spikes(brian2.BrianObject):
    def __init__(self, track: Track, slot: dict[str, Any]) -> None:
        super().__init__(**slot, name="gpulog_operation*")
        self._track = track

    def before_run(self, run_namespace: Any) -> None:
        group = self._track.group
        self._span = _span(group)
        self._fired = group.variables["_spikespace"].get_value()  # their number comes last

    def run(self) -> None:
        fired, (first, end) = self._fired[: self._fired[-1]], self._span
        if end - first < len(self._fired) - 1:
            fired = fired[(fired >= first) & (fired < end)] - first
        self._track.put(fired)


class Runtime:
    """What a monitor asks of its mode. `Project` answers the same for a standalone one."""

    rows, spikes = _Rows, _Spikes

    def admit(self, track: Track) -> None:
        track.check()

    def start_run(self, network: Any, activity: dict[Track, bool]) -> Callable[[], None]:
        for track, is_active in activity.items():
            has_pairs = isinstance(track.group, brian2.Synapses)
            pairs = functools.partial(_current_pairs, track.group) if has_pairs else None
            track.expect(is_active, float(track.clock.dt_), len(track.group), pairs)
        shift = begin_run(tracks := list(activity), float(network.t_))
        return lambda: end_run(tracks, float(network.t_) + shift)
