"""HDF5 attributes as PyTables stores them, written through h5py's low level, which is quick."""

import functools
from typing import Any, NamedTuple

import h5py
import numpy as np
from h5py import h5a, h5s, h5t


class RawAttribute(NamedTuple):
    type: Any
    space: Any
    data: np.ndarray | None  # None if it is empty


_SCALAR, _NOTHING = h5s.create(h5s.SCALAR), h5s.create(h5s.NULL)
_NUMBERS = {bool: h5t.NATIVE_B8, int: h5t.NATIVE_INT64, float: h5t.NATIVE_DOUBLE}


@functools.lru_cache(maxsize=256)
def _text_type(size: int) -> Any:
    kind = h5t.C_S1.copy()
    kind.set_size(size)
    kind.set_cset(h5t.CSET_UTF8)
    return kind


def raw_attribute(value: bool | int | float | str) -> RawAttribute:
    if not isinstance(value, str):
        return RawAttribute(_NUMBERS[type(value)], _SCALAR, np.array(value))
    if text := value.encode():
        return RawAttribute(_text_type(len(text)), _SCALAR, np.array(text))
    return RawAttribute(_text_type(1), _NOTHING, None)


def read_attribute(owner: Any, key: bytes) -> RawAttribute:
    """Only for a type of fixed size."""
    stored = h5a.open(owner, key)
    kind, data = stored.get_type().copy(), None
    if stored.shape is not None:
        stored.read(data := np.empty(stored.shape, f"V{kind.get_size()}"), mtype=kind)
    return RawAttribute(kind, stored.get_space(), data)


def add_attribute(owner: Any, key: bytes, attribute: RawAttribute) -> None:
    made = h5a.create(owner, key, attribute.type, attribute.space)
    if attribute.data is not None:
        made.write(attribute.data, mtype=attribute.type)


def remove_attribute(owner: Any, key: bytes) -> None:
    if h5a.exists(owner, key):
        h5a.delete(owner, key)


def copy_attribute(source: h5py.HLObject, target: h5py.HLObject, key: str) -> None:
    """Of any type but references, which would mean nothing in another place."""
    stored = source.attrs.get_id(key)
    if stored.get_type().detect_class(h5t.REFERENCE):
        return
    remove_attribute(target.id, stored.name)
    if stored.get_type().detect_class(h5t.VLEN) or _is_text_of_any_length(stored.get_type()):
        target.attrs.create(key, source.attrs[key], dtype=stored.dtype)
    else:
        add_attribute(target.id, stored.name, read_attribute(source.id, stored.name))


def _is_text_of_any_length(kind: Any) -> bool:
    return isinstance(kind, h5t.TypeStringID) and kind.is_variable_str()
