"""Parts the runs' attributes into those that they share and those that tell them apart."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpulog.reading.free_names import free_name
from gpulog.reading.plain_values import plain_column


def _are_equal(one: Any, other: Any) -> bool:
    return one == other or repr(one) == repr(other)  # which holds for NaN too


def _entries(value: Any) -> dict[str, Any] | None:
    """Of a dict, or of a list that holds one. A run that lacks the value has none."""
    if isinstance(value, list) and any(isinstance(item, dict) for item in value):
        return {str(place): item for place, item in enumerate(value)}
    return value if isinstance(value, dict) else {} if value is None else None


def _vector(values: list[Any]) -> np.ndarray:
    """NumPy's own strings would give every run four bytes for each letter of the longest."""
    column = plain_column(values)
    return column if isinstance(column, np.ndarray) else np.array(column, object)


def compare(
    attrs: Sequence[dict[str, Any]], prefix: str = ""
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The shared ones, and a vector for each of the others. An entry of a dict is "dict.key"."""
    shared: dict[str, Any] = {}
    differing: dict[str, np.ndarray] = {}
    for key in dict.fromkeys(key for own in attrs for key in own):
        values = [own.get(key) for own in attrs]
        if all(_are_equal(values[0], value) for value in values):
            shared[key] = values[0]
            continue
        entries = [own for own in map(_entries, values) if own is not None]
        if len(entries) == len(attrs):
            rest, found = compare(entries, f"{prefix}{key}.")
            shared |= {key: rest} if rest else {}
        else:
            found = {prefix + key: _vector(values)}
        for name, vector in found.items():
            differing[free_name(name, differing.__contains__)] = vector
    return shared, differing
