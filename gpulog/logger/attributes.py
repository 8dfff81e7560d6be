"""Attributes of a logger or an array: anything that JSON holds."""

import copy
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import numpy as np

from gpulog.logger.connection import Connection
from gpulog.logger.lifetime import Lease
from gpulog.writer.messages import RemoveAttribute, SetAttribute, plain

# Beyond these, a reader's Python could not parse the catalog.
_DEEPEST, _TOO_LARGE = 200, 10**4300


def storable(what: str, value: Any, depth: int = 0) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if depth > _DEEPEST:
        raise ValueError(f"{what} is nested more than {_DEEPEST} deep")
    if isinstance(value, int) and abs(value) >= _TOO_LARGE:
        raise ValueError(f"{what} holds an integer of more than 4,300 digits")
    if value is None or isinstance(value, int | float | str):
        return plain(value)
    if isinstance(value, list | tuple):
        return [storable(what, item, depth + 1) for item in value]
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise TypeError(f"{what}: the keys of a dict must be strings")
        return {plain(name): storable(what, item, depth + 1) for name, item in value.items()}
    hint = ", such as a tensor's tolist() gives" if hasattr(value, "__dlpack__") else ""
    raise TypeError(
        f"{what}: a {type(value).__name__} cannot be stored; "
        f"use real numbers, text, None, lists and dicts{hint}"
    )


class Attributes(MutableMapping[str, Any]):
    """A change is committed before the assignment returns."""

    def __init__(
        self, connection: Connection, name: str, stored: dict[str, Any], lease: Lease
    ) -> None:
        self._connection, self._name, self._values, self._lease = connection, name, stored, lease

    def __getitem__(self, key: str) -> Any:
        return copy.deepcopy(self._values[key])

    def __setitem__(self, key: str, value: Any) -> None:
        if not isinstance(key, str) or not key:
            raise TypeError(f"an attribute's name must be a non-empty string, not {key!r}")
        key, value = plain(key), storable(f"attribute {key!r}", value)
        self._connection.check(f"attribute {key!r}")
        letter = self._connection.post(SetAttribute(self._name, key, value))
        self._values[key] = value
        self._connection.wait_for(letter)

    def __delitem__(self, key: str) -> None:
        self._connection.check(f"attribute {key!r}")
        del self._values[key]
        self._connection.request(RemoveAttribute(self._name, key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)
