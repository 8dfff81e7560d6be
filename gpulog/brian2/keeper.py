"""Hears of each run of a network, on behalf of its monitors."""

import inspect
from collections.abc import Callable
from typing import Any

import brian2

from gpulog.brian2.track import Track

# Takes a network and whether each of its tracks is active. Returns what to call after the run.
StartRun = Callable[[Any, dict[Track, bool]], Callable[[], None]]


def _running_network() -> Any:
    """Brian2 does not tell an object which network is calling it."""
    frame: Any = inspect.currentframe()
    while not isinstance(network := frame.f_locals.get("self"), brian2.Network):
        frame = frame.f_back
    return network


class Keeper(brian2.BrianObject):
    """It is active while its monitor is paused. A network's first works for all of its logger."""

    active = property(lambda self: True, lambda self, value: None)

    def __init__(self, monitor: Any, tracks: list[Track], start_run: StartRun) -> None:
        super().__init__(clock=monitor.clock, when=monitor.when, name="gpulog_keeper*")
        self.monitor, self.tracks, self.recorder = monitor, tracks, tracks[0].recorder
        self._start_run = start_run
        self._end_run: Callable[[], None] | None = None

    def before_run(self, run_namespace: Any) -> None:
        network, self._end_run = _running_network(), None
        keepers = [own for own in network.sorted_objects if isinstance(own, Keeper)]
        keepers = [own for own in keepers if own.recorder is self.recorder]
        if keepers[0] is self:
            tracks = {track: own.monitor.active for own in keepers for track in own.tracks}
            self._end_run = self._start_run(network, tracks)

    def after_run(self) -> None:
        end_run, self._end_run = self._end_run, None  # Brian2CUDA calls this once more, to build
        if end_run:
            end_run()
