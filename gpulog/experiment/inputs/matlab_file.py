"""The variables that MATLAB saved, with the rows and columns that MATLAB shows."""

import zlib
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpulog.errors import import_extra
from gpulog.format.closed import open_foreign

_NUMERIC_CLASSES = ("double", "single", "logical", "int", "uint")


def is_matlab(path: Path, start: bytes) -> bool:
    """`start` is the file's first 128 bytes, which end with the version from version 5 on."""
    is_version_4 = path.suffix.lower() == ".mat" and b"\0" in start[:4]
    has_version = start[124:] in (b"\0\1IM", b"\1\0MI")
    return is_version_4 or has_version or (start.startswith(b"MATLAB") and h5py.is_hdf5(path))


def _array(item: h5py.Dataset) -> np.ndarray:
    """Version 7.3 is HDF5, in which MATLAB's axes are reversed. Empty if it is of another class."""
    kind = np.asarray(item.attrs.get("MATLAB_class", "double")).astype(str).item()
    if "MATLAB_empty" in item.attrs or "MATLAB_sparse" in item.parent.attrs:
        return np.empty(0)
    if kind == "char":
        return np.array(["".join(map(chr, row)) for row in item[...].T])
    if kind == "cell":
        parts = (item.file[reference] for reference in item[...].flat)
        return np.fromiter((_array(p) for p in parts if isinstance(p, h5py.Dataset)), object)
    return np.asarray(item[...].T) if kind.startswith(_NUMERIC_CLASSES) else np.empty(0)


def _from_version_7_3(path: Path) -> dict[str, np.ndarray]:
    variables = {}

    def take(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not name.startswith("#"):
            variables[name] = _array(item)

    with open_foreign(path) as file:
        file.visititems(take)
    return variables


def _from_older_version(path: Path) -> dict[str, np.ndarray]:
    try:
        io = import_extra("scipy.io", "matlab")
    except ImportError as error:
        raise ValueError(f"it is a MATLAB file from before version 7.3, and {error}") from None
    try:
        with path.open("rb") as file:
            variables = io.loadmat(file)
    except (io.matlab.MatReadError, zlib.error, LookupError, OSError, TypeError) as error:
        raise ValueError(f"it cannot be read as a MATLAB file: {error}") from None
    return {name: value for name, value in variables.items() if isinstance(value, np.ndarray)}


def read_variables(path: Path) -> dict[str, np.ndarray]:
    return _from_version_7_3(path) if h5py.is_hdf5(path) else _from_older_version(path)
