"""Gives the values of `per_trial` and `around` their dimensions, coordinates and units."""

from collections.abc import Collection
from typing import Any

import numpy as np

from gpulog.errors import import_extra
from gpulog.format.kinds import electrodes_of
from gpulog.format.trials import Trial
from gpulog.reading.free_names import renamed
from gpulog.reading.plain_values import netcdf_attrs, plain_column
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView

_NO_TRIAL = Trial(np.nan, np.nan, {}, {})


def _row_dimensions(view: ArrayView | SpikeView) -> dict[str, np.ndarray]:
    batch = {"batch": np.arange(view.batch)} if view.batch else {}
    if isinstance(view, ArrayView) and not view.member_shape:
        return batch
    return batch | {"electrode" if electrodes_of(view.spec) else "neuron": view.ids}


def _column(labels: list[Any]) -> np.ndarray:
    """Bools with some missing become numbers, which unlike text still equal True or False."""
    if {type(label) for label in labels} == {bool, type(None)}:
        return np.array(labels, float)
    return np.asarray(plain_column(labels))


def trial_coords(
    view: ArrayView | SpikeView, numbers: np.ndarray, along: str, taken: Collection[str]
) -> dict[str, Any]:
    """The labels of these trials, where -1 is none. Those of members lie along the batch too."""
    stored, (distinct, places) = view.reader.trials(), np.unique(numbers, return_inverse=True)
    trials = [stored[number] if number >= 0 else _NO_TRIAL for number in distinct]
    of_members = {key for trial in stored for key in trial.member_labels} if view.batch else set()
    members = range(view.batch or 0) if of_members else ()
    by_member = [trial.labels_of(member) for trial in trials for member in members]
    by_trial = [trial.labels_of(view.member) for trial in trials]
    coords = {}
    for key in dict.fromkeys(key for trial in stored for key in trial.labels):
        rows = by_member if key in of_members else by_trial
        values = _column([labels.get(key) for labels in rows])
        values = values.reshape(-1, len(members)) if key in of_members else values
        coords[key] = (along, "batch")[: values.ndim], values[places]
    return renamed(coords, {*taken, "batch", "neuron", "electrode"}.__contains__)


def labelled(
    view: ArrayView | SpikeView,
    values: dict[str | None, np.ndarray],
    along: str,
    coords: dict[str, Any],
) -> Any:
    """`values` has those of each field of a table, or else one array under None."""
    xarray, of_rows = import_extra("xarray", "xarray"), _row_dimensions(view)
    dims = [along, "time", *of_rows]
    coords = coords | {name: (name, labels) for name, labels in of_rows.items()}
    of_columns = renamed(view.coords, coords.__contains__)
    coords |= {name: (dims[-1], labels) for name, labels in of_columns.items()}
    attrs = view.attrs | ({"units": view.spec.units} if view.spec.units else {})
    attrs = netcdf_attrs(attrs | ({"over": view.clock.over} if view.clock.over else {}))
    variables = {}
    for field, own in values.items():
        further = [f"{field or view.leaf}_axis_{axis - 1}" for axis in range(len(dims), own.ndim)]
        variables[field or ""] = xarray.Variable(dims + further, own)
    if None in values:
        return xarray.DataArray(variables[""], coords, name=view.leaf, attrs=attrs)
    return xarray.Dataset(renamed(variables, coords.__contains__), coords, attrs)
