"""What is kept of each file once it has been looked at and closed."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpulog.errors import listed
from gpulog.format.kinds import electrodes_of, is_exact
from gpulog.format.trials import Trial
from gpulog.reading.lpus import choose_lpu
from gpulog.reading.many.axes import Axis, Columns, Count, Rows, misfit
from gpulog.reading.many.stack import Values
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView
from gpulog.reading.xarray_arrays import LazyCounts, LazyEvents, LazyValues, Opened
from gpulog.reading.xarray_datasets import EVENTS_IN_A_TASK, task_shape

Item = ArrayView | SpikeView


@dataclass
class Series:
    """One variable of one run."""

    values: Values
    axes: list[Axis]
    task: tuple[int, ...]  # the shape that is worth reading at once, along the first axes
    traits: dict[str, Any] = field(default_factory=dict)  # which all runs must share
    attrs: dict[str, Any] = field(default_factory=dict)
    is_zero_elsewhere: bool = False  # at the times and ids that only other runs have


@dataclass
class Run:
    name: str  # its path from the folder that holds all files
    dt: float | None
    attrs: dict[str, Any]
    trials: list[Trial]
    series: dict[str, Series]
    events: dict[tuple[str, str], Series]  # by the spikes' name, and the value of each event


class _Vectors:
    """Holds equal ids and coords once, however many files have them."""

    def __init__(self) -> None:
        self._known: dict[Any, np.ndarray] = {}

    def get(self, item: Item, node: str | None, read: Callable[[], np.ndarray]) -> np.ndarray:
        if node and item.reader.identity:  # gpulog names such a node after its content
            if node not in self._known:
                self._known[node] = read()
            return self._known[node]
        values = read()
        return self._known.setdefault((values.dtype, values.tobytes()), values)

    def columns(self, item: Item) -> Columns:
        ids = self.get(item, item.spec.ids, lambda: item.ids)
        nodes = (item.spec.coords or {}).items()
        coords = {key: self.get(item, node, partial(item.coord, key)) for key, node in nodes}
        return Columns("electrode" if electrodes_of(item.spec) else "neuron", ids, coords)


def _traits(item: Item, axes: list[Axis]) -> dict[str, Any]:
    clock = item.spec.clock
    covers_time = bool(clock and clock.over) or is_exact(item.spec)
    return {
        "kind": item.spec.kind,
        "axes": ", ".join(axis.name for axis in axes),
        "units": item.spec.units,
        "over": clock.over if clock else None,
        "stamp": clock.stamp if clock and covers_time else None,
        "shape of a column": item.spec.member_shape[1:],
    }


def _series(opened: Opened, item: Item, vectors: _Vectors) -> Series:
    is_spikes = isinstance(item, SpikeView)
    values = LazyCounts(opened, item) if isinstance(item, SpikeView) else LazyValues(opened, item)
    rows = values.shape[0]
    axes: list[Axis] = [Rows.of(item, rows) if item.spec.clock else Count("row", rows)]
    if item.batch:
        axes.append(Count("batch", item.batch))
    if is_spikes or item.spec.member_shape:
        axes.append(vectors.columns(item))
    for axis in range(len(axes), values.ndim):
        axes.append(Count(f"{item.leaf}_axis_{axis}", values.shape[axis], has_labels=False))
    traits = _traits(item, axes)
    return Series(values, axes, task_shape(item), traits, item.attrs, item.stored.omits_silence)


def _events(opened: Opened, spikes: SpikeView) -> dict[tuple[str, str], Series]:
    """For what counts cannot hold."""
    if not (spikes.spec.exact or spikes.spec.field_types):
        return {}
    keys = ["time", "id", *["member"] * bool(spikes.batch), *spikes.spec.field_types]
    axis = Count(f"{spikes.leaf}_event", len(spikes), has_labels=False)
    return {
        (spikes.leaf, key): Series(LazyEvents(opened, spikes, key), [axis], (EVENTS_IN_A_TASK,))
        for key in keys
    }


def _read_run(reader: FileReader, name: str, group: str, vectors: _Vectors, token: str) -> Run:
    lpu, snapshot = choose_lpu(reader, group, with_silent=True), reader.snapshot
    opened = Opened(reader.path, None, snapshot.standpoint, token)
    items: dict[str, Item] = {**lpu.traces, **lpu.spikes}
    series = {leaf: _series(opened, item, vectors) for leaf, item in items.items()}
    events = {k: v for spikes in lpu.spikes.values() for k, v in _events(opened, spikes).items()}
    return Run(name, snapshot.dt, snapshot.attrs, reader.trials(), series, events)


def read_runs(paths: list[Path], group: str | None, token: str) -> list[Run]:
    """One file is open at a time. Without a group, the first file says which LPU is meant."""
    folder, vectors = os.path.commonpath([path.parent for path in paths]), _Vectors()
    runs: list[Run] = []
    for path in paths:
        with FileReader(path.resolve()) as reader, reader.held():
            group = choose_lpu(reader, None, with_silent=True).name if group is None else group
            name = str(path.relative_to(folder))
            try:
                runs.append(run := _read_run(reader, name, group, vectors, token))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        if run.series.keys().isdisjoint(runs[0].series):
            held = {own.name: listed(own.series) for own in (runs[0], run)}
            raise misfit(group or "/", "arrays", held)
    return runs
