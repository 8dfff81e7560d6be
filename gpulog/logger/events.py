"""Spike counts as events."""

import numpy as np

from gpulog.logger.ring import Channel
from gpulog.writer.protocol import COVERED


def event_dtype(columns: int) -> np.dtype:
    return np.dtype([("step", "<i8"), ("column", "<i4" if columns < 1 << 31 else "<i8")])


def put_counts(channel: Channel, rows: int, places: np.ndarray, counts: np.ndarray | None) -> None:
    """Logs `rows` steps. `places` are their non-zero counts' flat indices, in ascending order."""
    clock, width = channel.spec.clock, channel.spec.width(0)
    assert clock is not None
    if counts is not None and counts.size and counts.max() > 1:
        places = np.repeat(places, counts.astype(np.intp))
    events = np.empty(len(places), channel.dtype)
    row = places // width
    events["column"] = places - row * width
    events["step"] = row + clock.step_of(channel.counters[COVERED])
    with channel.all_or_nothing():
        channel.put(events)
        channel.counters[COVERED] += rows
