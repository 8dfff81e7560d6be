"""A recording as the objects of pynapple."""

import math
import warnings
from typing import Any

import numpy as np

from gpulog.errors import import_extra
from gpulog.format.trials import label_columns
from gpulog.reading.analysis import all_trains, limits_of
from gpulog.reading.lpus import named_series
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView

pynapple = import_extra("pynapple", "pynapple")

_GAP = 1e-8  # pynapple wants intervals not to touch, and counts in nanoseconds


def _support(start: float, stop: float) -> Any:
    return pynapple.IntervalSet(start, stop) if stop > start else pynapple.IntervalSet([], [])


def _about_columns(item: ArrayView | SpikeView, count: int) -> dict[str, Any]:
    """Of `count` columns, which lie member after member."""
    ids, members = item.ids, item.batch or 1
    about = {"id": np.tile(np.repeat(ids, count // members // len(ids)), members)}
    return about | ({"member": np.arange(count) // (count // members)} if item.batch else {})


def _frame(array: ArrayView) -> Any:
    count, clock, rows = math.prod(array.shape[1:]), array.clock, array.rows
    about = _about_columns(array, count) if array.member_shape else {}
    return pynapple.TsdFrame(
        array.times,
        array[...].reshape(len(rows), count),
        time_support=_support(*clock.around(*map(clock.step_of, (rows.start - 1, rows.stop - 1)))),
        columns=array.ids if array.shape[1:] == array.member_shape == (count,) else None,
        metadata=about | {"units": [array.units] * count},
    )


def _group(spikes: SpikeView) -> Any:
    about, trains = _about_columns(spikes, spikes.neuron_count), all_trains(spikes)
    ids, support = about["id"], _support(*limits_of(spikes, trains))
    # Its keys must be distinct integers, and it sorts them.
    keys = ids if ids.dtype.kind in "iu" and len(set(ids)) == len(ids) else np.arange(len(ids))
    order = np.argsort(keys)
    return pynapple.TsGroup(
        {int(keys[place]): pynapple.Ts(trains[place], time_support=support) for place in order},
        time_support=support,
        bypass_check=True,
        metadata={key: values[order] for key, values in about.items()},
    )


def _trials(reader: FileReader, half_step: float) -> Any:
    kept: list[dict[str, Any]] = []
    trials = reader.listed_trials()
    for number, trial in enumerate(trials):
        if trial["stop"] > trial["start"] >= (kept[-1]["stop"] - half_step if kept else -math.inf):
            kept.append({"trial": number} | trial)
    if lost := len(trials) - len(kept):
        message = f"pynapple cannot hold the {lost} trial(s) that are empty or overlap another"
        warnings.warn(message, stacklevel=1)
    starts, ends = (np.array([t.pop(key) for t in kept]) + half_step for key in ("start", "stop"))
    ends[:-1] = np.minimum(ends[:-1], starts[1:] - _GAP)
    about = {"end_" if key == "end" else key: own for key, own in label_columns(kept).items()}
    return pynapple.IntervalSet(starts, ends, metadata=about or None)


def to_pynapple(reader: FileReader, group: str | None) -> dict[str, Any]:
    traces, spikes = named_series(reader, group)
    found = {name: _frame(array) for name, array in traces.items()}
    found |= {name: _group(own) for name, own in spikes.items()}
    if reader.trials():
        if "trials" in found:
            raise ValueError(f'{reader.path.name} has trials, and also an array called "trials"')
        step = min(item.clock.dt for item in (*traces.values(), *spikes.values()))
        found["trials"] = _trials(reader, step / 2)
    return found
