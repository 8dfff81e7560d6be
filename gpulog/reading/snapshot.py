"""One consistent look at a file: its arrays, and the handles behind them."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import h5py
import numpy as np

from gpulog.format.catalog import Catalog, Node
from gpulog.format.closed import plain_attrs
from gpulog.format.kinds import Parts, TraceSpec
from gpulog.format.loading import Loaded, current_opening, load, load_for_reading
from gpulog.format.sources import ArraySource, Cache, NodeSource
from gpulog.format.spec import Spec
from gpulog.format.trials import TRIALS, Trial, whole_trials
from gpulog.reading import neurodriver
from gpulog.reading.datasets import dataset_arrays
from gpulog.reading.directory import Directory
from gpulog.reading.foreign import foreign_arrays, name_skipped, unread_attrs
from gpulog.reading.handle import Hdf5Handle, ReopenedError
from gpulog.reading.joined import JoinedSource, Part
from gpulog.reading.lazy_directory import LazyDirectory
from gpulog.reading.stored import StoredArray, decoded

T = TypeVar("T")


def _parts_of(node: Node) -> Parts | None:
    return node.spec.parts if isinstance(node.spec, TraceSpec) else None


def _cut_back(catalog: Catalog, earlier: Catalog) -> None:
    """Hides the nodes, rows and steps that a writer has added since."""
    catalog.nodes = {
        name: replace(now, rows=min(now.rows, then.rows), steps=min(now.steps, then.steps))
        for name, then in earlier.nodes.items()
        if (now := catalog.nodes.get(name))
    }
    for name, attrs in earlier.attrs.items():
        catalog.attrs[name] = catalog.attrs.get(name, {}) | attrs


class Snapshot:
    """Of a closed gpulog file it reads only the outline at first, and the rest on demand."""

    def __init__(
        self, path: Path, dt: float | None, cache: Cache, open_part: Callable[[Path], Part]
    ) -> None:
        self._path, self._cache, self._open_part = path, cache, open_part
        self._parts: dict[str, Part] = {}
        self._directory: Directory | LazyDirectory = Directory({})
        self._foreign: list[str] = []
        self._skipped: dict[str, str] = {}  # what has been warned of, with the reason
        self.dt, self.attrs = dt, dict[str, Any]()
        self.identity: str | None = None
        self.version: int | None = None  # of gpulog's format
        self.started: float | None = None  # in Unix time
        self.is_orphaned = False  # the writer closed it because its driver had died
        self._handles = contextlib.ExitStack()
        try:
            self.file = self._handles.enter_context(open(str(path), "rb", buffering=0))  # noqa: SIM115
            loaded = load_for_reading(self.file, path)
            self.closed, self._opening, self.damaged = loaded.closed, loaded.opening, loaded.damaged
            if loaded.catalog is None:
                self._read_foreign_file(self._handles.enter_context(h5py.File(path, "r")))
            else:
                self._read_own_file(loaded.catalog, loaded)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._handles.close()

    def is_stale(self, strictly: bool = False) -> bool:
        """Whether a writer has since opened the file or, `strictly`, even closed it."""
        now = self._opening and current_opening(self.file)
        if not (now and self._opening):
            return False
        return now != self._opening if strictly else now[0] != self._opening[0]

    def find(self, name: str) -> StoredArray | None:
        return self._ask(lambda directory: directory.find(name))

    def has_members(self, name: str) -> bool:
        return self._ask(lambda directory: directory.has_members(name))

    def members(self, group: str) -> list[str]:
        """The full names of what lies directly in the group."""
        return self._ask(lambda directory: directory.members(group))

    def specs(self) -> dict[str, Spec]:
        """Of every array, gpulog's own too. No chunk index and no attribute is read for them."""
        return self._ask(lambda directory: directory.specs())

    def arrays(self) -> dict[str, StoredArray]:
        """Every array, gpulog's own too."""
        return self._whole_directory().arrays

    @functools.cached_property
    def trials(self) -> list[Trial]:
        stored = self.find(TRIALS) if self.identity else None
        if stored is None:
            return []

        @functools.cache
        def steps_of(name: str) -> int | None:
            return array.steps if (array := self.find(name)) else None

        return whole_trials(stored.source.rows(0, stored.source.shape[0]), steps_of)

    @functools.cached_property
    def listed_trials(self) -> list[dict[str, Any]]:
        """As users get them."""
        return [{"start": t.start, "stop": t.stop} | copy.deepcopy(t.labels) for t in self.trials]

    def foreign_names(self) -> list[str]:
        """The datasets that other tools have added to a gpulog file, or rewritten in it."""
        self._whole_directory()
        return self._foreign

    def _ask(self, question: Callable[[Directory | LazyDirectory], T]) -> T:
        try:
            return question(self._directory)
        except ReopenedError:
            return question(self._whole_directory())

    def _whole_directory(self) -> Directory:
        """Reads all that is missing, from the file as it is now."""
        while isinstance(directory := self._directory, LazyDirectory):
            loaded = load(self.file, self._path)
            if loaded.catalog is None:
                raise OSError(f"{self._path} has lost its catalog since it was opened")
            _cut_back(loaded.catalog, directory.outline)
            with contextlib.suppress(ReopenedError):
                self._read_all(loaded.catalog, loaded)
        return directory

    def _read_foreign_file(self, opened: h5py.File) -> None:
        skipped: dict[str, str] = {}
        self.dt, arrays = foreign_arrays(opened, self.dt, self._cache, skipped)
        self.attrs, self.started = plain_attrs(opened), neurodriver.started(opened)
        self._directory = Directory(arrays)
        name_skipped(self._path, skipped | unread_attrs(opened, arrays))

    def _read_own_file(self, catalog: Catalog, loaded: Loaded) -> None:
        if self.dt is not None and not math.isclose(self.dt, catalog.dt):
            raise ValueError(
                f"{self._path} stores dt = {catalog.dt:g} s, not the {self.dt:g} s given"
            )
        self.dt, self.identity, self.started = catalog.dt, catalog.identity, catalog.started
        self.attrs, self.version = catalog.attrs.get("", {}), catalog.version
        self.is_orphaned = catalog.is_orphaned
        for parts in filter(None, map(_parts_of, catalog.nodes.values())):
            for file in parts.files:  # so that a missing one is reported at once
                self._part(*file)
        if loaded.closed:
            hdf5 = Hdf5Handle(self.file, loaded.opening, self._handles)
            self._directory = LazyDirectory(catalog, hdf5, self._own_array, self._added_arrays)
        else:
            self._read_all(catalog, loaded)

    def _read_all(self, catalog: Catalog, loaded: Loaded) -> None:
        arrays = {name: self._own_array(catalog, name) for name in catalog.nodes}
        if catalog.foreign and loaded.closed:
            hdf5 = Hdf5Handle(self.file, loaded.opening, self._handles)
            arrays |= hdf5.ask(lambda file: self._added_arrays(file, catalog.foreign))
        self._directory, self._foreign = Directory(arrays), catalog.foreign

    def _added_arrays(self, file: h5py.File, names: list[str]) -> dict[str, StoredArray]:
        skipped: dict[str, str] = {}
        arrays = dataset_arrays(file, names, None, self._cache, skipped)
        name_skipped(self._path, {n: why for n, why in skipped.items() if n not in self._skipped})
        self._skipped |= skipped
        return arrays

    def _own_array(self, catalog: Catalog, name: str) -> StoredArray:
        node, attrs = catalog.nodes[name], catalog.attrs.get(name, {})
        labels = functools.partial(self._labels, node.spec.ids) if node.spec.ids else None
        source = self._source(node)
        return StoredArray(node.spec, source, node.steps, attrs, labels, node.stored_bytes)

    def _labels(self, name: str) -> np.ndarray:
        if (labels := self.find(name)) is None:
            raise OSError(f"{self._path}: the ids at {name} are missing")
        return decoded(labels.source.rows(0, labels.source.shape[0]))

    def _source(self, node: Node) -> ArraySource:
        if (parts := _parts_of(node)) is None:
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
