"""Joins the runs' own axes into one, and says where each run lies on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpulog.format.clock import Clock, grid_step
from gpulog.reading.many.stack import Placement, blank
from gpulog.reading.views import View


class Rows(NamedTuple):
    """Times, as stretches without a gap. So a long run costs no more than a short one."""

    clock: Clock
    edges: np.ndarray  # the first row of each stretch, and then the number of rows
    steps: np.ndarray  # of each stretch's first row
    trials: np.ndarray  # the first row and the end of each
    uneven: np.ndarray | None  # the time of each row, if the clock has no step
    name: str = "time"

    @classmethod
    def of(cls, item: View, count: int) -> "Rows":
        timeline = item.timeline
        cuts = (min(timeline.rows_after(step), count) for step in timeline.gaps[:, 0].tolist())
        edges = np.array(sorted({0, *cuts, count}))
        limits = (step for trial in item.reader.trials() for step in item.steps_in(trial))
        trials = np.fromiter(map(timeline.rows_after, limits), np.int64).reshape(-1, 2)
        uneven = None if timeline.clock.is_even else timeline.times(range(count))
        steps = timeline.step_of(edges[:-1])
        return cls(timeline.clock, edges, steps, np.minimum(trials, count), uneven)

    def times(self) -> np.ndarray:
        if self.uneven is not None:
            return self.uneven
        period = self.clock.period
        offsets = np.repeat(self.steps - self.edges[:-1] * period, np.diff(self.edges))
        return self.clock.stamp_of(offsets + np.arange(self.edges[-1]) * period)

    @property
    def period(self) -> float:
        return self.clock.dt * self.clock.period

    @property
    def first_time(self) -> float:
        return float(self.clock.stamp_of(self.steps[0]))


class Columns(NamedTuple):
    name: str
    ids: np.ndarray
    coords: dict[str, np.ndarray]


class Count(NamedTuple):
    """An axis that has only positions."""

    name: str
    size: int
    has_labels: bool = True


Axis = Rows | Columns | Count


@dataclass
class JointAxis:
    size: int
    labels: np.ndarray | None
    placements: dict[str, Placement]  # by run
    coords: dict[str, np.ndarray] = field(default_factory=dict)  # along it, or the runs and it


def misfit(name: str, what: str, values: Mapping[str, Any]) -> ValueError:
    """`values` has those of two runs, by their names."""
    shown = " and ".join(f"{value!r} in {run}" for run, value in values.items())
    return ValueError(f"{name}: the files do not line up, for they differ in {what}: {shown}")


def require_same(name: str, what: str, values: Mapping[str, Any]) -> None:
    first = next(iter(values))
    for run, value in values.items():
        if value != values[first]:
            raise misfit(name, what, {first: values[first], run: value})


def _first_places(name: str, axes: dict[str, Rows]) -> dict[str, np.ndarray]:
    """Of each stretch, in rows from the first run's first. All runs have a row."""
    (first_run, first), found = next(iter(axes.items())), {}
    for run, axis in axes.items():
        if not math.isclose(axis.period, first.period, rel_tol=1e-12):
            periods = {first_run: first.period, run: axis.period}
            raise misfit(name, "the seconds between two rows", periods)
        try:
            shift = grid_step(name, axis.first_time, first.period, first.first_time)
        except ValueError:
            times = {first_run: first.first_time, run: axis.first_time}
            raise misfit(name, "the first time, by a part of a row", times) from None
        found[run] = shift + (axis.steps - axis.steps[0]) // axis.clock.period
    return found


