"""The attributes of a joined file."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import h5py

from gpulog.format.closed import plain_attrs
from gpulog.reading.recording import Recording

Attrs = dict[str, Any]


def _owners(file: Recording, nodes: Collection[str]) -> Iterator[tuple[str, Attrs]]:
    """The root, these nodes, and the groups above them, to which other tools may have added."""
    contents = file._contents
    yield "", contents.attrs
    own = [name for name in contents.entries if name in nodes]
    yield from ((name, contents.entries[name].attrs) for name in own)
    if contents.closed:
        above = {name[:end] for name in own for end in range(len(name)) if name[end] == "/"}
        with h5py.File(contents.file, "r") as opened:
            for name in sorted(above - contents.entries.keys()):
                if name in opened:
                    yield name, plain_attrs(opened[name])


def _one_value(found: dict[Path, Any]) -> Any:
    if len({repr(value) for value in found.values()}) == 1:
        return next(iter(found.values()))
    distinct_names = len({path.name for path in found}) == len(found)
    return {path.name if distinct_names else str(path): value for path, value in found.items()}


def merged_attrs(files: list[Recording], nodes: Collection[str]) -> dict[str, Attrs]:
    """By owner. An attribute on which the files differ becomes a dict by file name."""
    found: dict[str, dict[str, dict[Path, Any]]] = {}
    for file in files:
        for owner, attrs in _owners(file, nodes):
            for key, value in attrs.items():
                found.setdefault(owner, {}).setdefault(key, {})[file._path] = value
    return {
        owner: {key: _one_value(values) for key, values in attrs.items()}
        for owner, attrs in found.items()
    }
