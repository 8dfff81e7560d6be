"""A recording as the objects of Neo, which Elephant analyses."""

import warnings
from collections.abc import Iterator
from typing import Any, TypeVar

import numpy as np

from gpulog.errors import import_extra
from gpulog.reading.analysis import all_trains, limits_of, recorded_limits
from gpulog.reading.free_names import renamed
from gpulog.reading.lpus import named_series
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.stretches import row_stretches
from gpulog.reading.views import ArrayView
from gpulog.units import quantities_unit

neo, quantities = import_extra("neo", "neo"), import_extra("quantities", "neo")
Item = TypeVar("Item", ArrayView, SpikeView)


def _unit_of(array: ArrayView) -> Any:
    if (unit := quantities_unit(array.units)) is None:
        warnings.warn(
            f"Neo does not know the units {array.units!r} of {array.name}, so it is dimensionless "
            "there and has them as the annotation recorded_units",
            stacklevel=1,
        )
    return quantities.dimensionless if unit is None else unit


def _about(item: ArrayView | SpikeView, member: int, stretch: int, count: int) -> dict[str, Any]:
    own = member if item.batch else item.member
    about = item.attrs | ({} if own is None else {"member": own})
    return about | ({"stretch": stretch} if count > 1 else {})


def _by_member(item: Item) -> list[Item]:
    """Its members apart, if some have gaps that others have not."""
    members = range(item.batch or 0) if len(item.absences) else [None]
    return [item.as_recorded(member) for member in members]


def _signal(name: str, array: ArrayView, rows: np.ndarray, unit: Any, start: float) -> Any:
    if array.dt is None:  # another program's timestamps
        return neo.IrregularlySampledSignal(array.times * quantities.s, rows, unit, name=name)
    period = array.dt * quantities.s
    return neo.AnalogSignal(
        rows, unit, t_start=start * quantities.s, sampling_period=period, name=name
    )


def _signals(name: str, array: ArrayView, unit: Any) -> Iterator[Any]:
    """One for each recorded stretch and member of a batch."""
    edges, values = row_stretches(array.timeline, *array.span)[0], array[...]
    starts = array.timeline.times(array.rows.start + edges[:-1])
    labels = {"id": array.ids} if array.member_shape else {}
    labels |= renamed(array.coords, labels.__contains__)
    for stretch, (start, rows) in enumerate(zip(starts, np.split(values, edges[1:]), strict=False)):
        for member, own in enumerate(np.moveaxis(rows, 1, 0) if array.batch else [rows]):
            own = own.reshape(len(own), -1)
            signal = _signal(name, array, own, unit, start)
            signal.annotations |= _about(array, member, stretch, len(starts))
            signal.annotations["recorded_units"] = array.units
            signal.annotations |= {"over": array.clock.over} if array.clock.over else {}
            for key, column in labels.items():
                signal.array_annotations[key] = np.repeat(column, own.shape[1] // len(column))
            yield signal


def _trains(name: str, spikes: SpikeView, is_trial: bool) -> Iterator[Any]:
    """One for each recorded stretch and neuron, since Neo takes all of a train for recorded."""
    ids, trains, rate = spikes.ids.tolist(), all_trains(spikes), quantities.Hz / spikes.clock.dt
    coords = renamed(spikes.coords, {"id", "member", "stretch", *spikes.attrs}.__contains__)
    limits = recorded_limits(spikes, trains)
    if not (len(limits) or is_trial):
        limits = np.full((1, 2), limits_of(spikes, trains)[0])
    fields = {field: all_trains(spikes, field) for field in spikes.spec.field_types}
    edges = [[0, *times.searchsorted(limits[1:, 0]), len(times)] for times in trains]
    for stretch, (start, stop) in enumerate(limits * quantities.s):
        for number, times in enumerate(trains):
            member, column = divmod(number, len(ids))
            own = slice(*edges[number][stretch : stretch + 2])
            train = neo.SpikeTrain(
                times[own], stop, quantities.s, sampling_rate=rate, t_start=start, name=name
            )
            train.array_annotate(**{field: values[number][own] for field, values in fields.items()})
            train.annotations |= _about(spikes, member, stretch, len(limits)) | {"id": ids[column]}
            train.annotations |= {key: labels[column].item() for key, labels in coords.items()}
            yield train


def to_neo(reader: FileReader, group: str | None) -> Any:
    traces, spikes = named_series(reader, group)
    units = {name: _unit_of(array) for name, array in traces.items()}
    block = neo.Block(name=reader.path.stem, file_origin=str(reader.path))
    block.annotations |= reader.snapshot.attrs
    trials = reader.listed_trials()
    for number in range(len(trials)) or [None]:
        segment = neo.Segment(name=None if number is None else f"trial {number}", index=number)
        segment.annotations |= {} if number is None else trials[number]
        for name, array in traces.items():
            for part in _by_member(array.sel(trial=number)):
                signals = segment.analogsignals if part.dt else segment.irregularlysampledsignals
                signals.extend([*_signals(name, part, units[name])])
        segment.spiketrains.extend(
            [
                train
                for name, own in spikes.items()
                for some in _by_member(own.sel(trial=number))
                for train in _trains(name, some, number is not None)
            ]
        )
        block.segments.append(segment)
    return block
