"""What the modes "x", "w" and "a" do to a path."""

import errno
import math
import os
import warnings
from pathlib import Path
from typing import BinaryIO

from gpulog.format import trimming
from gpulog.format.journal import journal_path
from gpulog.format.loading import current_opening, load
from gpulog.format.marker import new_token, open_locked, read_marker
from gpulog.writer.recovery import recover_file
from gpulog.writer.store import Store


def _keep_orphan_journal(path: Path) -> None:
    """A journal without its file may belong to a crashed file that was moved away."""
    orphan = journal_path(path)
    if orphan.exists():
        kept = orphan.with_name(f"{orphan.name}.orphan-{new_token()[:8].decode()}")
        orphan.rename(kept)
        warnings.warn(f"{orphan} had no file beside it, and is kept as {kept.name}", stacklevel=1)


def claim(path: Path, mode: str) -> BinaryIO:
    """The locked file: empty, or in mode "a" perhaps closed and with rows in it."""
    path.parent.mkdir(parents=True, exist_ok=True)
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
    _keep_orphan_journal(path)
    return open_locked(path, "x+b")


def _is_unborn(file: BinaryIO) -> bool:
    """Whether the file is empty, or a crash cut its very first write short, at a page."""
    size = os.fstat(file.fileno()).st_size
    return size == 0 or (size <= 4096 and read_marker(file) is not None)


def open_store(path: Path, file: BinaryIO, dt: float, rewind: float | None) -> Store:
    if _is_unborn(file):
        try:
            file.seek(0)
            return Store.create(path, file, dt)
        except Exception:
            journal_path(path).unlink(missing_ok=True)
            path.unlink()  # it holds nothing, and would make the next attempt fail
            raise
    try:
        loaded = load(file, path)
    except OSError as error:
        raise ValueError(str(error)) from None
    catalog = loaded.catalog
    if catalog is None or loaded.opening is None:
        raise ValueError(f"{path} cannot be continued: it was not written by gpulog")
    if any(node.spec.is_virtual for node in catalog.nodes.values()):
        raise ValueError(f"{path} cannot be continued: it only joins other files")
    if not math.isclose(dt, catalog.dt, rel_tol=1e-12):
        raise ValueError(f"{path} has dt = {catalog.dt:g} s, so it cannot continue with {dt:g} s")
    dropped = [] if rewind is None else trimming.rewind(catalog, file, rewind)
    return Store(path, file, catalog, dropped)
