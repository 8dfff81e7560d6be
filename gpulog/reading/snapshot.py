"""One consistent look at a file: its arrays, and the handles behind them."""

import contextlib
import copy
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py

from gpulog.format.catalog import Catalog
from gpulog.format.closed import flaws_of, open_foreign, plain_attrs
from gpulog.format.kinds import TraceSpec
from gpulog.format.loading import Loaded, Opening, current_opening, load, load_for_reading
from gpulog.format.openings import rows_kept_since
from gpulog.format.provenance import PROVENANCE, Facts, as_shown
from gpulog.format.sources import Cache
from gpulog.format.spec import Spec
from gpulog.format.trials import TRIALS, Trial, whole_trials
from gpulog.reading import neurodriver
from gpulog.reading.datasets import dataset_arrays
from gpulog.reading.directory import Directory
from gpulog.reading.files import FilePool
from gpulog.reading.foreign import foreign_arrays, name_skipped, unread_attrs
from gpulog.reading.handle import Hdf5Handle, ReopenedError, open_hdf5
from gpulog.reading.joined import OpenPart, PartFiles
from gpulog.reading.lazy_directory import LazyDirectory
from gpulog.reading.own_arrays import OwnArrays, cut_back
from gpulog.reading.standards import nwb
from gpulog.reading.standards.opening import is_standard, read_standard
from gpulog.reading.stored import StoredArray

T = TypeVar("T")


class ReplacedError(OSError):
    """The file is not the one that was seen, nor a continuation of it."""


class Standpoint(NamedTuple):
    """Which recording a reader saw, and in which of its openings."""

    identity: str | None
    token: bytes | None


class _Contents(NamedTuple):
    """They change in one assignment, since threads share them."""

    directory: Directory | LazyDirectory
    opening: Opening  # for which the directory's chunks lie where it says


def _token(opening: Opening) -> bytes | None:
    return opening[0] if opening else None


