"""Turns what `Logger.write` is given, and lists of ids, into nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from gpulog.cuda.exporters import as_host_array
from gpulog.format.catalog import Node
from gpulog.format.kinds import FixedSpec, GroupSpec
from gpulog.format.layout import fixed_node
from gpulog.format.vectors import encoded, vector_name
from gpulog.logger.names import check_part, named
from gpulog.writer.messages import plain

# A node, and the rows that have yet to be written to it.
Item = tuple[Node, np.ndarray | None]


def record_dtype(name: str, dtype: np.dtype) -> np.dtype:
    """The packed form in which a table stores these records."""
    if not dtype.names or not dtype.itemsize:
        raise TypeError(f"{name}: a table needs a structured dtype with fields, not {dtype}")
    for field in dtype.names:
        check_part(f"{name}: field {field}", field)
        if len(dtype.fields[field]) > 2:  # type: ignore[index]
            raise TypeError(f"{name}: field {field!r} has a title, which a table cannot hold")
        kind = dtype[field].base
        if kind.names and not dtype[field].shape:
            record_dtype(name, kind)
        elif kind.kind not in "biufcS" or not kind.isnative or not dtype[field].itemsize:
            raise TypeError(
                f"{name}: field {field!r} is {dtype[field]}; a table holds bools, native numbers "
                "and fixed-length bytes ('S')"
            )
    return repack_fields(dtype, recurse=True)


def _array_item(name: str, given: Any, compression: str | None) -> Item:
    try:
        values = as_host_array(given)
    except (TypeError, ValueError) as error:
        raise named(name, error) from None
    if values.dtype.kind == "T":
        values = np.array(values.tolist(), str)
    is_text = values.dtype.kind == "U"
    if is_text:
        values = encoded(values)
    elif values.dtype.names:
        if values.ndim > 1:
            raise ValueError(f"{name}: an array of records must have one axis at most")
        values = values.astype(record_dtype(name, values.dtype), copy=False)
    elif values.dtype.kind not in "biufcS":
        raise TypeError(f"{name}: {values.dtype} cannot be stored; use numbers, text or records")
    if values.ndim > 31:
        raise ValueError(f"{name}: HDF5 cannot hold {values.ndim} axes")
    if not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    node = fixed_node(name, np.asarray(values), compression)
    if is_text and isinstance(node.spec, FixedSpec):
        node.spec = replace(node.spec, text=True)
    return node, np.asarray(values).reshape(
        node.rows, *node.spec.shape
    ) if node.spec.chunk else None


def fixed_items(name: str, given: Any, compression: str | None) -> Iterator[Item]:
    if not isinstance(given, Mapping):
        yield _array_item(name, given, compression)
        return
    if name.count("/") >= 64:
        raise ValueError(f"{name[:80]}...: the dict is nested more than 64 deep")
    yield Node(GroupSpec(name)), None
    for key, value in given.items():
        if not isinstance(key, str):
            raise TypeError(f"{name}: the keys of a dict must be strings, not {key!r}")
        check_part(inner := f"{name}/{plain(key)}", key)
        yield from fixed_items(inner, value, compression)


def vector_item(values: np.ndarray) -> Item:
    """Ids, coords or weights, named after their content so that arrays share them."""
    node, rows = _array_item("", values, None)
    assert rows is not None
    node.spec = replace(node.spec, name=vector_name(rows, node.spec.height))
    return node, rows
