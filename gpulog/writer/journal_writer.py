"""Writes the journal, and keeps it beside its file. The records are read by format/journal.py."""

import contextlib
import itertools
import json
import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal.isal_zlib import crc32

from gpulog.format.catalog import Catalog, Node
from gpulog.format.codecs import stored_form
from gpulog.format.journal import CRC, HEAD, MAGIC, journal_path
from gpulog.format.marker import is_at, new_token, sync_folder

_SLACK = 256 << 10  # a journal this small is not worth compacting
_PIECE_BYTES = 1 << 20  # of a tail, copied at a time


def locate(file: BinaryIO, last_seen: Path) -> Path | None:
    """Where an open file is now, though it or its folder may have been moved; None if unknown."""
    if is_at(file, last_seen):
        return last_seen
    with contextlib.suppress(OSError):
        if is_at(file, path := Path(os.readlink(f"/proc/self/fd/{file.fileno()}"))):
            return path
    return None


def keep_orphan_journal(path: Path) -> None:
    """A journal without its file may belong to a file that was moved away."""
    orphan = journal_path(path)
    kept = orphan.with_name(f"{orphan.name}.orphan-{new_token()[:8].decode()}")
    with contextlib.suppress(FileNotFoundError):
        orphan.rename(kept)
        warnings.warn(f"{orphan} had no file beside it, and is kept as {kept.name}", stacklevel=1)


def _write_all(file: BinaryIO, pieces: Iterable[Any]) -> None:
    for piece in pieces:
        left = memoryview(piece)
        while left:
            left = left[file.write(left) :]


def _data_of(changes: list[tuple[Node, int, int]]) -> Iterator[memoryview]:
    """Each change is a node, and its first new entry among the chunks and in the tail."""
    for node, entry, first in changes:
        if entry < len(node.chunks):
            yield memoryview(node.chunks[entry:]).cast("B")
        height = max(1, _PIECE_BYTES // max(1, node.spec.row_bytes))
        for row in range(first, len(node.tail) if node.tail.nbytes else 0, height):
            rows = stored_form(node.spec, node.tail[row : row + height])
            yield np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data


class JournalWriter:
    """Each record holds what changed since the one before. With `sync`, each is on the disk."""

    def __init__(self, path: Path, catalog: Catalog, about: dict[str, Any], sync: bool) -> None:
        self._path, self._catalog, self._about, self._sync = (
            journal_path(path),
            catalog,
            about,
            sync,
        )
        self._file: BinaryIO | None = None
        self._overhead = 0  # the bytes that a fresh journal would take, besides chunks and tails
        self.rewrite(durably=not catalog.is_empty)

    def is_beside(self, path: Path) -> bool:
        return self._file is not None and is_at(self._file, journal_path(path))

    def follow(self, path: Path) -> None:
        """Starts a journal beside the file at `path`, unless this one is there."""
        if self.is_beside(path):
            self._path = journal_path(path)
            return
        old = self._locate()
        keep_orphan_journal(path)
        self._path = journal_path(path)
        self.rewrite(durably=True)
        if old:
            old.unlink(missing_ok=True)

    def _locate(self) -> Path | None:
        assert self._file is not None
        return locate(self._file, self._path)

    def rewrite(self, durably: bool = False) -> None:
        """Replaces the journal with one record of the whole catalog."""
        catalog = self._catalog
        self._known: dict[str, tuple[int, int, int, int]] = {}
        attrs = [[name, *pair] for name, own in catalog.attrs.items() for pair in own.items()]
        header = self._about | {
            "version": catalog.version,
            "dt": catalog.dt,
            "identity": catalog.identity,
            "started": catalog.started,
            "foreign": catalog.foreign,
            "additions": catalog.has_additions,
            "attrs": [*attrs, *sorted(catalog.removed_attrs)],
        }
        draft = self._path.with_name(self._path.name + ".new")
        file = draft.open("wb", buffering=0)
        try:
            _write_all(file, itertools.chain([MAGIC], self._record(header, catalog.nodes.values())))
            if self._sync or not catalog.is_empty:
                os.fsync(file.fileno())  # or a power cut could leave neither journal
            draft.replace(self._path)
        except BaseException:
            file.close()
            draft.unlink(missing_ok=True)
            raise
        self.close()
        self._file = file
        self._overhead = file.tell() - self._live_bytes()
        if durably or self._sync:
            sync_folder(self._path.parent)

    def record(self, nodes: Iterable[Node] = (), attrs: Sequence[Sequence[Any]] = ()) -> None:
        assert self._file is not None
        before = self._file.tell()
        _write_all(self._file, self._record({"attrs": attrs} if attrs else {}, nodes))
        if self._sync and self._file.tell() > before:
            os.fsync(self._file.fileno())

    def commit(self) -> None:
        """Records every node, in a fresh journal if most of this one is superseded."""
        assert self._file is not None
        if self._file.tell() > 2 * (self._live_bytes() + self._overhead) + _SLACK:
            self.rewrite()
        else:
            self.record(self._catalog.nodes.values())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def remove(self) -> None:
        """By now its name may be another run's."""
        path = self._locate()
        self.close()
        if path:
            path.unlink(missing_ok=True)

    def _live_bytes(self) -> int:
        return sum(8 * len(n.chunks) + n.tail.nbytes for n in self._catalog.nodes.values())

    def _record(self, header: dict[str, Any], nodes: Iterable[Node]) -> Iterator[Any]:
        changes = []
        for node in nodes:
            name, state = node.spec.name, (len(node.chunks), len(node.tail), node.rows, node.steps)
            if (known := self._known.get(name)) == state:
                continue
            if known is None:
                header.setdefault("specs", []).append(node.spec.to_json())
            entries, tail_rows = known[:2] if known else (0, 0)
            chunks = (len(node.chunks) - entries) // 3
            tail_rows = 0 if chunks else tail_rows  # new chunks replace the old tail
            change = [name, node.rows, node.steps, chunks, len(node.tail) - tail_rows]
            header.setdefault("nodes", []).append(change)
            changes.append((node, entries, tail_rows))
            self._known[name] = state
        if header:
            text = json.dumps(header).encode()
            crc, size = crc32(text), 0
            self._overhead += len(text) if "specs" in header else 0  # no later record replaces it
            for piece in _data_of(
                changes
            ):  # twice, as all tails together are as large as the buffer
                crc, size = crc32(piece, crc), size + len(piece)
            head = HEAD.pack(len(text), size, crc)
            yield head + CRC.pack(crc32(head)) + text
            yield from _data_of(changes)
