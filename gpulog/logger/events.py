"""Spike counts as events."""

import functools
from collections.abc import Callable

import numpy as np

from gpulog import native
from gpulog.format.spec import Spec

MOST_SPIKES = 1 << 27  # in one step, since each becomes an event in memory


def event_dtype(columns: int) -> np.dtype:
    return np.dtype([("step", "<i8"), ("column", "<i4" if columns < 1 << 31 else "<i8")])


def first_bad_step(spec: Spec, places: np.ndarray, counts: np.ndarray) -> tuple[int, str] | None:
    """Its row, and what is wrong with it. `places` are the flat indices of the `counts`."""
    if counts.dtype.kind == "b" or not counts.size:
        return None
    if counts.min() >= 0 and counts.sum(dtype=float) <= MOST_SPIKES:
        return None
    rows = places // spec.width(0)
    negative, excessive = rows[counts < 0], np.flatnonzero(np.bincount(rows, counts) > MOST_SPIKES)
    faults = [(int(row), "a spike count is negative") for row in negative[:1]]
    faults += [(int(row), f"a step has over {MOST_SPIKES:,} spikes") for row in excessive[:1]]
    return min(faults, default=None)


def plan_steps(
    channel: native.Channel, spec: Spec, steps: int, places: np.ndarray, counts: np.ndarray | None
) -> Callable[[], None]:
    """What logs the next `steps` kept steps. If it is interrupted, it can be called again.

    `places` are the flat indices of their counts that are not zero, in ascending order.
    """
    assert spec.clock is not None
    if counts is not None and counts.size and counts.max() > 1:
        places = np.repeat(places, counts.astype(np.intp))
    events, width = np.empty(len(places), spec.dtype), spec.width(0)
    row = places // width
    events["column"] = places - row * width
    events["step"] = row + spec.clock.step_of(channel.kept_steps)
    return functools.partial(_put, channel, channel.rows, events, channel.kept_steps + steps)


def _put(channel: native.Channel, first_row: int, events: np.ndarray, kept_steps: int) -> None:
    channel.put_from(first_row, events)
    channel.kept_steps = kept_steps