class Snapshot:
    """Of a closed gpulog file it reads only the outline at first, and the rest on demand.

    Whatever writers do, it gives the rows that the file had at that time, or an error. With
    `since`, rows that were dropped after that standpoint are an error too.
    """

    def __init__(
        self,
        path: Path,
        dt: float | None,
        cache: Cache,
        open_part: OpenPart,
        pool: FilePool | None = None,
        since: Standpoint | None = None,
    ) -> None:
        self._path, self._cache = path, cache
        self._contents = _Contents(Directory({}), None)
        self._foreign: list[str] = []
        self._flaws: list[str] = []
        self._skipped: dict[str, str] = {}  # what has been warned of, with the reason
        self._exported_provenance: Facts = {}
        self.dt, self.attrs = dt, dict[str, Any]()
        self.identity: str | None = None
        self.version: int | None = None  # of gpulog's format
        self.started: float | None = None  # in Unix time
        self.is_orphaned = False  # the writer closed it because its driver had died
        self.is_standard = False  # it is a SONATA or an NWB file
        self.trials: list[Trial] | None = None  # once they have been read
        self._handles = contextlib.ExitStack()
        try:
            self.file = pool.open(path) if pool else open(str(path), "rb", buffering=0)  # noqa: SIM115
            self._handles.enter_context(self.file)
            loaded = load_for_reading(self.file, path)
            self.closed, self.damaged = loaded.closed, loaded.damaged
            identity = loaded.catalog.identity if loaded.catalog else None
            self.standpoint = since or Standpoint(identity, _token(loaded.opening))
            if identity != self.standpoint.identity:
                raise self._replaced()
            if loaded.catalog is not None:
                self._parts = PartFiles(path, open_part, pool, self._handles)
                self._own = OwnArrays(self.file, cache, self._parts, self.find)
                self._read_own_file(loaded.catalog, loaded)
            elif pool:
                self._read_foreign_file(open_hdf5(self.file, self._handles))
            else:
                self._read_foreign_file(self._handles.enter_context(open_foreign(path)))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._handles.close()

    @property
    def opening(self) -> Opening:
        return self._contents.opening

    def was_reopened_since(self, opening: Opening, or_closed: bool = False) -> bool:
        if self.identity is None:
            return False
        now = current_opening(self.file)
        return now != opening if or_closed else _token(now) != _token(opening)

    def follow_writer(self) -> Directory:
        """Reads the whole directory from the file as it is now, but shows no later rows."""
        while True:
            loaded = load(self.file, self._path)
            with contextlib.suppress(ReopenedError):
                return self._read_all(loaded)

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
        directory = self._contents.directory
        return (directory if isinstance(directory, Directory) else self.follow_writer()).arrays

    def read_trials(self) -> list[Trial]:
        stored = self.find(TRIALS) if self.identity else None
        if stored is None:
            return []
        text = stored.source.rows(0, stored.source.shape[0])
        return whole_trials(text, functools.cache(self.steps_of))

    def attrs_of(self, owner: str) -> dict[str, Any]:
        """For the attributes that gpulog keeps for itself, under a name that no node has."""
        return self._shown.attrs.get(owner, {}) if self.identity else {}

    @property
    def provenance(self) -> Facts:
        return copy.deepcopy(self._exported_provenance) or as_shown(self.attrs_of(PROVENANCE))

    def steps_of(self, name: str) -> int | None:
        return array.steps if (array := self.find(name)) else None

    @functools.cached_property
    def listed_trials(self) -> list[dict[str, Any]]:
        assert self.trials is not None
        return [{"start": t.start, "stop": t.stop} | copy.deepcopy(t.labels) for t in self.trials]

    def foreign_names(self) -> list[str]:
        """The datasets that other tools have added to a gpulog file."""
        self.arrays()
        return self._foreign

    def flaws(self) -> list[str]:
        """The damage that shows without reading any rows."""
        self.arrays()
        return self._flaws

    def _ask(self, question: Callable[[Directory | LazyDirectory], T]) -> T:
        try:
            return question(self._contents.directory)
        except ReopenedError:
            return question(self.follow_writer())

    def _replaced(self) -> ReplacedError:
        return ReplacedError(f"{self._path} has been replaced since it was opened: call refresh")

    def _read_foreign_file(self, opened: h5py.File) -> None:
        self.is_standard = is_standard(opened)
        if self.is_standard:
            return self._read_standard_file(opened)
        skipped: dict[str, str] = {}
        self.dt, arrays = foreign_arrays(opened, self.dt, self._cache, skipped)
        self.attrs, self.started = plain_attrs(opened), neurodriver.started(opened)
        self._contents = _Contents(Directory(arrays), None)
        name_skipped(self._path, skipped | unread_attrs(opened, arrays))

    def _read_standard_file(self, opened: h5py.File) -> None:
        found = read_standard(opened, self.dt, self._cache)
        self.dt, self.attrs, self.trials = found.dt, found.attrs, found.trials
        self.started, self._exported_provenance = nwb.started(opened), nwb.provenance(opened)
        self._contents = _Contents(Directory(found.arrays, found.unlisted), None)
        name_skipped(self._path, found.skipped)

    def _read_own_file(self, catalog: Catalog, loaded: Loaded) -> None:
        if self.dt is not None and not math.isclose(self.dt, catalog.dt):
            raise ValueError(
                f"{self._path} stores dt = {catalog.dt:g} s, not the {self.dt:g} s given"
            )
        self.dt, self.identity, self.started = catalog.dt, catalog.identity, catalog.started
        self.attrs, self.version = catalog.attrs.get("", {}), catalog.version
        self.is_orphaned, self._shown = catalog.is_orphaned, catalog
        if not loaded.closed:
            self._read_all(loaded)
        elif _token(loaded.opening) != self.standpoint.token:
            self.follow_writer()
        else:
            hdf5 = Hdf5Handle(self.file, loaded.opening, self._handles)
            own_array = functools.partial(self._own.array, hdf5)
            directory = LazyDirectory(catalog, hdf5, own_array, self._added_arrays)
            self._contents = _Contents(directory, loaded.opening)
            self._open_parts(catalog)

    def _open_parts(self, catalog: Catalog) -> None:
        """So that a missing one is reported at once."""
        for name, node in catalog.nodes.items():
            if isinstance(node.spec, TraceSpec) and node.spec.parts:
                try:
                    self._parts.open(node.spec.parts)
                except OSError:
                    self.find(name)  # which raises it again, unless a tool has copied the rows in

    def _rows_kept(self, loaded: Loaded) -> dict[str, int]:
        catalog, token = loaded.catalog, self.standpoint.token
        if catalog is None or catalog.identity != self.identity:
            raise self._replaced()
        if _token(loaded.opening) == token:
            return {}
        if token is None or (kept := rows_kept_since(catalog, token)) is None:
            raise self._replaced()
        return kept

    def _read_all(self, loaded: Loaded) -> Directory:
        kept, catalog = self._rows_kept(loaded), loaded.catalog
        assert catalog is not None
        cut_back(catalog, self._shown, kept)
        hdf5 = Hdf5Handle(self.file, loaded.opening, self._handles)
        arrays = {name: self._own.array(hdf5, catalog, name, kept) for name in catalog.nodes}
        if catalog.foreign and loaded.closed:
            arrays |= hdf5.ask(lambda file: self._added_arrays(file, catalog.foreign))
        self._foreign, self._flaws = catalog.foreign, flaws_of(catalog, self._path)
        self._contents = _Contents(directory := Directory(arrays), loaded.opening)
        return directory

    def _added_arrays(self, file: h5py.File, names: list[str]) -> dict[str, StoredArray]:
        skipped: dict[str, str] = {}
        arrays = dataset_arrays(file, names, None, self._cache, skipped)
        name_skipped(self._path, {n: why for n, why in skipped.items() if n not in self._skipped})
        self._skipped |= skipped
        return arrays
