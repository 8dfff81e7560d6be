"""Attributes and labels for formats that hold only numbers and text."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

_UNFIT_TEXT = re.compile(r"[\0\ud800-\udfff]")
_UNFIT_IN_NAME = re.compile(r"^[^\w]|^$| $|[/\0-\x1f\x7f\ud800-\udfff]")
# netCDF keeps these for itself, or its readers would change the values by them.
_RESERVED_NAME = re.compile(
    r"_[A-Z].*|CLASS|NAME|DIMENSION_LIST|REFERENCE_LIST"
    r"|add_offset|scale_factor|missing_value|coordinates|bounds|dtype"
)


def plain_column(values: list[Any]) -> Any:
    """Numbers, with NaN for a missing one, or else text. What is no text becomes JSON."""
    kinds = {type(value) for value in values}
    if kinds <= {int, float, type(None)} or kinds == {bool}:
        numbers = np.array([np.nan if value is None else value for value in values])
        pairs = zip(numbers.tolist(), values, strict=True)
        if numbers.dtype != object and all(a == b for a, b in pairs if isinstance(b, int)):
            return numbers
    return [v if isinstance(v, str) else "" if v is None else json.dumps(v) for v in values]


def _is_netcdf_number(value: Any) -> bool:
    """The classic format has no integers of 64 bits."""
    return type(value) is float or (type(value) is int and -(1 << 31) <= value < 1 << 31)


def _netcdf_value(value: Any) -> Any:
    if isinstance(value, bool):
        return int(value)
    is_text = isinstance(value, str) and not _UNFIT_TEXT.search(value)
    is_vector = isinstance(value, list) and value and all(map(_is_netcdf_number, value))
    return value if is_text or is_vector or _is_netcdf_number(value) else json.dumps(value)


def netcdf_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """As every kind of netCDF file can hold them. What none can hold becomes JSON."""
    found: dict[str, Any] = {}
    for key, value in attrs.items():
        name = _UNFIT_IN_NAME.sub("_", key)
        if _RESERVED_NAME.fullmatch(name):
            name = f"recorded_{name}"
        while name in found or (name != key and name in attrs):
            name += "_"
        found[name] = _netcdf_value(value)
    return found
