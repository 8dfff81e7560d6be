"""Attributes of a logger or an array: anything that JSON holds."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from gpulog.logger.ring import Ring


def _plain(key: str, value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    for kind in (type(None), bool, int, float, str):
        if isinstance(value, kind):
            return value if type(value) is kind else _BASES[kind](value)
    if isinstance(value, list | tuple):
        return [_plain(key, item) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise TypeError(f"attribute {key!r}: the keys of a dict must be strings")
        return {str(name): _plain(key, item) for name, item in value.items()}
    raise TypeError(
        f"attribute {key!r}: a {type(value).__name__} cannot be stored; "
        "use real numbers, text, None, lists and dicts"
    )


# The value of a subclass, such as an enum's member, which the writer could not import.
_BASES: dict[type, Any] = {int: int.__int__, float: float.__float__, str: str.__str__}


class Attributes(MutableMapping[str, Any]):
    """A change is committed before the assignment returns."""

    def __init__(self, ring: Ring, name: str, stored: dict[str, Any]) -> None:
        self._ring, self._name, self._values = ring, name, stored

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._values[key])

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str) or not key:
            raise TypeError(f"an attribute's name must be a non-empty string, not {key!r}")
        value = _plain(key, value)
        self._ring.check(f"attribute {key!r}")
        self._ring.request("set_attr", self._name, str.__str__(key), value)
        self._values[key] = value

    def __delitem__(self, key: str) -> None:
        self._ring.check(f"attribute {key!r}")
        del self._values[key]
        self._ring.request("set_attr", self._name, str.__str__(key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)
