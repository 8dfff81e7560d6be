"""Gets the catalog of a file in any state: closed, live or crashed."""

import os
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from gpulog.format import journal
from gpulog.format.catalog import Catalog
from gpulog.format.locks import has_writer
from gpulog.format.marker import CLOSED, has_ended, read_marker
from gpulog.format.trimming import settle

_PATIENCE = 20  # seconds for a writer to close the file of a driver that has ended

Opening = tuple[bytes, bool] | None  # a marker's token, and whether it says closed


@dataclass
class Loaded:
    catalog: Catalog | None  # None for an HDF5 file that gpulog did not write
    closed: bool
    opening: Opening  # the chunks stay where they are while this holds
    damaged: bool = False


def current_opening(file: BinaryIO) -> Opening:
    marker = read_marker(file)
    return (marker.token, marker.state == CLOSED) if marker else None


def _load_closed(file: BinaryIO, path: Path, outline: bool) -> Catalog | None:
    from gpulog.format.chunk_index import require_chunk_iter
    from gpulog.format.closed import HDF5_ERRORS, read_catalog

    require_chunk_iter()
    try:
        return read_catalog(file, outline)
    except HDF5_ERRORS as error:
        if str(path) in str(error):
            raise
        if os.fstat(file.fileno()).st_size == 0:
            raise OSError(f"{path} is empty") from None
        raise OSError(f"{path} is not an HDF5 file, or is damaged: {error}") from None


def _load_once(file: BinaryIO, path: Path, opening: Opening, outline: bool) -> Loaded:
    if opening is None or opening[1]:
        return Loaded(_load_closed(file, path, outline), True, opening)
    beside = journal.journal_path(path)
    try:
        replay = journal.replay(path)
    except FileNotFoundError:
        raise OSError(
            f"{path} was not closed, and cannot be read without its journal, {beside.name}"
        ) from None
    if replay.token != opening[0]:
        raise OSError(f"the journal {beside} belongs to another file, not to {path.name}")
    if replay.damaged:
        warnings.warn(
            f"{beside} is damaged: only the rows before the damage are read", stacklevel=2
        )
    settle(replay.catalog, file)
    return Loaded(replay.catalog, False, opening, replay.damaged)


def load(file: BinaryIO, path: Path, outline: bool = False) -> Loaded:
    """Takes no lock, and starts again if a writer opens or closes the file meanwhile.

    With `outline`, a closed file's catalog is only that: see `read_catalog`.
    """
    while True:
        opening = current_opening(file)
        try:
            loaded = _load_once(file, path, opening, outline)
            if current_opening(file) == opening:
                return loaded
        except OSError:
            time.sleep(0.02)
            if current_opening(file) == opening:
                raise


def load_for_reading(file: BinaryIO, path: Path) -> Loaded:
    """As an outline. If the driver has just ended, its writer may not have stored the last rows."""
    loaded, deadline = load(file, path, outline=True), time.monotonic() + _PATIENCE
    if loaded.catalog and loaded.catalog.driver and has_ended(loaded.catalog.driver):
        while time.monotonic() < deadline and has_writer(path):
            time.sleep(0.01)
        if current_opening(file) != loaded.opening:
            return load(file, path, outline=True)
    return loaded
