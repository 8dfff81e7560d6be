"""From spike events to trains and to counts, in the memory of the result."""

from typing import Any

import numpy as np

from gpulog.errors import positive_number
from gpulog.format.clock import FOREVER, Clock
from gpulog.reading.spikes import SpikeView
from gpulog.units import in_seconds


def _neurons(spikes: SpikeView, events: np.ndarray) -> np.ndarray:
    """Each event's place among the neurons of all members, in the type that sorts quickest."""
    neurons = events["column"]
    if spikes.batch:
        neurons = events["member"].astype(np.int64) * spikes.width + neurons
    return neurons.astype(np.min_scalar_type(spikes.neuron_count))


def all_trains(spikes: SpikeView, field: str | None = None) -> list[np.ndarray]:
    """The spike times of each neuron, or its values of a field, member after member."""
    spikes, count = spikes.frozen(), spikes.neuron_count
    sizes = np.zeros(count, np.int64)
    for events in spikes.small_blocks(count):
        sizes += np.bincount(_neurons(spikes, events), minlength=count)
    ends = np.cumsum(sizes)
    found, free = np.empty(sizes.sum(), spikes.spec.dtype[field] if field else float), ends - sizes
    for events in spikes.small_blocks(count):
        sizes = np.bincount(neurons := _neurons(spikes, events), minlength=count)
        places = np.repeat(free - (np.cumsum(sizes) - sizes), sizes) + np.arange(len(events))
        values = events[field] if field else spikes.times_of(events)
        found[places] = values[np.argsort(neurons, kind="stable")]
        free += sizes
    return np.split(found, ends)[:-1]


def limits_of(spikes: SpikeView, trains: list[np.ndarray]) -> tuple[float, float]:
    """As `Clock.around`, but a foreign file's spike may lie early in the first step."""
    start, stop = spikes.clock.around(*spikes.span)
    return min([start, *(train.min() for train in trains if len(train))]), stop


def _true_limits(spikes: SpikeView, trains: list[np.ndarray]) -> np.ndarray:
    """They give way to an event that rounding has put just outside its steps."""
    limits = spikes.true_times(spikes.stretches)
    middles = (limits[:-1, 1] + limits[1:, 0]) / 2  # of the gaps
    for times in trains:
        stretch = middles.searchsorted(times)
        np.minimum.at(limits[:, 0], stretch, times)
        np.maximum.at(limits[:, 1], stretch, times)
    return limits


def recorded_limits(spikes: SpikeView, trains: list[np.ndarray]) -> np.ndarray:
    """As `limits_of`, with a pair for each recorded stretch."""
    if spikes.spec.exact:
        return _true_limits(spikes, trains)
    limits = np.stack(spikes.clock.around(*spikes.stretches.T), axis=1)
    limits[:1, 0] = np.min([*limits[:1, 0], np.inf, *(t.min() for t in trains if len(t))])
    return limits


def trains(spikes: SpikeView) -> dict[Any, np.ndarray]:
    if spikes.batch:
        raise ValueError(
            f"{spikes.name} has a batch of {spikes.batch}, so each id has that many trains: "
            "choose a member with sel(batch=0)"
        )
    if len(set(ids := spikes.ids.tolist())) < len(ids):
        raise ValueError(f"{spikes.name} has an id twice, so ids cannot name its trains")
    return dict(zip(ids, all_trains(spikes), strict=True))


def _binned_by_time(spikes: SpikeView, width: float) -> np.ndarray:
    start, stop = spikes.true_times(np.array(spikes.span))
    bins = Clock(width, start, stamp=spikes.clock.stamp)
    count = bins.steps_until(stop)
    counts = np.zeros((count, *filter(None, [spikes.batch]), spikes.width), np.int32)
    for events in spikes.small_blocks() if count else ():
        # By their steps they belong to the selection, also if rounding has put them outside.
        times = events["time"].clip(start, stop)
        rows = (bins.steps_holding_exactly(times) - 1).clip(0)
        is_kept = rows < count
        np.add.at(counts, (rows[is_kept], *(events[axis][is_kept] for axis in spikes.axes)), 1)
    return counts


def steps_of_a_bin(spikes: SpikeView, width: float) -> tuple[float, int | None]:
    """Its width in seconds, and in steps if that is a whole number, as it must be unless exact."""
    width, dt = positive_number("width", in_seconds("width", width)), spikes.clock.dt
    steps = round(min(width / dt, FOREVER))
    is_multiple = steps and abs(width / dt - steps) <= min(1e-7 * steps, 0.01)  # as in float32
    if not (is_multiple or spikes.spec.exact):
        below = max(1, int(min(width / dt, FOREVER)))
        raise ValueError(
            f"{spikes.name}: a bin's width must be a multiple of dt = {dt:g} s, such as "
            f"{below * dt:.12g} or {(below + 1) * dt:.12g} s, not {width:.12g} s"
        )
    return width, steps if is_multiple else None


def binned(spikes: SpikeView, width: float) -> np.ndarray:
    width, steps = steps_of_a_bin(spikes, width)
    if gaps := spikes.gaps:
        raise ValueError(
            f"{spikes.name} has a gap from {gaps[0][0]:.12g} to {gaps[0][1]:.12g} s, which would "
            "count as silence: choose a recorded stretch, with sel(trial=) or sel(start=, stop=)"
        )
    for first, last, count in spikes.absences[:1].tolist():
        raise ValueError(
            f"{spikes.name} has only {count} of its {spikes.batch} members from "
            f"{spikes.clock.time_of(first):.12g} to {spikes.clock.time_of(last):.12g} s, and the "
            "others' gap would count as silence: choose a member with sel(batch=), or a stretch "
            "with sel(trial=) or sel(start=, stop=)"
        )
    if spikes.is_cut or not steps:
        return _binned_by_time(spikes, width)
    first, last = spikes.span
    return spikes.counts(first + steps, (last - first) // steps, steps)
