"""Files that gpulog did not write: Neurodriver's, Neurokernel's and plain HDF5."""

import math
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py

from gpulog.errors import printable
from gpulog.format.closed import dataset_names, plain_attrs
from gpulog.format.layout import is_reserved_attr
from gpulog.format.sources import Cache
from gpulog.reading.datasets import dataset_arrays
from gpulog.reading.neurodriver import is_neurodriver, neurodriver_arrays
from gpulog.reading.stored import StoredArray


def outward_links(file: h5py.File) -> dict[str, str]:
    """A link within the file hides nothing: its target is listed under its own name."""
    names: list[str] = []

    def visit(name: bytes, info: Any) -> None:
        if info.type == h5py.h5l.TYPE_EXTERNAL:
            names.append(name.decode("utf-8", "surrogateescape"))

    file.id.links.visit(visit, info=True)
    return dict.fromkeys(names, "a link to another file")


def foreign_arrays(
    file: h5py.File, dt: float | None, cache: Cache, skipped: dict[str, str]
) -> tuple[float | None, dict[str, StoredArray]]:
    """The file's dt, or else the one given, and all that it holds."""
    skipped |= outward_links(file)
    if not is_neurodriver(file):
        return dt, dataset_arrays(file, dataset_names(file), dt, cache, skipped)
    stored, arrays, others = neurodriver_arrays(file, cache)
    if dt is not None and not math.isclose(dt, stored):
        raise ValueError(f"{file.filename} stores dt = {stored:g} s, not the {dt:g} s given")
    inside = [name for name in others if name.split("/")[0] in arrays]
    skipped |= dict.fromkeys(inside, "no part of a Neurodriver variable")
    beside = (name for name in others if name not in skipped)
    return stored, arrays | dataset_arrays(file, beside, stored, cache, skipped)


def unread_attrs(file: h5py.File, arrays: Iterable[str]) -> dict[str, str]:
    """Those of the root and of the datasets with these names, each with the reason."""
    owners = {name: file[name] for name in ("/", *arrays) if name in file}
    return {
        f"the attribute {key} of {name}": "neither numbers nor text"
        for name, owner in owners.items()
        for key in sorted(owner.attrs.keys() - plain_attrs(owner).keys())
        if not is_reserved_attr(key)
    }


def name_skipped(path: Path, skipped: dict[str, str]) -> None:
    for reason in dict.fromkeys(skipped.values()):
        names = ", ".join(name for name in skipped if skipped[name] == reason)
        warnings.warn(printable(f"{path.name}: skipped {names}: {reason}"), stacklevel=2)
