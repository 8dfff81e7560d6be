"""What the modes "x", "w" and "a" do to a path."""

import errno
import math
import os
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from gpulog.format import trimming
from gpulog.format.chunk_index import require_chunk_iter
from gpulog.format.closed import repacked_error, require_own_storage
from gpulog.format.journal import journal_path
from gpulog.format.loading import current_opening, load
from gpulog.format.locks import open_locked
from gpulog.format.marker import CLOSED, Marker, make_folder, new_token, read_marker
from gpulog.format.openings import note_opening, row_counts
from gpulog.writer.additions import has_additions, linked_nodes
from gpulog.writer.deferred_file import SUPERBLOCK_BYTES
from gpulog.writer.hdf5_index import empty_image
from gpulog.writer.journal_writer import keep_orphan_journal
from gpulog.writer.recovery import recover_file
from gpulog.writer.store import Options, Store


def claim(path: Path, mode: str) -> BinaryIO:
    """The locked file: empty, or in mode "a" perhaps closed and with rows in it."""
    require_chunk_iter()
    make_folder(path.parent)
    if path.exists():
        if not path.is_file():
            raise OSError(errno.EINVAL, "not a regular file", str(path))
        if mode == "x":
            reason = 'the file exists; mode "w" replaces it and "a" continues it'
            raise FileExistsError(errno.EEXIST, reason, str(path))
        file = open_locked(path)
        if mode == "a":
            opening = current_opening(file)
            if opening is None or opening[1]:
                return file
            file.close()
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


def open_store(
    path: Path, file: BinaryIO, dt: float, rewind: float | None, options: Options
) -> Store:
    if _is_unborn(file, dt):
        try:
            return Store.create(path, file, dt, options)
        except Exception:
            journal_path(path).unlink(missing_ok=True)
            path.unlink()  # it holds nothing, and would make the next attempt fail
            raise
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
    if not math.isclose(dt, catalog.dt, rel_tol=1e-12):
        raise ValueError(f"{path} has dt = {catalog.dt:g} s, so it cannot continue with {dt:g} s")
    catalog.has_additions = has_additions(file, catalog)
    for name in linked_nodes(file, catalog):  # so they keep the chunks that they have
        catalog.nodes[name].spec = replace(catalog.nodes[name].spec, full_height=None)
    rows_before = row_counts(catalog)
    dropped = [] if rewind is None else trimming.rewind(catalog, file, rewind)
    trimming.cut_trials(catalog, file, rewind)
    note_opening(catalog, loaded.opening[0], rows_before)
    return Store(path, file, catalog, options, dropped)
