"""A recording as the objects of pynapple."""

import math
import warnings
from typing import Any

import numpy as np

from gpulog.errors import import_extra
from gpulog.format.trials import label_columns
from gpulog.reading.analysis import all_trains, recorded_limits
from gpulog.reading.free_names import renamed
from gpulog.reading.lpus import named_series
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.stretches import row_stretches
from gpulog.reading.views import ArrayView

pynapple = import_extra("pynapple", "pynapple")

_GAP = 1e-8  # pynapple wants intervals not to touch, and counts in nanoseconds
_NUDGE = 4 * _GAP
_ROUNDING = 1e-9


def _coords(item: ArrayView | SpikeView) -> dict[str, np.ndarray]:
    """pynapple wants no metadata to be named like an attribute, or like a frame's column."""
    if not item.spec.coords:
        return {}
    support = pynapple.IntervalSet(0, 1)
    if isinstance(item, SpikeView):
        taken = dir(pynapple.TsGroup({0: pynapple.Ts([0.0], time_support=support)}, support))
    else:
        taken = [*dir(pynapple.TsdFrame([0.0], [[0.0]], time_support=support)), *item.ids.tolist()]
    return renamed(item.coords, {"id", "member", "units", "over", *taken}.__contains__)


def _about_columns(item: ArrayView | SpikeView, count: int) -> dict[str, Any]:
    """Of `count` columns, which lie member after member."""
    ids, members = item.ids, item.batch or 1
    labels, each = {"id": ids} | _coords(item), count // members // len(ids)
    about = {key: np.tile(np.repeat(own, each), members) for key, own in labels.items()}
    return about | ({"member": np.arange(count) // (count // members)} if item.batch else {})


def _values(array: ArrayView) -> np.ndarray:
    """A frame has one time support, so only NaN can tell an absent member from a silent one."""
    values, members = array[...], array.reader.members_of(array.name)
    if members and len(array.absences) and values.dtype.kind in "biu":
        values = values.astype(np.float64)
        values[members.absent(array.timeline, array.rows, range(members.batch))] = np.nan
    return values


def _frame(array: ArrayView, nudge: float) -> Any:
    count, steps = math.prod(array.shape[1:]), row_stretches(array.timeline, *array.span)[1]
    about = _about_columns(array, count) if array.member_shape else {}
    about |= {"over": [array.clock.over] * count} if array.clock.over else {}
    return pynapple.TsdFrame(
        array.times + nudge,
        _values(array).reshape(len(array), count),
        time_support=pynapple.IntervalSet(*array.clock.around(*steps.T)),
        columns=array.ids if array.shape[1:] == array.member_shape == (count,) else None,
        metadata=about | {"units": [array.units] * count},
    )


def _nudged(spikes: SpikeView, trains: list[np.ndarray], nudge: float) -> list[np.ndarray]:
    """Of exact events, only those at the very start of a trial move."""
    if not (nudge and spikes.spec.exact):
        return [times + nudge for times in trains]
    limits = (time for trial in spikes.reader.trials() for time in (trial.start, trial.stop))
    edges = np.unique([-math.inf, *limits])
    return [np.maximum(t, edges[edges.searchsorted(t + _ROUNDING) - 1] + nudge) for t in trains]


def _group(spikes: SpikeView, nudge: float, field: str | None = None) -> Any:
    about, trains = _about_columns(spikes, spikes.neuron_count), all_trains(spikes)
    ids, support = about["id"], pynapple.IntervalSet(*recorded_limits(spikes, trains).T)
    supports = [support] * (spikes.batch or 1)
    if len(spikes.absences):  # a train's rate follows from its own support
        members = map(spikes.of_member, range(len(supports)))
        supports = [pynapple.IntervalSet(*recorded_limits(own, []).T) for own in members]
    # Its keys must be distinct integers, and it sorts them.
    keys = ids if ids.dtype.kind in "iu" and len(set(ids)) == len(ids) else np.arange(len(ids))
    order, trains = np.argsort(keys), _nudged(spikes, trains, nudge)
    fields, units = all_trains(spikes, field) if field else None, []
    for at, times in enumerate(trains):
        own = supports[at // spikes.width]
        if fields is None:
            units.append(pynapple.Ts(times, time_support=own))
        else:
            units.append(pynapple.Tsd(times, fields[at], time_support=own))
    return pynapple.TsGroup(
        {int(keys[at]): units[at] for at in order},
        time_support=support,
        bypass_check=True,
        metadata={key: values[order] for key, values in about.items()},
    )


def _trials(reader: FileReader, half_step: float, shift: float) -> Any:
    kept: list[dict[str, Any]] = []
    trials = reader.listed_trials()
    for number, trial in enumerate(trials):
        if trial["stop"] > trial["start"] >= (kept[-1]["stop"] - half_step if kept else -math.inf):
            kept.append({"trial": number} | trial)
    if lost := len(trials) - len(kept):
        message = f"pynapple cannot hold the {lost} trial(s) that are empty or overlap another"
        warnings.warn(message, stacklevel=1)
    starts, ends = (np.array([t.pop(key) for t in kept]) + shift for key in ("start", "stop"))
    ends[:-1] = np.minimum(ends[:-1], starts[1:] - _GAP)
    about = {"end_" if key == "end" else key: own for key, own in label_columns(kept).items()}
    return pynapple.IntervalSet(starts, ends, metadata=about or None)


def to_pynapple(reader: FileReader, group: str | None) -> dict[str, Any]:
    traces, spikes = named_series(reader, group)
    clocks = {name: item.clock for name, item in (traces | spikes).items()}
    stamps = {clock.stamp for clock in clocks.values()}
    # With both stamps, rows of two trials have the time of the edge between them. It must pass
    # between those, so the ones of the later trial move on a little.
    is_mixed = len(stamps) > 1 and bool(reader.trials())
    nudges = {name: _NUDGE * (is_mixed and own.stamp == "start") for name, own in clocks.items()}
    found = {name: _frame(array, nudges[name]) for name, array in traces.items()}
    found |= {name: _group(own, nudges[name]) for name, own in spikes.items()}
    for name, own in spikes.items():
        found |= {f"{name}/{key}": _group(own, nudges[name], key) for key in own.spec.field_types}
    if reader.trials():
        if "trials" in found:
            raise ValueError(f'{reader.path.name} has trials, and also an array called "trials"')
        half_step = min(clock.shortest_step for clock in clocks.values()) / 2
        reach = _NUDGE / 2 if is_mixed or any(s.spec.exact for s in spikes.values()) else half_step
        shift = reach if "end" in stamps else -reach
        found["trials"] = _trials(reader, half_step, shift)
    return found
