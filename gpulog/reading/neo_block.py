"""A recording as the objects of Neo, which Elephant analyses."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpulog.errors import import_extra
from gpulog.reading.analysis import all_trains, limits_of
from gpulog.reading.lpus import named_series
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView
from gpulog.units import quantities_unit

neo, quantities = import_extra("neo", "neo"), import_extra("quantities", "neo")


def _unit_of(array: ArrayView) -> Any:
    if (unit := quantities_unit(array.units)) is None:
        warnings.warn(
            f"Neo does not know the units {array.units!r} of {array.name}, so it is dimensionless "
            "there and has them as the annotation recorded_units",
            stacklevel=1,
        )
    return quantities.dimensionless if unit is None else unit


def _signals(name: str, array: ArrayView, unit: Any) -> Iterator[Any]:
    """One for each member of a batch."""
    if not len(array):
        return
    start, values = array.timeline.times(array.rows[:1])[0] * quantities.s, array[...]
    for member, own in enumerate(np.moveaxis(values, 1, 0) if array.batch else [values]):
        own = own.reshape(len(own), -1)
        signal = neo.AnalogSignal(
            own, unit, t_start=start, sampling_period=array.dt * quantities.s, name=name
        )
        signal.annotations |= array.attrs | {"recorded_units": array.units}
        signal.annotations |= {"member": member} if array.batch else {}
        if array.member_shape:
            signal.array_annotate(id=np.repeat(array.ids, own.shape[1] // len(array.ids)))
        yield signal


def _trains(name: str, spikes: SpikeView) -> Iterator[Any]:
    ids, attrs, trains = spikes.ids.tolist(), spikes.attrs, all_trains(spikes)
    start, stop = (limit * quantities.s for limit in limits_of(spikes, trains))
    for number, times in enumerate(trains):
        member, column = divmod(number, len(ids))
        train = neo.SpikeTrain(
            times, stop, quantities.s, sampling_rate=quantities.Hz / spikes.clock.dt, t_start=start
        )
        train.name = name
        train.annotations |= attrs | {"id": ids[column]}
        train.annotations |= {"member": member} if spikes.batch else {}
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
            segment.analogsignals.extend([*_signals(name, array.sel(trial=number), units[name])])
        segment.spiketrains.extend(
            [
                train
                for name, own in spikes.items()
                for train in _trains(name, own.sel(trial=number))
            ]
        )
        block.segments.append(segment)
    return block
