"""One consistent look at a file: its arrays, and the handles behind them."""

import contextlib
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpulog.format.catalog import Catalog, Node
from gpulog.format.closed import plain_attrs
from gpulog.format.kinds import TraceSpec
from gpulog.format.loading import current_opening, load
from gpulog.format.sources import ArraySource, Cache, NodeSource
from gpulog.format.spec import Spec
from gpulog.reading import neurodriver
from gpulog.reading.datasets import dataset_arrays
from gpulog.reading.foreign import foreign_arrays, name_skipped, unread_attrs
from gpulog.reading.joined import JoinedSource, Part
from gpulog.reading.stored import StoredArray, decoded


class Snapshot:
    def __init__(
        self, path: Path, dt: float | None, cache: Cache, open_part: Callable[[Path], Part]
    ) -> None:
        self._path, self._cache, self._open_part = path, cache, open_part
        self._parts: dict[str, Part] = {}
        self.identity: str | None = None
        self.started: float | None = None  # in Unix time
        self.foreign: list[str] = []  # what other tools have added to a gpulog file
        self.attrs: dict[str, Any] = {}
        self._arrays: dict[str, StoredArray] = {}
        skipped: dict[str, str] = {}
        with contextlib.ExitStack() as handles:
            self._handles = handles
            self.file = handles.enter_context(open(str(path), "rb", buffering=0))
            loaded = load(self.file, path)
            self.closed, self._opening, self.damaged = loaded.closed, loaded.opening, loaded.damaged
            if loaded.catalog is None:
                opened = handles.enter_context(h5py.File(path, "r"))
                self.dt, self._arrays = foreign_arrays(opened, dt, cache, skipped)
                self.attrs, self.started = plain_attrs(opened), neurodriver.started(opened)
                skipped |= unread_attrs(opened, self._arrays)
            else:
                self._read_catalog(loaded.catalog, dt, skipped)
            name_skipped(path, skipped)
            self._handles = handles.pop_all()

    def close(self) -> None:
        self._handles.close()

    def find(self, name: str) -> StoredArray | None:
        return self._arrays.get(name)

    def members(self, group: str) -> list[str]:
        prefix = f"{group}/".lstrip("/")
        inside = (name.removeprefix(prefix) for name in self._arrays if name.startswith(prefix))
        return list(dict.fromkeys(name.split("/")[0] for name in inside))

    def is_group(self, name: str) -> bool:
        return bool(name and self.members(name))

    def specs(self) -> dict[str, Spec]:
        return {name: array.spec for name, array in self._arrays.items()}

    def arrays(self) -> dict[str, StoredArray]:
        return self._arrays

    def is_stale(self, strictly: bool = False) -> bool:
        """Whether a writer has since opened the file or, `strictly`, even closed it."""
        now = self._opening and current_opening(self.file)
        if not (now and self._opening):
            return False
        return now != self._opening if strictly else now[0] != self._opening[0]

    def _read_catalog(self, catalog: Catalog, dt: float | None, skipped: dict[str, str]) -> None:
        if dt is not None and not math.isclose(dt, catalog.dt):
            raise ValueError(f"{self._path} stores dt = {catalog.dt:g} s, not the {dt:g} s given")
        self.dt, self.identity, self.attrs = catalog.dt, catalog.identity, catalog.attrs.get("", {})
        for name, node in catalog.nodes.items():
            labels = functools.partial(self._labels, node.spec.ids) if node.spec.ids else None
            attrs = catalog.attrs.get(name, {})
            entry = StoredArray(
                node.spec, self._source(node), node.steps, attrs, labels, node.stored_bytes
            )
            self._arrays[name] = entry
        self.foreign, self.started = catalog.foreign, catalog.started
        if catalog.foreign and self.closed:
            opened = self._handles.enter_context(h5py.File(self.file, "r"))
            self._arrays |= dataset_arrays(opened, catalog.foreign, None, self._cache, skipped)

    def _labels(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise OSError(f"{self._path}: the ids at {name} are missing")
        source = self._arrays[name].source
        return decoded(source.rows(0, source.shape[0]))

    def _source(self, node: Node) -> ArraySource:
        parts = node.spec.parts if isinstance(node.spec, TraceSpec) else None
        if parts is None:
            return NodeSource(self.file, node, self._cache)
        name, axis, shape = node.spec.name, parts.axis, (node.rows, *node.spec.shape)
        files = [self._part(*file) for file in parts.files]
        pieces = [(files[file], first, length) for file, first, length in parts.pieces]
        for part, first, length in pieces:
            needed = first + length if axis == 0 else node.rows
            if not (held := part.find(name)) or held.source.shape[0] < needed:
                raise OSError(f"{self._path} needs {needed} rows of {name} that {part.path} lacks")
        return JoinedSource(name, shape, axis, pieces)

    def _part(self, relative: str, identity: str) -> Part:
        if relative not in self._parts:
            path = (self._path.parent / relative).resolve()
            if not path.exists():
                raise FileNotFoundError(f"{self._path} joins {path}, which is missing")
            if path == self._path:
                raise OSError(f"{self._path} has taken the place of a file that it joins")
            part = self._parts[relative] = self._open_part(path)
            self._handles.callback(part.close)
            if part.identity != identity:
                raise OSError(f"{self._path} joins {path}, which has been replaced by another run")
        return self._parts[relative]
