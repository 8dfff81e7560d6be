"""Stores the changes of an LPU's parameters, in a ragged array for each one that changes.

A vector is empty, or holds a time and the values that count from then on. There is one for each
step, up to the last change, so that a rewind or a crash cuts them as it cuts the traces.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NoReturn

import numpy as np

from gpulog.format.clock import Clock
from gpulog.format.kinds import RaggedOffsetsSpec, RaggedSpec, RaggedValuesSpec
from gpulog.format.spec import Spec, choose_chunk
from gpulog.logger.appenders import Appender
from gpulog.logger.ragged import RaggedAppender
from gpulog.logger.recorder import Recorder
from gpulog.logger.selection import Selection


def changes_path(prefix: str, parameter: str) -> str:
    return f"{prefix}parameter_changes/{parameter}"


def are_same(one: np.ndarray, other: np.ndarray) -> bool:
    """Each is one value for all neurons, or a value for each."""
    fit = one.size == other.size or 1 in (one.size, other.size)
    return fit and bool((one == other).all())


def _only_host_rows(*_: object) -> NoReturn:
    raise AssertionError


def _new_specs(log: Recorder, path: str, dt: float) -> list[Spec]:
    group = RaggedSpec(path, np.dtype(np.float64), clock=Clock(dt))
    values = RaggedValuesSpec(group.holders[0], group.dtype, compression=log.compression)
    # The offsets repeat themselves between two changes.
    offsets = RaggedOffsetsSpec(group.holders[1], np.dtype(np.int64), compression="zlib")
    chunk = choose_chunk((), group.dtype.itemsize, log.buffer.fair_band_bytes())
    parts = (replace(s, chunk=chunk, full_height=chunk[0]) for s in (values, offsets))
    return [group, *parts]


def _open_array(log: Recorder, path: str, dt: float) -> RaggedAppender:
    """It is not among the logger's appenders, whose steps say when a trial was."""
    log.connection.check(path)
    specs = _new_specs(log, path, dt)
    if log.registry.resumable(path):
        specs = [log.catalog.nodes[spec.name].spec for spec in specs]
    parts = [
        Appender(log.connection, spec, channel, Selection((), spec.dtype), _only_host_rows)
        for spec, channel in zip(specs[1:], log.registry.create(specs), strict=True)
    ]
    return RaggedAppender(path, Clock(dt), *parts)


def _fill_up(array: RaggedAppender, steps: int) -> None:
    """With empty vectors."""
    values, offsets = array.parts
    if (missing := steps - array.steps) > 0:
        offsets.extend(np.broadcast_to(np.int64(values.steps), missing))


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
            raise ValueError(
                f"{path} cannot take a change at {time:.9g} s, because its LPU's traces were "
                f"recorded without it until {self._end:.9g} s: open the log with "
                "rewind=population.time, or use another name"
            )
        if path not in self._arrays:
            self._arrays[path] = _open_array(self._log, path, self._dt)
        _fill_up(self._arrays[path], steps_done)
        self._arrays[path].append(np.append(time, values))
