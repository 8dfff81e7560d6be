"""HDF5 virtual datasets, through which other readers see a joined trace."""

from pathlib import Path

import h5py
import numpy as np

from gpulog.format.catalog import Catalog, Node
from gpulog.format.kinds import TraceSpec
from gpulog.format.layout import native_attr, own_attrs
from gpulog.format.shielded import shielded_hdf5


def _literal(name: str) -> bytes:
    return name.replace("%", "%%").encode()  # HDF5 takes these names for printf patterns


def _missing_value(dtype: np.dtype) -> np.ndarray:
    """What HDF5 gives, with no error, for a part that it cannot find."""
    if dtype.kind == "f":
        return np.array(np.nan, dtype)
    return np.array(np.iinfo(dtype).min or np.iinfo(dtype).max, dtype)


def add_virtual_datasets(path: Path, nodes: list[Node], catalog: Catalog) -> None:
    with shielded_hdf5(path, "r+") as (file, _):
        for node in nodes:
            spec = node.spec
            assert isinstance(spec, TraceSpec) and spec.parts
            parts = spec.parts
            shape, axis = (node.rows, *spec.shape), parts.axis
            settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            settings.set_fill_value(_missing_value(spec.dtype))
            whole, position = h5py.h5s.create_simple(shape), 0
            for number, first, length in parts.pieces:
                if not length:
                    continue
                count = tuple(length if at == axis else size for at, size in enumerate(shape))
                corner = np.eye(len(shape), dtype=np.int64)[axis]
                source = h5py.h5s.create_simple(tuple(first * corner + count))
                source.select_hyperslab(tuple(first * corner), count)
                whole.select_hyperslab(tuple(position * corner), count)
                relative = parts.files[number][0]
                settings.set_virtual(whole, _literal(relative), _literal(f"/{spec.name}"), source)
                position += length
            kind = h5py.h5t.py_create(spec.dtype)
            made = h5py.h5d.create(
                file.id, None, kind, h5py.h5s.create_simple(shape), dcpl=settings
            )
            dataset = file[spec.name] = h5py.Dataset(made)
            given = {
                key: native_attr(key, value)
                for key, value in catalog.attrs.get(spec.name, {}).items()
            }
            for key, value in (given | own_attrs(node, catalog)).items():
                if isinstance(value, str):  # fixed-length, which PyTables reads too
                    text = value.encode()
                    dataset.attrs.create(
                        key, text, dtype=h5py.string_dtype("utf-8", len(text) or 1)
                    )
                elif value is not None:
                    dataset.attrs[key] = value
