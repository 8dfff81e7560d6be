"""Lays arrays out as xarray's variables, and names their dimensions."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
import xarray
from xarray.core.indexing import LazilyIndexedArray

from gpulog.format.kinds import electrodes_of
from gpulog.format.trials import by_label
from gpulog.reading.free_names import free_name
from gpulog.reading.plain_values import netcdf_attrs, plain_column
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView, View
from gpulog.reading.xarray_arrays import LazyCounts, LazyEvents, LazyValues, Opened, close_readers

_COUNTS_IN_A_TASK = 1 << 23
EVENTS_IN_A_TASK = 1 << 20


def task_shape(item: ArrayView | SpikeView) -> tuple[int, ...]:
    """Along its first axes. One task for each stored chunk would be too small to pay for itself."""
    if isinstance(item, SpikeView):
        return (max(1, _COUNTS_IN_A_TASK // max(1, item.neuron_count)),)
    height, *sizes = item.stored.source.chunk
    return 32 * height, *sizes


class DatasetBuilder:
    """`taken` are users' names, which no dimension may have.

    In a tree a dimension means the same as in the `parent`, so those are known from the start.
    """

    def __init__(
        self, opened: Opened, taken: Collection[str], parent: "DatasetBuilder | None" = None
    ) -> None:
        self._opened, self._taken = opened, taken
        # By name: what each stands for, and its labels or else its length.
        self._dimensions: dict[str, tuple[Any, Any]] = dict(parent._dimensions) if parent else {}  # noqa: SLF001
        self._coords: dict[str, Any] = {}
        self._labelled: dict[str, View] = {}  # by dimension, an array that has its coords
        self._variables: dict[str, xarray.Variable] = {}

    def dataset(self, attrs: dict[str, Any]) -> xarray.Dataset:
        for dimension, item in self._labelled.items():  # last, when all other names are known
            for key, labels in item.coords.items():
                self._coords[free_name(key, self._is_in_use, f"_{item.leaf}")] = (dimension, labels)
        dataset = xarray.Dataset(self._variables, self._coords, netcdf_attrs(attrs))
        dataset.set_close(partial(close_readers, self._opened.token))
        return dataset

    def _is_in_use(self, name: str) -> bool:
        holders = self._taken, self._dimensions, self._coords, self._variables
        return any(name in names for names in holders)

    def _dimension(
        self, base: str, owner: str, labels: np.ndarray | int, coords: dict[str, str] | None = None
    ) -> str:
        """The first array's labels get the plain name, and other labels that of their array."""
        same = (
            name
            for name, known in self._dimensions.items()
            if known[0] == (base, coords) and np.array_equal(known[1], labels)
        )
        if (name := next(same, None)) is None:
            name = free_name(base, self._is_in_use, f"_{owner}")
            self._dimensions[name] = (base, coords), labels
        if isinstance(labels, np.ndarray):
            self._coords[name] = (name, labels, {"units": "s"} if base == "time" else {})
        return name

    def add_time(self, leaf: str, item: View, rows: int) -> str:
        """Returns the dimension's name."""
        timeline = item.timeline
        time = self._dimension("time", leaf, timeline.times(range(rows)))
        if trials := item.reader.trials():
            numbers = np.full(rows, -1)
            for number, trial in enumerate(trials):
                numbers[slice(*map(timeline.rows_after, item.steps_in(trial)))] = number
            self._add_along(time, "trial", leaf, numbers)
        if (members := item.reader.members_of(item.name)) is not None:
            counts = members.count_at(timeline.step_of(np.arange(rows)))
            self._add_along(time, "members", leaf, counts)
        return time

    def _add_along(self, time: str, base: str, leaf: str, values: np.ndarray) -> None:
        """A coordinate, which the arrays of that dimension share if their values are the same."""
        name = time.replace("time", base, 1)
        if not np.array_equal(self._coords.get(name, (time, values))[1], values):
            name = f"{base}_{leaf}"
        self._coords[free_name(name, self._taken.__contains__)] = (time, values)

    def _neurons(self, leaf: str, item: ArrayView | SpikeView, has_ids: bool) -> list[str]:
        batch = [self._dimension("batch", leaf, np.arange(item.batch))] if item.batch else []
        if not has_ids:
            return batch
        base = "electrode" if electrodes_of(item.spec) else "neuron"
        neuron = self._dimension(base, leaf, item.ids, item.spec.coords)
        self._labelled.setdefault(neuron, item)
        return [*batch, neuron]

    def _add(self, leaf: str, dims: list[str], lazy: Any, attrs: Any, chunk: Any = ()) -> None:
        for axis in range(len(dims), lazy.ndim):
            dims.append(self._dimension(f"{leaf}_axis_{axis}", leaf, lazy.shape[axis]))
        variable = xarray.Variable(dims, LazilyIndexedArray(lazy), netcdf_attrs(attrs))
        self._variables[leaf] = variable
        variable.encoding["preferred_chunks"] = dict(zip(dims, chunk, strict=False))

    def add_series(self, leaf: str, array: ArrayView, field: str | None = None) -> None:
        """A trace, or one field of a table."""
        if array.spec.clock:
            dims = [self.add_time(leaf, array, len(array))]
        else:
            dims = [self._dimension("row", leaf, np.arange(len(array)))]
        dims += self._neurons(leaf, array, bool(array.member_shape))
        attrs = {} if field else array.attrs | ({"units": array.units} if array.units else {})
        if (clock := array.spec.clock) and clock.over:
            attrs["over"] = clock.over
        self._add(leaf, dims, LazyValues(self._opened, array, field), attrs, task_shape(array))

    def add_spikes(self, leaf: str, spikes: SpikeView) -> None:
        lazy = LazyCounts(self._opened, spikes)
        dims = [self.add_time(leaf, spikes, lazy.shape[0]), *self._neurons(leaf, spikes, True)]
        self._add(leaf, dims, lazy, spikes.attrs, task_shape(spikes))

    def add_events(self, leaf: str, spikes: SpikeView) -> None:
        """For what counts cannot hold. The fields are variables, and the rest coordinates."""
        event = self._dimension(f"{leaf}_event", leaf, len(spikes))
        labels = ["time", "id", *["member"] * bool(spikes.batch)]
        for key in (*labels, *spikes.spec.field_types):
            name = free_name(f"{leaf}_{key}", self._is_in_use)
            lazy = LazyEvents(self._opened, spikes, key)
            attrs = {"units": "s"} if key == "time" else {}
            self._add(name, [event], lazy, attrs, [EVENTS_IN_A_TASK])
            if key in labels:
                self._coords[name] = self._variables.pop(name)

    def add_fixed(self, leaf: str, array: ArrayView) -> None:
        self._add(leaf, [], LazyValues(self._opened, array), array.attrs)

    def add_trials(self, reader: FileReader) -> None:
        """A label that each trial gives for its members, if at all, lies along the batch too."""
        trials = reader.trials()
        along = self._dimension("trial", "number", np.arange(len(trials)))
        batches = [array.spec.batch or 0 for array in reader.listed().values()]
        members = range(max(batches + [trial.members or 0 for trial in trials]))
        for key, values in by_label(reader.listed_trials()).items():
            name = key.replace("/", "\N{DIVISION SLASH}")
            if {key in trial.member_labels for trial in trials if key in trial.labels} == {True}:
                own = [trial.labels_of(member).get(key) for trial in trials for member in members]
                dims = [along, self._dimension("batch", "member", np.array(members))]
                table = np.reshape(plain_column(own), (len(trials), -1))
                self._variables[name] = xarray.Variable(dims, table)
            else:
                self._variables[name] = xarray.Variable(along, plain_column(values))
