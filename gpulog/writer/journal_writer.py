"""Writes the journal, and keeps it beside its file. The records are read by format/journal.py."""

import contextlib
import itertools
import json
import os
import time
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from isal.isal_zlib import crc32

from gpulog.format.catalog import Catalog, Node
from gpulog.format.codecs import stored_form
from gpulog.format.journal import CRC, HEAD, MAGIC, journal_path
from gpulog.format.marker import is_at, new_token, sync_folder

_SLACK = 256 << 10  # a journal this small is not worth compacting
_PIECE_BYTES = 1 << 20  # of a tail, copied at a time


class _Counts(NamedTuple):
    entries: int = 0  # three for each chunk
    tail_rows: int = 0
    rows: int = 0
    steps: int = 0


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
    """Each record holds what changed since the one before."""

    def __init__(self, path: Path, catalog: Catalog, about: dict[str, Any], syncs: bool) -> None:
        self._path, self._catalog = journal_path(path), catalog
        self._about, self._syncs = about, syncs
        self._file: BinaryIO | None = None
        self._overhead = 0  # the bytes that a fresh journal would take, besides chunks and tails
        self.rewrite(durably=not catalog.is_empty)

    def is_beside(self, path: Path) -> bool:
        """And as long as it was left, which it is not if another was copied over it."""
        assert self._file is not None
        is_whole = os.fstat(self._file.fileno()).st_size == self._file.tell()
        return is_whole and is_at(self._file, journal_path(path))

    def follow(self, path: Path) -> None:
        """Starts a journal beside the file at `path`, unless this one is there."""
        if self.is_beside(path):
            self._path = journal_path(path)
            return
        old = self._locate()
        self._path = journal_path(path)
        if old != self._path:
            keep_orphan_journal(path)
        self.rewrite(durably=True)
        if old and old != self._path:
            old.unlink(missing_ok=True)

    def _locate(self) -> Path | None:
        assert self._file is not None
        return locate(self._file, self._path)

    def rewrite(self, durably: bool = False) -> None:
        """Replaces the journal with one record of the whole catalog."""
        catalog = self._catalog
        self._known: dict[str, _Counts] = {}
        self._live_bytes = 0  # of the chunks' entries and the tails
        attrs = [[name, *pair] for name, own in catalog.attrs.items() for pair in own.items()]
        header = {
            "alive": int(time.time()),
            **self._about,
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
        header["writer"] = os.getpid(), file.fileno()
        try:
            _write_all(file, itertools.chain([MAGIC], self._record(header, catalog.nodes.values())))
            if self._syncs or not catalog.is_empty:
                os.fsync(file.fileno())  # or a power cut could leave neither journal
            draft.replace(self._path)
        except BaseException:
            file.close()
            draft.unlink(missing_ok=True)
            raise
        self.close()
        self._file, self._synced_bytes = file, file.tell()
        self._overhead = file.tell() - self._live_bytes
        if durably or self._syncs:
            sync_folder(self._path.parent)

    def record(self, nodes: Iterable[Node] = (), attrs: Sequence[Sequence[Any]] = ()) -> None:
        """It survives the death of any process, and after `sync` a power loss."""
        assert self._file is not None
        _write_all(self._file, self._record({"attrs": attrs} if attrs else {}, nodes))

    def forget(self, node: Node) -> None:
        """Its next record has its spec again, and all that it holds."""
        known = self._known.pop(node.spec.name, _Counts())
        self._live_bytes -= 8 * known.entries + known.tail_rows * node.spec.row_bytes

    def show_life(self) -> None:
        """For other machines, on which the writer's lock may not show."""
        assert self._file is not None
        _write_all(self._file, self._record({"alive": int(time.time())}, ()))

    def sync(self) -> None:
        assert self._file is not None
        if self._syncs and self._file.tell() > self._synced_bytes:
            os.fsync(self._file.fileno())
            self._synced_bytes = self._file.tell()

    def commit(self, changed: Collection[Node]) -> None:
        """Records these nodes, in a fresh journal if most of this one is superseded."""
        assert self._file is not None
        growth = sum(self._growth_of(node) for node in changed)
        if self._file.tell() > 2 * (self._live_bytes + growth + self._overhead) + _SLACK:
            self.rewrite()
        else:
            self.record(changed)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()

    def remove(self) -> None:
        """By now its name may be another run's."""
        path = self._locate()
        self.close()
        if path:
            path.unlink(missing_ok=True)

    def _growth_of(self, node: Node) -> int:
        """In live bytes, since it was last recorded."""
        known = self._known.get(node.spec.name, _Counts())
        new_tail_rows = len(node.tail) - known.tail_rows
        return 8 * (len(node.chunks) - known.entries) + new_tail_rows * node.spec.row_bytes

    def _record(self, header: dict[str, Any], nodes: Iterable[Node]) -> Iterator[Any]:
        changes = []
        for node in nodes:
            name = node.spec.name
            counts = _Counts(len(node.chunks), len(node.tail), node.rows, node.steps)
            if self._known.get(name) == counts:
                continue
            if name not in self._known:
                header.setdefault("specs", []).append(node.spec.to_json())
            known = self._known.get(name, _Counts())
            chunks = (counts.entries - known.entries) // 3
            tail_rows = 0 if chunks else known.tail_rows  # new chunks replace the old tail
            change = [name, node.rows, node.steps, chunks, counts.tail_rows - tail_rows]
            header.setdefault("nodes", []).append(change)
            changes.append((node, known.entries, tail_rows))
            self._live_bytes += self._growth_of(node)
            self._known[name] = counts
        if header:
            text = json.dumps(header).encode()
            crc, size = crc32(text), 0
            self._overhead += len(text) if "specs" in header else 0  # no later record replaces it
            # The data are made twice, as all tails together are as large as the buffer.
            for piece in _data_of(changes):
                crc, size = crc32(piece, crc), size + len(piece)
            head = HEAD.pack(len(text), size, crc)
            yield head + CRC.pack(crc32(head)) + text
            yield from _data_of(changes)
