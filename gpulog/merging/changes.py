"""Joins the changes of an LPU's parameter. See gpulog/neurons/changes.py."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpulog.format.kinds import FixedSpec, RaggedSpec
from gpulog.merging.joins import Hint, JoinedArray, misfit
from gpulog.merging.untimed import join_fixed
from gpulog.neurons.changes import are_same, changes_path
from gpulog.reading.reader import FileReader
from gpulog.reading.views import ArrayView, RaggedView, View

Changes = dict[int, np.ndarray]  # the new values, by the number of steps before them
_BLOCK = 1 << 16


def first_values_of(name: str, file: FileReader) -> str | None:
    """Where the values are that `name` changes, if it is such an array."""
    prefix, found, parameter = name.rpartition(changes_path("", ""))
    if not found or not isinstance(file.stored(name).spec, RaggedSpec):
        return None
    return next(filter(file.find, (f"{prefix}parameters/{parameter}", prefix + parameter)), None)


def _traces_beside(name: str, planned: list[JoinedArray]) -> JoinedArray | None:
    """The array of its LPU that most files have. It shows how the files fit together."""
    prefix = name.rpartition(changes_path("", ""))[0]
    own = (j for j in planned if j.spec.name == prefix + j.spec.name.rpartition("/")[2])
    timed = (joined for joined in own if joined.spec.has_steps and joined.spec.clock)
    return max(timed, key=lambda joined: len(joined.files), default=None)


def _changes_in(file: FileReader, name: str, dt: float) -> Changes:
    vectors = filter(len, RaggedView(file, name)) if file.find(name) else ()
    return {round(vector[0] / dt): vector[1:] for vector in vectors}


def _first_values(file: FileReader, name: str) -> np.ndarray:
    return np.ravel(ArrayView(file, name)[...]).astype(np.float64)


def _in_turn(name: str, first: str, traces: JoinedArray, dt: float) -> Changes:
    """A file that starts with other values than the one before it ends with adds a change."""
    changes: Changes = {}
    latest = _first_values(traces.files[0], first)
    for file in traces.files:
        start = round(View(file, traces.spec.name).clock.t0 / dt)
        own = {start: _first_values(file, first)} | _changes_in(file, name, dt)
        for step, values in own.items():
            if not are_same(values, latest):
                changes[step] = latest = values
    return changes


def _side_by_side(name: str, first: str, traces: JoinedArray, dt: float) -> Changes:
    own = [_changes_in(file, name, dt) for file in traces.files]
    latest = [_first_values(file, first) for file in traces.files]
    sizes = [file.stored(traces.spec.name).spec.settings()["shape"] for file in traces.files]
    changes: Changes = {}
    for step in sorted(set().union(*own)):
        latest = [new.get(step, old) for new, old in zip(own, latest, strict=True)]
        values = np.concatenate(list(map(np.broadcast_to, latest, sizes)))
        changes[step] = values[:1] if are_same(values[:1], values) else values
    return changes


def _offsets(steps: list[int], vectors: list[np.ndarray], count: int) -> Iterator[np.ndarray]:
    ends = np.cumsum([0, *map(len, vectors)])
    for first in range(0, count, _BLOCK):
        yield ends[np.searchsorted(steps, np.arange(first, min(count, first + _BLOCK)))]


def join_changed_parameter(
    name: str, first: str, holders: dict[str, list[FileReader]], planned: list[JoinedArray]
) -> list[JoinedArray]:
    """`name` has its changes and `first` its first values, which several files hold."""
    traces = _traces_beside(name, planned)
    if traces is None or set(traces.files) != set(holders[first]):
        raise misfit(name, holders[first], "no trace that all have shows how they fit together")
    starts = traces.files[:1] if traces.in_time else traces.files
    spec = starts[0].stored(first).spec
    assert isinstance(spec, FixedSpec)
    return [join_fixed(spec, starts, Hint()), *_join_changes(name, first, holders[name], traces)]


def _join_changes(
    name: str, first: str, holders: list[FileReader], traces: JoinedArray
) -> list[JoinedArray]:
    file, dt = holders[0], View(holders[0], name).clock.dt
    changes = (_in_turn if traces.in_time else _side_by_side)(name, first, traces, dt)
    steps = sorted(changes)
    vectors = [np.append(step * dt, changes[step]) for step in steps]
    length, total = max(steps, default=-1) + 1, sum(map(len, vectors))
    group = JoinedArray(file.stored(name).spec, 0, length, None, lambda: iter(()), holders)
    values, offsets = (file.stored(part).spec for part in group.spec.holders)
    ends = functools.partial(_offsets, steps, vectors, length + 1)
    return [
        group,
        replace(group, spec=values, rows=total, steps=total, blocks=lambda: iter(vectors)),
        replace(group, spec=offsets, rows=length + 1, steps=length + 1, blocks=ends),
    ]
