"""Joins the changes of an LPU's parameter. See gpulog/neurons/changes.py."""

import itertools

import numpy as np

from gpulog.format.clock import FOREVER, Clock
from gpulog.format.kinds import FixedSpec, RaggedSpec
from gpulog.merging.joins import Hint, JoinedArray, misfit
from gpulog.merging.runs import first_recorded, gaps_between, last_recorded
from gpulog.merging.untimed import join_fixed
from gpulog.neurons.changes import are_same, changes_path
from gpulog.reading.reader import FileReader
from gpulog.reading.views import ArrayView, RaggedView, View

Changes = dict[int, np.ndarray]  # the new values, by the number of steps before them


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


def _changes_in(file: FileReader, name: str, clock: Clock) -> Changes:
    if not file.find(name):
        return {}
    vectors = RaggedView(file, name)
    return dict(zip(map(clock.steps_until, vectors.times), vectors, strict=True))


def _first_values(file: FileReader, name: str) -> np.ndarray:
    return np.ravel(ArrayView(file, name)[...]).astype(np.float64)


def _starts(traces: JoinedArray, clock: Clock) -> list[int]:
    """The steps after which each file's values count, though it may record only from `start`."""
    starts, end = [], 0
    for view in (View(file, traces.spec.name) for file in traces.files):
        own, before = view.clock, first_recorded(view)
        start = clock.steps_until(own.time_of(before if before > own.start else 0))
        starts.append(max(start, end))
        end = clock.steps_until(own.time_of(last_recorded(view)))
    return starts


def _in_turn(name: str, first: str, traces: JoinedArray, clock: Clock) -> Changes:
    """A file that starts with other values than the one before it ends with adds a change."""
    changes: Changes = {}
    latest, starts = _first_values(traces.files[0], first), _starts(traces, clock)
    spans = itertools.pairwise([0, *starts[1:], FOREVER])
    for file, (start, end) in zip(traces.files, spans, strict=True):
        own = {start: _first_values(file, first)}
        own |= {max(start, step): new for step, new in _changes_in(file, name, clock).items()}
        for step, values in own.items():
            if step < end and not are_same(values, latest):
                changes[step] = latest = values
    return changes


def _side_by_side(name: str, first: str, traces: JoinedArray, clock: Clock) -> Changes:
    own = [_changes_in(file, name, clock) for file in traces.files]
    latest = [_first_values(file, first) for file in traces.files]
    sizes = [file.stored(traces.spec.name).spec.settings()["shape"] for file in traces.files]
    changes: Changes = {}
    for step in sorted(set().union(*own)):
        latest = [new.get(step, old) for new, old in zip(own, latest, strict=True)]
        values = np.concatenate(list(map(np.broadcast_to, latest, sizes)))
        changes[step] = values[:1] if are_same(values[:1], values) else values
    return changes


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
    file, clock = holders[0], View(holders[0], name).clock
    changes = (_in_turn if traces.in_time else _side_by_side)(name, first, traces, clock)
    steps, vectors = np.array(list(changes), np.int64), list(changes.values())
    length, ends = max(changes, default=-1) + 1, np.cumsum([0, *map(len, vectors)])
    spec, total = file.stored(name).spec, int(ends[-1])
    values, offsets = (file.stored(part).spec for part in spec.holders)
    gaps = gaps_between(np.stack([steps, steps + 1], axis=1), 0, length)
    return [
        JoinedArray(spec, 0, length, None, lambda: iter(()), holders, gaps=gaps),
        JoinedArray(values, total, total, None, lambda: iter(vectors), holders),
        JoinedArray(offsets, len(ends), length + 1, None, lambda: iter([ends]), holders),
    ]
