"""Writes the joined file."""

import contextlib
import math
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpulog.format.catalog import Node
from gpulog.format.kinds import GroupSpec, Parts, RaggedSpec, SpikeSpec, TableSpec, TraceSpec
from gpulog.format.marker import sync_folder
from gpulog.format.spec import PRIVATE, STIMULI, choose_chunk
from gpulog.logger.fixed import vector_item
from gpulog.logger.names import Names
from gpulog.merging import joins
from gpulog.merging.attributes import merged_attrs
from gpulog.merging.joins import Hint, JoinedArray
from gpulog.merging.virtual import add_virtual_datasets
from gpulog.progress import Progress
from gpulog.reading.reader import FileReader
from gpulog.writer.building import building, draft_of, refuse_existing, write_error
from gpulog.writer.store import Store


def _clashing_states(files: list[FileReader]) -> list[str]:
    """The names under which several files hold a saved population, which cannot be joined."""
    saved = Counter(
        name
        for file in files
        for name, stored in file.snapshot.arrays().items()
        if isinstance(stored.spec, GroupSpec)
        and stored.spec.clock
        and not name.startswith(f"{PRIVATE}/")
    )
    return [name for name, count in saved.items() if count > 1]


def _names(file: FileReader, left_out: list[str]) -> Iterator[str]:
    """All but those, and gpulog's own nodes."""
    skipped = tuple(f"{name}/" for name in (PRIVATE, *left_out))
    for name, stored in file.snapshot.arrays().items():
        is_part = not (stored.spec.is_listed or stored.spec.is_group)
        if name.startswith(f"{STIMULI}/") or not (is_part or f"{name}/".startswith(skipped)):
            yield name


def _check_files(files: list[FileReader], virtual: bool) -> float:
    dt = files[0].snapshot.dt
    for file in files:
        if file.snapshot.dt is None or dt is None:
            raise ValueError(f"{file.path} stores no dt, so its times cannot be joined")
        if not math.isclose(file.snapshot.dt, dt, rel_tol=1e-12):
            raise joins.misfit(
                "all", [files[0], file], f"dt is {dt:g} s and {file.snapshot.dt:g} s"
            )
        if virtual and not (file.snapshot.closed and file.identity):
            raise ValueError(f"{file.path} is no closed gpulog file, as a virtual merge needs")
        if file.identity and file.snapshot.foreign:
            raise ValueError(f"{file.path}: {file.snapshot.foreign[0]} was added by another tool")
        for name, stored in file.snapshot.arrays().items():
            if stored.spec.dtype.hasobject:
                raise ValueError(f"{file.path}: {name} has items of any size, and cannot be stored")
    assert dt is not None
    return dt


def _plan(
    files: list[FileReader], hints: Mapping[str, Hint], left_out: list[str]
) -> list[JoinedArray]:
    holders: dict[str, list[FileReader]] = {}
    for file in files:
        for name in _names(file, left_out):
            holders.setdefault(name, []).append(file)
    planned, later, taken = [], [], Names()
    for name in sorted(holders):
        owners = holders[name]
        kinds = {type(file.stored(name).spec) for file in owners}
        if kinds == {GroupSpec}:
            planned.append(joins.end_to_end(name, owners[:1]))
        elif kinds & {TableSpec, RaggedSpec}:
            later.append(name)
        else:
            planned.append(joins.join(name, owners, hints.get(name, Hint())))
        taken.require_free(name)
        taken.add(name, kinds == {GroupSpec})
    runs = max((join.files for join in planned if join.in_time), key=len, default=[])
    return planned + [join for name in later for join in joins.records(name, holders[name], runs)]


def _store_vector(store: Store, values: np.ndarray | None) -> str | None:
    if values is None:
        return None
    node, rows = vector_item(values)
    if node.spec.name not in store.catalog.nodes and rows is not None:
        store.add(node)
        store.fill(node, [rows])
        store.publish([node])
    return node.spec.name


def _is_virtual(join: JoinedArray) -> bool:
    is_public = not join.spec.name.startswith(f"{PRIVATE}/")
    return bool(join.pieces and join.rows and is_public) and join.spec.dtype.kind in "iuf"


