"""What the modes "x", "w", "a" and "resume" do to a path."""

import errno
import math
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from gpulog.format.catalog import Catalog
from gpulog.format.chunk_index import require_chunk_iter
from gpulog.format.closed import repacked_error, require_own_storage, tree_of
from gpulog.format.journal import journal_path
from gpulog.format.layout import MARKER
from gpulog.format.loading import current_opening, load
from gpulog.format.locks import open_locked
from gpulog.format.marker import CLOSED, Marker, make_folder, new_token, read_marker
from gpulog.format.openings import note_opening, row_counts
from gpulog.format.provenance import PROVENANCE, distinct, facts_in, to_store
from gpulog.format.windows import OpenWindows
from gpulog.writer import resuming, rewinding, windows
from gpulog.writer.additions import has_additions, linked_nodes
from gpulog.writer.deferred_file import SUPERBLOCK_BYTES
from gpulog.writer.hdf5_index import empty_image
from gpulog.writer.journal_writer import keep_orphan_journal
from gpulog.writer.messages import Open
from gpulog.writer.recovery import recover_file
from gpulog.writer.resuming import Resumption
from gpulog.writer.store import Options, Store


def claim(request: Open) -> BinaryIO:
    """The locked file: empty or, if it is to go on, perhaps closed and with rows in it."""
    path, mode = request.path, request.mode
    require_chunk_iter()
    if request.rewind is not None and not path.exists():
        resuming.require_reached(Catalog(request.dt), None, request.rewind, path)
    make_folder(path.parent)
    if path.exists():
        if not path.is_file():
            raise OSError(errno.EINVAL, "not a regular file", str(path))
        if mode == "x":
            reason = 'the file exists; mode "w" replaces it and "a" continues it'
            raise FileExistsError(errno.EEXIST, reason, str(path))
        file = open_locked(path)
        if mode != "w":
            opening = current_opening(file)
            if opening is None or opening[1]:
                return file
            with file:  # a refusal must change nothing
                if crashed := load(file, path).catalog:
                    _plan(request, file, crashed)
            return open_locked(recover_file(path, None))
        with file:  # a new inode leaves the old file whole for anyone still reading it
            path.unlink()
            journal_path(path).unlink(missing_ok=True)
    keep_orphan_journal(path)
    return open_locked(path, "x+b")


def _is_unborn(file: BinaryIO, dt: float) -> bool:
    """Whether the file is empty, or holds no more than a part of its very first write."""
    start, marker = os.pread(file.fileno(), 4097, 0), read_marker(file)
    if marker and marker.state != CLOSED:
        return False
    superblock = empty_image(Marker(new_token(), CLOSED), dt)[:SUPERBLOCK_BYTES]
    # A file with the older superblock, of version 0, has never been as small as a page.
    return (
        not start
        or start[:SUPERBLOCK_BYTES] == superblock
        or bool(marker and len(start) <= 4096 and not start[8])
    )


def _add_provenance(catalog: Catalog, request: Open) -> None:
    """Earlier loggers count only if something is left of what they wrote."""
    earlier = distinct(facts_in(catalog.attrs.get(PROVENANCE, {}))) if catalog.nodes else []
    catalog.attrs[PROVENANCE] = to_store([*earlier, request.facts])


def _create(request: Open, file: BinaryIO, options: Options) -> Store:
    path, catalog = request.path, Catalog(request.dt)
    if request.rewind is not None:
        resuming.require_reached(catalog, None, request.rewind, path)
    if request.mode == "resume":
        resuming.count_start_as_checkpoint(catalog)
    _add_provenance(catalog, request)
    try:
        return Store.create(path, file, catalog, options)
    except Exception:
        journal_path(path).unlink(missing_ok=True)
        path.unlink()  # it holds nothing, and would make the next attempt fail
        raise


def _plan(request: Open, file: BinaryIO, catalog: Catalog) -> Resumption | None:
    """Raises if the file cannot go on as asked. None stands for mode "a"."""
    path, dt = request.path, request.dt
    if not math.isclose(dt, catalog.dt, rel_tol=1e-12):
        raise ValueError(f"{path} has dt = {catalog.dt:g} s, so it cannot continue with {dt:g} s")
    if request.rewind is not None:
        resuming.require_reached(catalog, file, request.rewind, path)
    is_resumed = request.mode == "resume"
    return Resumption.plan(catalog, file, request.rewind, path) if is_resumed else None


def _dropped_names(catalog: Catalog, before: Iterable[str]) -> list[str]:
    """Of the nodes that have gone, and of the groups that held only those."""
    gone = [name for name in before if name not in catalog.nodes]
    if not gone or catalog.has_additions:
        return gone
    needed = tree_of([*catalog.nodes, MARKER]).keys() | catalog.nodes.keys()
    return [*gone, *(group for group in tree_of(gone) if group not in needed)]


def _load_own(file: BinaryIO, path: Path) -> tuple[Catalog, bytes]:
    """A closed file's catalog, and its token."""
    try:
        loaded = load(file, path)
        require_own_storage(loaded.catalog, path)
    except OSError as error:
        raise ValueError(str(error)) from None
    catalog = loaded.catalog
    if catalog is None:
        raise ValueError(f"{path} cannot be continued: it was not written by gpulog")
    if loaded.opening is None:  # a copy may have its marker anywhere
        raise repacked_error(path)
    if any(node.spec.is_virtual for node in catalog.nodes.values()):
        raise ValueError(f"{path} cannot be continued: it only joins other files")
    return catalog, loaded.opening[0]


def open_store(
    request: Open, file: BinaryIO, options: Options
) -> tuple[Store, Resumption | None, OpenWindows]:
    if _is_unborn(file, request.dt):
        return _create(request, file, options), None, {}
    catalog, token = _load_own(file, request.path)
    resumption = _plan(request, file, catalog)
    catalog.has_additions = has_additions(file, catalog)
    for name in linked_nodes(file, catalog):  # so they keep the chunks that they have
        catalog.nodes[name].spec = replace(catalog.nodes[name].spec, full_height=None)
    rows_before = row_counts(catalog)
    if resumption:
        resumption.carry_out(catalog, file)
    else:
        resuming.rewind(catalog, file, request.rewind)
    stored_windows = windows.take_stored(catalog, file)
    if resumption and stored_windows:
        windows.reopen(catalog, file, stored_windows[-1])
    note_opening(catalog, token, rows_before)
    if request.rewind is not None and not resumption:
        rewinding.skip_all_to(catalog, file, request.rewind)
    _add_provenance(catalog, request)
    store = Store(request.path, file, catalog, options, _dropped_names(catalog, rows_before))
    try:
        for change in resumption.attr_changes(catalog) if resumption else ():
            store.set_attr(*change)
        open_windows = windows.keep_or_cut(store, *stored_windows)
    except Exception:
        store.abandon()
        raise
    return store, resumption, open_windows
