"""Lays the runs out as one Dataset, and names its dimensions and coordinates."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray
from xarray.core.indexing import LazilyIndexedArray

from gpulog.reading.free_names import free_name
from gpulog.reading.many.attributes import compare
from gpulog.reading.many.axes import JointAxis, Rows, join, require_same
from gpulog.reading.many.runs import Run, Series
from gpulog.reading.many.stack import Layer, Stack
from gpulog.reading.many.trials import Spans, add_spans, trial_coords
from gpulog.reading.plain_values import netcdf_attrs
from gpulog.reading.xarray_datasets import EVENTS_IN_A_TASK

RUN = "run"


def _lazy(dims: list[str], stack: Stack, task: Sequence[int], attrs: Any) -> xarray.Variable:
    """A task reads from one file, so a reduction over all of them needs little memory."""
    variable = xarray.Variable([RUN, *dims], LazilyIndexedArray(stack), netcdf_attrs(attrs))
    chunks = {RUN: 1} | dict(zip(dims, task, strict=False))
    return variable.chunk(chunks, name=f"open_many-{os.urandom(16).hex()}")


def _are_equal(one: np.ndarray, other: np.ndarray) -> bool:
    return np.array_equal(one, other, equal_nan=one.dtype.kind == other.dtype.kind == "f")


@dataclass
class _Dimension:
    base: str
    owner: str  # the first array that has it
    axis: JointAxis
    trials: Spans = field(default_factory=dict)

    def fits(self, base: str, axis: JointAxis) -> bool:
        own = self.axis
        if (self.base, own.size, own.coords.keys()) != (base, axis.size, axis.coords.keys()):
            return False
        has_labels = own.labels is None or np.array_equal(own.labels, np.asarray(axis.labels))
        return has_labels and all(_are_equal(own.coords[k], v) for k, v in axis.coords.items())


class _Builder:
    def __init__(self, runs: list[Run]) -> None:
        self._runs, self._run_names = runs, [run.name for run in runs]
        self._leaves = list(dict.fromkeys(leaf for run in runs for leaf in run.series))
        self._taken = {RUN, *self._leaves}
        self._dimensions: dict[str, _Dimension] = {}
        self._variables: dict[str, xarray.Variable] = {}
        self._coords: dict[str, Any] = {RUN: np.arange(len(runs))}
        self._differing: list[tuple[str, np.ndarray]] = []  # attributes

    def _claim(self, name: str, suffix: str = "_") -> str:
        name = name.replace("/", "\N{DIVISION SLASH}")
        self._taken.add(name := free_name(name, self._taken.__contains__, suffix))
        return name

    def _shared(self, attrs: list[dict[str, Any]], prefix: str = "") -> dict[str, Any]:
        shared, differing = compare(attrs, prefix)
        self._differing += differing.items()
        return shared

    def _dimension(self, base: str, leaf: str, axis: JointAxis) -> str:
        """The first array's labels get the plain name, and other labels that of their array."""
        for name, known in self._dimensions.items():
            if known.fits(base, axis):
                return name
        self._dimensions[name := self._claim(base, f"_{leaf}")] = _Dimension(base, leaf, axis)
        if axis.labels is not None:
            self._coords[name] = (name, axis.labels, {"units": "s"} if base == "time" else {})
        return name

    def _stacked(self, leaf: str, held: dict[str, Series], attrs: Any) -> xarray.Variable:
        first, dims, joined = next(iter(held.values())), [], []
        for what in first.traits:
            require_same(leaf, what, {run: series.traits[what] for run, series in held.items()})
        for place, own in enumerate(first.axes):
            axes = {run: series.axes[place] for run, series in held.items()}
            joined.append(joint := join(leaf, axes, self._run_names))
            dims.append(name := self._dimension(own.name, leaf, joint))
            for run, axis in axes.items():
                if isinstance(axis, Rows):
                    add_spans(self._dimensions[name].trials, run, axis, joint.placements[run])
        layers = {
            run: Layer(own.values, [axis.placements[run] for axis in joined], own.is_zero_elsewhere)
            for run, own in held.items()
        }
        stack = Stack(list(map(layers.get, self._run_names)), [axis.size for axis in joined])
        longest = max(held.values(), key=lambda series: series.values.shape)
        return _lazy(dims, stack, longest.task, attrs)

    def _add_series(self, leaf: str) -> None:
        held = {run.name: run.series[leaf] for run in self._runs if leaf in run.series}
        first = next(iter(held.values()))
        attrs = [held[run].attrs if run in held else {} for run in self._run_names]
        if any(series.attrs != first.attrs for series in held.values()):
            shared = self._shared(attrs, f"{leaf}.")
        else:
            shared = first.attrs
        own = {key: first.traits[key] for key in ("units", "over") if first.traits[key]}
        variable = self._stacked(leaf, held, shared | own)
        self._variables[self._claim(leaf) if leaf == RUN else leaf] = variable

    def _add_events(self, leaf: str, key: str) -> None:
        """The fields are variables, and the rest coordinates."""
        held = {run.name: run.events[leaf, key] for run in self._runs if (leaf, key) in run.events}
        holder = self._coords if key in ("time", "id", "member") else self._variables
        variable = self._stacked(leaf, held, {"units": "s"} if key == "time" else {})
        holder[self._claim(f"{leaf}_{key}")] = variable

    def _add_coords(self, name: str, dimension: _Dimension) -> None:
        for key, labels in dimension.axis.coords.items():
            dims = (RUN, name) if labels.ndim == 2 else (name,)
            self._coords[self._claim(key, f"_{dimension.owner}")] = (dims, labels)
        if dimension.trials:
            for key, values in trial_coords(self._runs, dimension.trials, dimension.axis.size):
                own = self._claim(key + name.removeprefix("time"))
                if isinstance(values, Stack):
                    self._coords[own] = _lazy([name], values, [EVENTS_IN_A_TASK], {})
                else:
                    self._coords[own] = (name, values)

    def dataset(self) -> xarray.Dataset:
        attrs = self._shared([run.attrs for run in self._runs])
        for leaf in self._leaves:
            self._add_series(leaf)
        for leaf, key in dict.fromkeys(pair for run in self._runs for pair in run.events):
            self._add_events(leaf, key)
        self._shared([{"dt": run.dt} for run in self._runs])
        for key, values in (*self._differing, ("file", np.array(self._run_names))):
            self._coords[self._claim(key)] = (RUN, values)
        for name, dimension in self._dimensions.items():
            self._add_coords(name, dimension)
        return xarray.Dataset(self._variables, self._coords, netcdf_attrs(attrs))


def dataset_of(runs: list[Run]) -> xarray.Dataset:
    return _Builder(runs).dataset()
