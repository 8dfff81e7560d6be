"""Stores the changes of an LPU's parameters, in a ragged array for each one that changes.

A vector holds the new value, or one for each neuron. It is the row of the first step that uses it,
with gaps in between, so that a rewind or a crash cuts the changes as it cuts the traces.
"""

from collections.abc import Mapping

import numpy as np

from gpulog.logger.ragged import RaggedAppender
from gpulog.logger.recorder import Recorder


def changes_path(prefix: str, parameter: str) -> str:
    return f"{prefix}parameter_changes/{parameter}"


def are_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Each is one value for all neurons, or a value for each."""
    fit = one.size == other.size or 1 in (one.size, other.size)
    return fit and bool((one == other).all())


class Changes:
    """`stored` has the values that the file says are in force, and its traces reach to `end`."""

    def __init__(
        self, log: Recorder, prefix: str, dt: float, stored: dict[str, np.ndarray], end: float = 0
    ) -> None:
        self._log, self._prefix, self._dt = log, prefix, dt
        self._stored, self._end = stored, end
        self._waiting: dict[str, np.ndarray] = {}
        self._arrays: dict[str, RaggedAppender] = {}

    def note(self, values: Mapping[str, np.ndarray], dtype: np.dtype) -> None:
        """They wait for the next step, since only the last value before it has any effect."""
        for name in values:
            if name in self._stored:
                self._waiting[name] = values[name].astype(dtype)

    def store(self, steps_done: int) -> None:
        """Call it before the next step's rows, so that no crash leaves those without it."""
        for name, values in list(self._waiting.items()):
            if not are_same(values, self._stored[name]):
                self._append(changes_path(self._prefix, name), values, steps_done)
                self._stored[name] = values
            del self._waiting[name]

    def _append(self, path: str, values: np.ndarray, steps_done: int) -> None:
        time = steps_done * self._dt
        if time < self._end - self._dt / 2:
            raise _too_late(path, time, "its LPU's traces were recorded without it", self._end)
        if path not in self._arrays:
            self._arrays[path] = self._log.create_ragged(
                path, np.float64, dt=self._dt, t0=0, stamp="start", ahead=True
            )
        array = self._arrays[path]
        if array.steps > steps_done:
            raise _too_late(path, time, "it has been stored", array.clock.time_of(array.steps))
        self._log.timekeeper.skip_to(array, time)
        array.held_until = -1  # the population says when this is, also in a trial
        array.append(values.astype(np.float64).reshape(-1))


def _too_late(path: str, time: float, reason: str, end: float) -> ValueError:
    return ValueError(
        f"{path} cannot take a change at {time:.9g} s, because {reason} until {end:.9g} s: "
        "open the log with rewind=population.time, or use another name"
    )
