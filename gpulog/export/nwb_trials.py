"""The trials of an NWB file, with limits by which its readers find each trial's own rows."""

import re
from typing import Any

import numpy as np

from gpulog.errors import import_extra
from gpulog.export.job import ExportJob, listed
from gpulog.format.kinds import is_exact
from gpulog.reading.free_names import free_name
from gpulog.reading.plain_values import plain_column
from gpulog.reading.views import View

pynwb = import_extra("pynwb", "nwb")
common = import_extra("hdmf.common", "nwb")

_RESERVED_COLUMNS = {"", ".", "tags", "tags_index", "timeseries", "timeseries_index"}
# In steps. Readers take both ends of an interval as closed, and pynapple wants none to touch.
_NUDGES = {"end": (0.02, 0.01), "start": (-0.01, -0.02)}
_EXACT_STEP = 1e-7  # s; it takes a step's place for exact events, as pynapple counts nanoseconds


def _limits(job: ExportJob, items: list[View]) -> np.ndarray:
    """A time between two trials goes to the one whose step it labels in these arrays."""
    clocks = [item.clock for item in items]
    limits = np.array([(trial.start, trial.stop) for trial in job.reader.trials()])
    steps = [clock.shortest_step for clock in clocks]
    steps += [_EXACT_STEP for item in items if is_exact(item.spec)]
    nudged = limits + np.multiply(_NUDGES[clocks[0].stamp], min(steps))
    if all(clock.t0 >= 0 for clock in clocks):  # NWB frowns on negative times
        nudged = np.maximum(nudged, np.minimum(limits, 0))
    return np.maximum.accumulate(nudged, axis=1)


def _note_strays(job: ExportJob, items: list[View], limits: np.ndarray) -> None:
    def has_strays(item: View) -> bool:
        if item.clock.ahead and is_exact(item.spec):  # its events go by the trials' times anyway
            return False
        first, last = np.array([item.steps_in(trial) for trial in job.reader.trials()]).T
        earliest, latest = item.clock.stamp_of(first + 1), item.clock.stamp_of(last)
        return bool(((first < last) & ((earliest < limits[:, 0]) | (latest > limits[:, 1]))).any())

    if names := [item.name for item in items if has_strays(item)]:
        job.notes.append(
            f"NWB has only the times of a trial, and steps that {listed(np.array(names))} got in "
            "one have times outside it"
        )


def _table(job: ExportJob, name: str, items: list[View]) -> Any:
    limits = _limits(job, items)
    _note_strays(job, items, limits)
    times = {"start_time": limits[:, 0].tolist(), "stop_time": limits[:, 1].tolist()}
    columns = {k: common.VectorData(name=k, description="In s.", data=v) for k, v in times.items()}
    taken = {*_RESERVED_COLUMNS, *columns, *dir(pynwb.epoch.TimeIntervals)}
    for label, values in job.trial_columns().items():
        taken.add(key := free_name(re.sub(r"[:/\\]", "_", label), taken.__contains__))
        about = {"name": key, "description": f"The label {label}."}
        columns[key] = common.VectorData(**about, data=plain_column(values))
    return pynwb.epoch.TimeIntervals(
        name=name,
        description=(
            f"The trials of the simulation, for data whose times are the {items[0].clock.stamp}s "
            "of their steps. The limits are moved by up to 2% of a step, so that no time is on one."
        ),
        id=np.arange(len(limits)),
        columns=list(columns.values()),
    )


def add_trials(job: ExportJob, nwb: Any, items: list[View]) -> None:
    """`trials` suits the stamp of the first item. No one table can suit both."""
    stamp = items[0].clock.stamp
    nwb.trials = _table(job, "trials", [item for item in items if item.clock.stamp == stamp])
    if others := [item for item in items if item.clock.stamp != stamp]:
        name = f"trials_stamp_{others[0].clock.stamp}"
        nwb.add_time_intervals(_table(job, name, others))
        names = listed(np.array([item.name for item in others]))
        job.notes.append(
            f"the arrays differ in stamp, so the trials of {names} are in the table {name}"
        )