def _covered(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Every integer that lies in one of these ranges, in order."""
    order = np.argsort(starts)
    ends = np.maximum.accumulate(ends[order])
    starts = np.maximum(starts[order], np.r_[starts.min(), ends[:-1]])
    lengths = ends - starts
    return np.arange(lengths.sum()) + np.repeat(ends - np.cumsum(lengths), lengths)


def _join_timestamps(axes: dict[str, Rows]) -> JointAxis:
    """A time that a run repeats gets a row for each repeat, which its imaginary part counts."""
    keys = {}
    for run, axis in axes.items():
        times = axis.times()
        keys[run] = times + 1j * (np.arange(len(times)) - times.searchsorted(times))
    joint = np.unique(np.concatenate([*keys.values()]))
    placements = {run: Placement.of_places(joint.searchsorted(own)) for run, own in keys.items()}
    return JointAxis(len(joint), joint.real.copy(), placements)


def _join_rows(name: str, axes: dict[str, Rows]) -> JointAxis:
    placements = dict.fromkeys(axes, Placement.of_first(0))
    if not (axes := {run: axis for run, axis in axes.items() if len(axis.steps)}):
        return JointAxis(0, np.empty(0), placements)
    places = _first_places(name, axes)
    lengths = {run: np.diff(axis.edges) for run, axis in axes.items()}
    starts = np.concatenate([*places.values()])
    covered = _covered(starts, starts + np.concatenate([*lengths.values()]))
    for run, axis in axes.items():
        placements[run] = Placement(
            covered.searchsorted(places[run]), axis.edges[:-1], lengths[run]
        )
    first = next(iter(axes.values()))
    times = first.clock.stamp_of(first.steps[0] + covered * first.clock.period)
    return JointAxis(len(times), times, placements)


def _all_ids(vectors: list[np.ndarray]) -> np.ndarray:
    """They ascend if those of every run do, and else come in the order in which they are met."""
    listed = np.concatenate(vectors)
    ids, places = np.unique(listed, return_index=True)
    return ids if all((own[1:] > own[:-1]).all() for own in vectors) else listed[np.sort(places)]


def _text_or_numbers(values: np.ndarray) -> str:
    return "text" if values.dtype.kind == "U" else "numbers"


def _joint_coord(
    runs: list[str], size: int, values: dict[str, np.ndarray], places: dict[str, np.ndarray]
) -> np.ndarray:
    """One vector if the runs agree on every column that they share, and else one for each run."""
    distinct = {(id(own), id(places[run])): (places[run], own) for run, own in values.items()}
    pairs = list(distinct.values())
    dtype = np.result_type(*{own.dtype for _, own in pairs})
    is_known = np.zeros(size, bool)
    for at, _ in pairs:
        is_known[at] = True
    joint = np.empty(size, dtype) if is_known.all() else blank((size,), dtype)
    for at, own in pairs:
        joint[at] = own
    if all(np.array_equal(joint[at], own, equal_nan=dtype.kind == "f") for at, own in pairs):
        return joint
    is_full = sum(map(len, values.values())) == len(runs) * size
    table = np.empty((len(runs), size), dtype) if is_full else blank((len(runs), size), dtype)
    for row, run in zip(table, runs, strict=True):
        if run in values:
            row[places[run]] = values[run]
    return table


def _join_columns(name: str, axes: dict[str, Columns], runs: list[str]) -> JointAxis:
    require_same(name, "their ids", {run: _text_or_numbers(axis.ids) for run, axis in axes.items()})
    distinct = {id(axis.ids): axis.ids for axis in axes.values()}
    if len(distinct) == 1:
        ((key, ids),) = distinct.items()
        places = {key: np.arange(len(ids))}
    else:
        order = np.argsort(ids := _all_ids([*distinct.values()]))
        places = {key: order[ids.searchsorted(own, sorter=order)] for key, own in distinct.items()}
        if any(len(np.unique(own)) < len(own) for own in places.values()):
            raise ValueError(f"{name}: the files do not line up, for a file repeats one of its ids")
    placements = {key: Placement.of_places(own) for key, own in places.items()}
    joint = JointAxis(len(ids), ids, {run: placements[id(own.ids)] for run, own in axes.items()})
    by_run = {run: places[id(axis.ids)] for run, axis in axes.items()}
    for coord in dict.fromkeys(coord for axis in axes.values() for coord in axis.coords):
        values = {run: axis.coords[coord] for run, axis in axes.items() if coord in axis.coords}
        kinds = {run: _text_or_numbers(own) for run, own in values.items()}
        require_same(name, f"the coord {coord}", kinds)
        joint.coords[coord] = _joint_coord(runs, len(ids), values, by_run)
    return joint


def join(name: str, axes: dict[str, Any], runs: list[str]) -> JointAxis:
    """`axes` are of one kind. They are those of the array `name`, in the runs that have it."""
    first = next(iter(axes.values()))
    if isinstance(first, Rows):
        is_even = all(axis.uneven is None for axis in axes.values())
        return _join_rows(name, axes) if is_even else _join_timestamps(axes)
    if isinstance(first, Columns):
        return _join_columns(name, axes, runs)
    placements = {size: Placement.of_first(size) for size in {axis.size for axis in axes.values()}}
    labels = np.arange(max(placements)) if first.has_labels else None
    return JointAxis(max(placements), labels, {run: placements[a.size] for run, a in axes.items()})
