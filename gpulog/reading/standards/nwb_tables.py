"""The columns of NWB's tables, of which some have a list in each row."""

import itertools
from typing import Any

import h5py
import numpy as np

from gpulog.format.trials import Trial
from gpulog.reading.datasets import obstacle
from gpulog.reading.free_names import renamed
from gpulog.reading.standards.contents import (
    has,
    holds_labels,
    integers_in,
    labels_in,
    part,
    vector_part,
)
from gpulog.reading.stored import decoded


def _column_names(table: h5py.Group) -> list[str]:
    """Of those that hold their own values, and not the rows of another table."""
    names = decoded(np.ravel(table.attrs.get("colnames", []))).tolist()
    found = {name: table.get(name) for name in names}
    return [
        name
        for name, column in found.items()
        if isinstance(column, h5py.Dataset)
        and not obstacle(column)
        and holds_labels(column)
        and not {"table", "elements"} & set(column.attrs)
    ]


def plain_columns(table: h5py.Group) -> dict[str, np.ndarray]:
    """Those with one number or text in each row."""
    names = (name for name in _column_names(table) if not has(table, f"{name}_index"))
    shape = part(table, "id").shape
    return {name: labels_in(table[name]) for name in names if table[name].shape == shape}


def list_columns(table: h5py.Group) -> list[str]:
    """Those with a list of numbers or texts in each row."""
    names = (name for name in _column_names(table) if has(table, f"{name}_index"))
    return [name for name in names if table[name].ndim == 1 and f"{name}_index_index" not in table]


def list_edges(table: h5py.Group, name: str) -> np.ndarray:
    """Row r has the values from edges[r] up to edges[r + 1]."""
    edges, rows = np.r_[0, integers_in(table, f"{name}_index")], len(part(table, "id"))
    if len(edges) != rows + 1 or (np.diff(edges) < 0).any() or edges[-1] > len(part(table, name)):
        raise ValueError(f"its {name}_index does not fit its {name}")
    return edges


def lists_in(table: h5py.Group, name: str) -> list[np.ndarray]:
    values = labels_in(part(table, name))
    return [values[first:end] for first, end in itertools.pairwise(list_edges(table, name))]


def trials_in(table: h5py.Group) -> list[Trial]:
    starts, stops = (labels_in(vector_part(table, f"{end}_time")) for end in ("start", "stop"))
    if starts.shape != stops.shape or not (np.isfinite(stops - starts) & (starts <= stops)).all():
        raise ValueError("a trial lacks its start or its stop, or ends before it starts")
    if len(starts) != len(ids := integers_in(table, "id")):
        raise ValueError(f"it has {len(ids)} ids for {len(starts)} trials")
    columns: dict[str, Any] = {key: own.tolist() for key, own in plain_columns(table).items()}
    columns |= {key: [own.tolist() for own in lists_in(table, key)] for key in list_columns(table)}
    if not np.array_equal(ids, np.arange(len(ids))):  # else they are the trials' numbers
        columns = {"id": ids.tolist()} | columns
    labels = {key: own for key, own in columns.items() if key not in ("start_time", "stop_time")}
    labels = renamed(labels, ("start", "stop").__contains__)
    return [
        Trial(float(start), float(stop), {key: own[row] for key, own in labels.items()}, {})
        for row, (start, stop) in enumerate(zip(starts, stops, strict=True))
    ]
