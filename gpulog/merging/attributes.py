"""The attributes of a joined file."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import h5py

from gpulog.format.closed import plain_attrs
from gpulog.format.provenance import PROVENANCE, distinct, facts_of, to_store
from gpulog.reading.reader import FileReader

Attrs = dict[str, Any]


def _owners(file: FileReader, nodes: Collection[str]) -> Iterator[tuple[str, Attrs]]:
    """The root, these nodes, and the groups above them, to which other tools may have added."""
    snapshot, arrays = file.snapshot, file.snapshot.arrays()
    yield "", snapshot.attrs
    own = [name for name in arrays if name in nodes]
    yield from ((name, arrays[name].attrs) for name in own)
    if snapshot.closed:
        above = {name[:end] for name in own for end in range(len(name)) if name[end] == "/"}
        with h5py.File(snapshot.file, "r") as opened:
            for name in sorted(above - arrays.keys()):
                if name in opened:
                    yield name, plain_attrs(opened[name])


def _one_value(found: dict[Path, Any]) -> Any:
    if len({repr(value) for value in found.values()}) == 1:
        return next(iter(found.values()))
    distinct_names = len({path.name for path in found}) == len(found)
    return {path.name if distinct_names else str(path): value for path, value in found.items()}


def _provenance(files: list[FileReader]) -> Attrs:
    """That of each file, the oldest first."""
    snapshots = sorted((file.snapshot for file in files), key=lambda own: own.started or 0)
    return to_store(distinct(facts for own in snapshots for facts in facts_of(own.provenance)))


def merged_attrs(files: list[FileReader], nodes: Collection[str]) -> dict[str, Attrs]:
    """By owner. An attribute on which the files differ becomes a dict by file name."""
    found: dict[str, dict[str, dict[Path, Any]]] = {}
    for file in files:
        for owner, attrs in _owners(file, nodes):
            for key, value in attrs.items():
                found.setdefault(owner, {}).setdefault(key, {})[file.path] = value
    return {
        owner: {key: _one_value(values) for key, values in attrs.items()}
        for owner, attrs in found.items()
    } | {PROVENANCE: _provenance(files)}
