"""The ids, the unit and the times that a file keeps beside its stimulus."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpulog.experiment.inputs.cells import Line, is_number
from gpulog.experiment.inputs.headings import Heading, split_unit
from gpulog.experiment.inputs.table import Table
from gpulog.experiment.inputs.wiring import Neurons
from gpulog.format.closed import dataset_names, open_foreign

_IDS = re.compile(r"((neuron|cell|column)_?)?(u?ids?|labels|names|neurons|columns)", re.I)
_UNIT = re.compile(r"units?", re.I)
_STEP = re.compile(r"(dt|delta_?t)(_\w+)?|time_?step|(sampl(e|ing)_?)?(interval|period)", re.I)
_RATE = re.compile(r"(fs|(sampl(e|ing)_?)?(rate|frequency|freq))(_?hz)?", re.I)
_START = re.compile(r"t_?0|t_?start|start_?time", re.I)
_TIMES = re.compile(r"t(ime)?_?(vec(tor)?|axis)", re.I)
_SETTING = re.compile(r"(dt|fs|time.step|sampl\w+.\w+) *[:=] *([0-9.]+(?:e-?[0-9]+)?) *(\w*)", re.I)


def _leaf(name: str) -> str:
    return re.sub(r"^(the attribute|line \d+:) ", "", name.rpartition("/")[2])


def _tells_time(leaf: str) -> bool:
    name, unit = split_unit(leaf)
    is_times = name and Heading(name, unit).is_time
    return bool(is_times) or any(own.fullmatch(leaf) for own in (_STEP, _RATE, _START, _TIMES))


def is_beside(name: str) -> bool:
    """Whether a variable of this name describes the stimulus, and so is not it."""
    leaf = _leaf(name)
    return bool(_IDS.fullmatch(leaf) or _UNIT.fullmatch(leaf)) or _tells_time(leaf)


def _texts(values: Any) -> list[str]:
    """MATLAB nests the items of a cell array, pads text, and keeps whole numbers as floats."""
    if isinstance(values, np.ndarray):
        return [text for value in values.flat for text in _texts(value)]
    if isinstance(values, bytes):
        return [values.decode("utf-8", "replace").strip()]
    return [str(values).strip().removesuffix("" if isinstance(values, str) else ".0")]


def take_labels(table: Table, others: Mapping[str, Any], neurons: Neurons) -> None:
    for name in sorted(others, key=lambda name: "id" not in name.lower()):
        if _UNIT.fullmatch(_leaf(name)) and not table.about.unit:
            units = dict.fromkeys(_texts(np.asarray(others[name])))
            table.about = replace(table.about, unit=", ".join(units))
        elif _IDS.fullmatch(_leaf(name)) and not table.labels:
            labels = _texts(np.asarray(others[name]))
            if len(labels) != table.width:
                raise ValueError(
                    f"{name} has {len(labels)} ids for {table.width} columns: give one for each"
                )
            table.labels = [neurons.heading(label) for label in labels]
            table.has_ids = not all(map(str.isdecimal, labels))  # MATLAB counts from 1


def _agrees(leaf: str, values: np.ndarray, rows: int, dt: float) -> bool:
    """Whether this says that each row is one step. It is in seconds, unless its name has a unit."""
    is_rate, is_step = _RATE.fullmatch(leaf), _STEP.fullmatch(leaf)
    if values.dtype.kind not in "iuf":
        return not (is_rate or is_step)  # such as the date of the file
    step = dt / (Heading("", re.split(r"[_ (]+", leaf.rstrip(")"))[-1]).seconds or 1)
    if _START.fullmatch(leaf):
        return not values.any() or bool((values > 1e8).all())  # which is a date
    if is_rate or is_step:
        return bool(np.allclose(values, 1 / dt if is_rate else step, rtol=1e-6, atol=0))
    if values.size != rows:
        return values.size == 1 and bool(np.isclose(values.item(), rows * step, atol=0))
    starts = np.arange(rows)
    return any(np.allclose(values.ravel() / step, starts + k, 1e-6, 1e-3) for k in (0, 1))


def require_one_row_a_step(table: Table, others: Mapping[str, Any], dt: float) -> None:
    """Other times are not followed, since nothing says in which unit they are."""
    for name, value in others.items():
        leaf = _leaf(name)
        if _tells_time(leaf) and not _agrees(leaf, np.asarray(value), len(table.values), dt):
            raise ValueError(
                f"{name} does not say that each row is one step of {dt:g} s: run with the file's "
                'own dt, or save it as CSV with a column "time (s)"'
            )


def settings_in(lines: list[Line]) -> dict[str, float]:
    """What the text above a CSV file's rows says of their times, as in "dt = 1 ms"."""
    found = {}
    for number, line in lines:
        for name, value, unit in _SETTING.findall(line):
            if is_number(value):
                scale = Heading("", unit).seconds or (1000 if unit.lower() == "khz" else 1)
                found[f"line {number}: {name.replace(' ', '_')}"] = float(value) * scale
    return found


def read_beside(path: Path, name: str) -> dict[str, np.ndarray]:
    """For the dataset `name` of a plain HDF5 file."""
    with open_foreign(path) as file:
        item = file[name]
        group = item.parent if isinstance(item, h5py.Dataset) else item
        others = {
            other: np.asarray(file[other])
            for other in filter(is_beside, dataset_names(file))
            if other != name
            and (_tells_time(_leaf(other)) or file[other].parent in (group, file["/"]))
        }
        for owner in (file, group, item):
            keys = filter(is_beside, owner.attrs)
            others |= {f"the attribute {key}": np.asarray(owner.attrs[key]) for key in keys}
        return others