def _joined_trace(
    store: Store, spec: TraceSpec, join: JoinedArray, folder: Path | None
) -> TraceSpec:
    if spec.reduction:
        weights = _store_vector(store, join.weights)
        spec = replace(
            spec, ids=None, reduction=replace(spec.reduction, ids=spec.ids, weights=weights)
        )
    if folder is None or not _is_virtual(join):
        return replace(spec, parts=None)
    files = [(os.path.relpath(f.path, folder), str(f.identity)) for f in join.files]
    return replace(spec, chunk=(), parts=Parts(join.axis, files, join.pieces))


def _write(store: Store, join: JoinedArray, folder: Path | None, progress: Progress) -> Node:
    """With a folder, a trace refers to its files from there."""
    is_default = join.ids is None or np.array_equal(join.ids, np.arange(len(join.ids)))
    spec, labels = join.spec, None if is_default else _store_vector(store, join.ids)
    node = Node(replace(spec, ids=labels), join.rows, join.steps)
    if isinstance(node.spec, GroupSpec):
        node.spec = replace(node.spec, digest=None)  # it stood for one file's share
    elif isinstance(node.spec, TraceSpec):
        node.spec = _joined_trace(store, node.spec, join, folder)
    if not spec.has_steps and not spec.chunk and not spec.is_group:
        node.tail = join.files[0].stored(spec.name).source.rows(0, join.rows)
    elif not (spec.is_group or node.spec.is_virtual):
        most = 1 << 16 if isinstance(spec, SpikeSpec) else 4096
        most = most if spec.has_steps else max(1, join.rows)
        chunk = choose_chunk(spec.shape, spec.dtype.itemsize, most_rows=most)
        node.spec = replace(node.spec, chunk=chunk)
    store.add(node)
    if node.spec.chunk:
        store.fill(node, progress.track(join.blocks(), lambda block: block.nbytes))
    store.publish([node])
    return node


def merge_files(
    paths: list[Path],
    output: Path,
    virtual: bool = False,
    hints: Mapping[str, Hint] | None = None,
    show: bool = False,
) -> Path:
    if not paths:
        raise ValueError("there is no file to merge")
    if len(set(paths)) < len(paths):
        raise ValueError(f"{max(paths, key=paths.count)} is listed twice")
    refuse_existing(output)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(FileReader(path)) for path in paths]
        dt = _check_files(files, virtual)
        left_out = _clashing_states(files)
        planned = _plan(files, hints or {}, left_out)
        attrs = merged_attrs(files, {join.spec.name for join in planned})
        copied = (join for join in planned if not (virtual and _is_virtual(join)))
        total = sum(join.rows * join.spec.row_bytes for join in copied)
        draft = stack.enter_context(draft_of(output))
        with building(draft, dt, output) as store, Progress("Merging", total, show) as progress:
            nodes = [
                _write(store, j, output.parent if virtual else None, progress) for j in planned
            ]
            store.set_attrs(attrs)
            starts = (file.snapshot.started for file in files)
            store.catalog.started = min(filter(None, starts), default=None)
        try:
            if references := [node for node in nodes if node.spec.is_virtual]:
                add_virtual_datasets(draft, references, attrs)
                with draft.open("rb") as file:
                    os.fsync(file.fileno())
            draft.replace(output)
            sync_folder(output.parent)
        except OSError as error:
            if not draft.exists():  # renamed, but perhaps not on disk
                output.unlink(missing_ok=True)
            raise write_error(output, error) from error
    if left_out:
        names = ", ".join(left_out)
        warnings.warn(f"left out {names}: several files hold that saved state", stacklevel=2)
    return output


def merge(
    paths: Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    virtual: bool = False,
) -> Path:
    """Joins the files of several LPUs, of ranks that share an LPU, or of consecutive runs.

    With `virtual`, traces are not copied: the output refers to the files by relative paths.
    """
    if isinstance(paths, str | os.PathLike):
        raise TypeError("merge takes a list of paths, not one path")
    return merge_files([Path(path).resolve() for path in paths], Path(output).resolve(), virtual)
