"""The ids and times that an HDF5 or MATLAB file keeps beside its stimulus."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpulog.experiment.inputs.headings import names_time
from gpulog.experiment.inputs.table import Table
from gpulog.format.closed import dataset_names

_IDS = re.compile(r"(.*[/ ])?((neuron|cell|column)_?)?(u?ids?|labels|names|neurons|columns)", re.I)
_TIMING = re.compile(
    r"dt(_\w+)?|fs|timestamps|time_?step|(sampl(e|ing)_?)?(rate|interval|period|frequency)", re.I
)
names_ids = _IDS.fullmatch


def _names_timing(name: str) -> bool:
    return names_time([name]) or bool(_TIMING.fullmatch(name))


def _texts(values: Any) -> list[str]:
    """MATLAB nests the items of a cell array, pads text, and keeps whole numbers as floats."""
    if isinstance(values, np.ndarray):
        return [text for value in values.flat for text in _texts(value)]
    if isinstance(values, bytes):
        return [values.decode("utf-8", "replace").strip()]
    return [str(values).strip().removesuffix("" if isinstance(values, str) else ".0")]


def take_ids(table: Table, others: Mapping[str, Any]) -> None:
    for name in sorted(filter(names_ids, others), key=lambda name: "id" not in name.lower()):
        labels = _texts(np.asarray(others[name]))
        if table.labels is None and len(labels) == table.width:
            table.labels = labels
            table.has_ids = not all(map(str.isdecimal, labels))  # MATLAB counts from 1
        elif table.labels is None:
            table.warn(f"{name} is not read: it has {len(labels)} ids for {table.width} columns")


def warn_of_unread_times(table: Table, others: Mapping[str, Any], dt: float) -> None:
    """Nothing says in which unit they are."""
    for name, value in others.items():
        if _names_timing(re.split("[/ ]", name)[-1]):
            is_number = np.size(value) == 1 and np.asarray(value).dtype.kind == "f"
            if not (is_number and math.isclose(np.asarray(value).item(), dt, rel_tol=1e-6)):
                table.warn(f"{name} is not read, and each row is one step of {dt:g} s")


def read_beside(path: Path, name: str, table: Table, dt: float | None) -> None:
    """For the dataset `name` of a plain HDF5 file. `dt` is None if the table has its times."""
    with h5py.File(path) as file:
        item = file[name]
        group = item.parent if isinstance(item, h5py.Dataset) else item
        others = {
            other: file[other]
            for other in dataset_names(file)
            if other != name and (not names_ids(other) or file[other].parent in (group, file["/"]))
        }
        for owner in (file, group, item):
            keys = (key for key in owner.attrs if names_ids(key) or _names_timing(key))
            others |= {f"the attribute {key}": owner.attrs[key] for key in keys}
        take_ids(table, others)
        if dt is not None:
            warn_of_unread_times(table, others, dt)
