"""One opening of a recording for writing: chunks go to the file, and commits to the journal."""

import contextlib
import errno
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from gpulog.format import trimming
from gpulog.format.bands import Band
from gpulog.format.catalog import Catalog, Node
from gpulog.format.clock import Clock
from gpulog.format.kinds import TrialsSpec, gaps_spec, last_gap_end, members_spec
from gpulog.format.layout import CATALOG, catalog_text, fixed_node, native_attr, own_attrs
from gpulog.format.marker import (
    CLOSED,
    CLOSING,
    WRITING,
    Marker,
    is_at,
    new_token,
    read_marker,
    sync_folder,
)
from gpulog.format.spec import CHUNK_BYTES, FORMAT_VERSION, Spec
from gpulog.format.timeline import GAPS
from gpulog.format.trials import TRIALS, Trial
from gpulog.writer.chunk_queue import ChunkQueue
from gpulog.writer.deferred_file import write_at
from gpulog.writer.hdf5_index import Hdf5Index, empty_image, unindexed
from gpulog.writer.journal_writer import JournalWriter, locate
from gpulog.writer.seal import Seal
from gpulog.writer.templates import dataset_template

LINES_CHUNK = 64 << 10
_TRIALS = TrialsSpec(TRIALS, chunk=(LINES_CHUNK,), full_height=LINES_CHUNK)
_MOST_UNCHUNKED, _MOST_UNCHUNKED_BYTES = 128, 16 << 20


@dataclass(frozen=True)
class Options:
    sync: bool = False  # each commit waits for the disk
    driver: str | None = None  # the name of its process


def _in_bands(blocks: Iterable[np.ndarray], height: int) -> Iterator[np.ndarray]:
    waiting: list[np.ndarray] = []
    count = 0
    for block in blocks:
        while len(block):
            piece, block = block[: height - count], block[height - count :]
            waiting.append(piece)
            count += len(piece)
            if count == height:
                yield np.concatenate(waiting) if len(waiting) > 1 else piece
                waiting, count = [], 0
    if waiting:
        yield np.concatenate(waiting)


class Store:
    def __init__(
        self,
        path: Path,
        file: BinaryIO,
        catalog: Catalog,
        options: Options,
        dropped: Iterable[str] = (),
    ) -> None:
        """Takes over a closed, locked file. `catalog` may have been cut back since it was read."""
        self.path, self.catalog, self._file, self._sync = path, catalog, file, options.sync
        self._changed_attrs: dict[str, set[str]] = {}
        self._unpublished: dict[str, Node] = {}
        self._changed: dict[str, Node] = {}  # since the last commit
        self._unchunked: list[Node] = []  # fixed arrays that the next commit gives their chunks
        catalog.version = FORMAT_VERSION
        marker = read_marker(file)
        assert marker is not None
        self._marker, marker.token = marker, new_token()
        about = {"token": marker.token.decode(), "driver": options.driver}
        with contextlib.ExitStack() as undo:
            self._unpack_last_bands()
            self._journal = JournalWriter(path, catalog, about, self._sync)
            undo.callback(self._journal.close)
            marker.write(file, WRITING)
            if self._sync or not catalog.is_empty:
                os.fsync(file.fileno())
            self._index = Hdf5Index(file)
            undo.callback(self._index.abandon)
            for name in (CATALOG, *dropped):
                self._index.remove(name)
            self._drop_last_bands()
            self._index.flush()
            self._seal = Seal(file, marker, self._index)
            self.chunks = ChunkQueue(file, self._index, self._seal)
            undo.pop_all()

    @classmethod
    def create(cls, path: Path, file: BinaryIO, catalog: Catalog, options: Options) -> "Store":
        """Starts a recording in an empty, locked file."""
        write_at(file.fileno(), empty_image(Marker(new_token(), CLOSED), catalog.dt), 0)
        return cls(path, file, catalog, options)

    def _growing(self) -> list[Node]:
        return [node for node in self.catalog.nodes.values() if node.spec.grows]

    def _unpack_last_bands(self) -> None:
        for node in self._growing():
            trimming.unpack_last_band(node, self._file)

    def _drop_last_bands(self) -> None:
        for node in self._growing():
            self._index.cut_back(node.spec, node.chunked_rows)

    def check(self, node: Node) -> None:
        """Raises ValueError now if the node cannot be stored, as it is made only later."""
        spec = node.spec
        if spec.name in self.catalog.nodes:
            raise ValueError(f"the name {spec.name!r} is taken")
        self._index.require_free(spec)
        if not spec.is_group and (spec.dtype.names or not spec.grows):
            dataset_template(spec)

    def add(self, node: Node) -> None:
        """The node may then be given rows. It is no part of the recording until it is published."""
        self._unpublished[node.spec.name] = node

    def add_band(self, node: Node, rows: np.ndarray) -> None:
        """Of a fixed array. A small one stays in the journal until the next commit.

        A chunk would have to reach the disk before the journal may point at it.
        """
        if len(rows) == node.rows and rows.nbytes <= CHUNK_BYTES:
            node.tail = rows
        else:
            self.chunks.write_rows(node, rows)

    def fill(self, node: Node, blocks: Iterable[np.ndarray]) -> None:
        """Gives a new node all its rows, in blocks of any height."""
        node.rows = 0
        for rows in _in_bands(blocks, node.spec.height):
            node.rows += len(rows)
            if len(rows) < node.spec.height and node.spec.grows:
                node.tail = rows
            else:
                self.chunks.write_rows(node, rows)

    def extend_own(self, spec: Spec, rows: np.ndarray) -> None:
        """Adds rows to a node that no channel fills, and makes it first. A commit keeps them."""
        if spec.name not in self.catalog.nodes:
            self.add(new := Node(spec))
            self.publish([new])
        node = self.catalog.nodes[spec.name]
        height = node.spec.height
        waiting = np.concatenate([node.tail[:], rows]) if len(node.tail) else rows
        for first in range(0, whole := len(waiting) // height * height, height):
            self.chunks.write_rows(node, waiting[first : first + height])
        node.tail = waiting[whole:]
        node.rows = node.steps = node.rows + len(rows)
        self.note_change(node)

    def add_trials(self, trials: Sequence[Trial]) -> None:
        self.extend_own(_TRIALS, np.frombuffer(b"".join(t.line() for t in trials), np.uint8))

    def add_gaps(self, array: str, gaps: ArrayLike) -> None:
        """Pairs of steps, as a `Timeline` has them."""
        self.extend_own(gaps_spec(array), np.asarray(gaps, np.int64))

    def last_gap_end(self, array: str) -> int:
        if (gaps := self.catalog.nodes.get(GAPS + array)) and gaps.rows > len(gaps.tail):
            self._finish_chunks()
        return last_gap_end(self.catalog, self._file, array)

    def add_members(self, array: str, changes: ArrayLike) -> None:
        """As `Members` has them."""
        self.extend_own(members_spec(array), np.asarray(changes, np.int64))

    def set_clock(self, name: str, clock: Clock) -> None:
        node = self.catalog.nodes[name]
        node.spec = replace(node.spec, clock=clock)
        self._journal.forget(node)
        self.note_change(node)

    def publish(self, nodes: list[Node]) -> None:
        """Adds nodes to the recording, all of them or, in a crash, none."""
        if any(node.rows > len(node.tail) and node.spec.chunk for node in nodes):
            self._finish_chunks()
        self._journal.record(nodes)
        for node in nodes:
            self.catalog.nodes[node.spec.name] = self._unpublished.pop(node.spec.name)
            if node.spec.chunk and not node.spec.grows and len(node.tail):
                self._unchunked.append(node)
            elif node.chunks and not node.spec.grows:
                self._describe(node)

    @property
    def has_many_unchunked(self) -> bool:
        """Then it is time for a commit, or they would fill the memory and slow a later one."""
        size = sum(node.tail.nbytes for node in self._unchunked)
        return len(self._unchunked) > _MOST_UNCHUNKED or size > _MOST_UNCHUNKED_BYTES

    def note_change(self, node: Node) -> None:
        """A commit looks at no other node, so that it costs the same beside any number of them."""
        self._changed[node.spec.name] = node

    def discard_unpublished(self) -> None:
        if self._unpublished:
            self.chunks.finish()
        while self._unpublished:
            if (node := self._unpublished.popitem()[1]).chunks:
                self._index.remove(node.spec.name)

    def set_attr(self, name: str, key: str, *value: Any) -> None:
        """Sets an attribute or, without a value, removes it."""
        self._journal.record(attrs=[[name, key, *value]])
        self.catalog.set_attr(name, key, *value)
        self._changed_attrs.setdefault(name, set()).add(key)

    def set_attrs(self, by_node: dict[str, dict[str, Any]]) -> None:
        for name, attrs in by_node.items():
            for key, value in attrs.items():
                self.set_attr(name, key, value)

    def _finish_chunks(self) -> None:
        """So that the journal may point at them."""
        self.chunks.finish()
        self._seal.before_writing()
        has_written = self._index.flush()
        self._seal.after_writing()
        if has_written and self._sync:
            os.fsync(self._file.fileno())

    def has_moved(self) -> bool:
        return not (is_at(self._file, self.path) and self._journal.is_beside(self.path))

    def commit(self) -> None:
        """Makes every node's chunks, tail and counts survive any crash from now on."""
        changed = [*self._changed.values(), *self._unchunked]
        for node in self._unchunked:
            self._write_tail(node, Band.holding(node.spec, node.tail[:]))
        self._changed, self._unchunked = {}, []
        self._finish_chunks()
        if path := locate(self._file, self.path):
            self.path = path
            self._journal.follow(path)
            self._journal.commit(changed)
        elif os.fstat(self._file.fileno()).st_nlink:  # it has a name, so closing still saves it
            self._journal.record(changed)
        else:
            reason = "the file was deleted during the run, or moved to another file system"
            raise OSError(errno.ENOENT, reason)
        self.sync()

    def sync(self) -> None:
        """With the option `sync`, all that the journal has is then on the disk."""
        self._journal.sync()

    def show_life(self) -> None:
        self._journal.show_life()

    def announce_closing(self) -> None:
        """Asks the next writer to wait for this one, rather than give up."""
        self._seal.before_writing()
        self._marker.write(self._file, CLOSING)

    def close(self) -> None:
        """Leaves plain HDF5. The journal goes only once the file is checked and on disk."""
        self.commit()
        self.discard_unpublished()
        self._drop_unfinished_steps()
        for node in self.catalog.nodes.values():
            self._complete(node)
        self.chunks.finish()
        text = catalog_text(self.catalog, self._marker.offset)
        self.fill(stored_catalog := fixed_node(CATALOG, text), [text])
        self.chunks.finish()
        self._write_attrs()
        self.chunks.close()
        self._seal.after_writing()
        self._index.close()
        for name in unindexed(self._file, [*self.catalog.nodes.values(), stored_catalog]):
            raise OSError(errno.EIO, f"{name} did not read back after closing")
        os.fsync(self._file.fileno())
        self._marker.write(self._file, CLOSED)
        os.fsync(self._file.fileno())
        self._journal.remove()
        if path := locate(self._file, self.path):
            sync_folder(path.parent)

    def abandon(self) -> None:
        """Stops after a failure. The journal keeps what was committed."""
        self.chunks.close()
        self._index.abandon()
        with contextlib.closing(self._journal):  # last, since on NFS it repeats the failure
            self._seal.mark_their_file()

    def _drop_unfinished_steps(self) -> None:
        before = [node.rows for node in self._growing()]
        trimming.settle(self.catalog, self._file)
        if before != [node.rows for node in self._growing()]:
            self._unpack_last_bands()
            self._journal.rewrite(durably=True)
            self._drop_last_bands()

    def _complete(self, node: Node) -> None:
        spec, tail = node.spec, node.tail
        if spec.grows and len(tail):
            if spec.full_height and not node.chunks:  # or a short run would be mostly padding
                node.spec = replace(spec, chunk=(len(tail), *spec.chunk[1:]))
            if not isinstance(tail, Band) or node.spec is not spec:
                tail = Band.holding(node.spec, tail[:])
            self._write_tail(node, tail)
        elif not spec.is_virtual and (spec.grows or not node.chunks):  # or `publish` has done it
            self._describe(node)

    def _describe(self, node: Node) -> None:
        self._index.complete(node, own_attrs(node, self.catalog))

    def _write_tail(self, node: Node, band: Band) -> None:
        self.chunks.write_band(node, band, functools.partial(self._describe, node))
        node.tail = np.empty(0)

    def _write_attrs(self) -> None:
        self._index.set_attrs("", {"gpulog_format": self.catalog.version})
        for name, keys in self._changed_attrs.items():
            values = self.catalog.attrs.get(name, {})
            shown = [key for key in sorted(keys) if native_attr(key, 0) is not None]
            attrs = {k: native_attr(k, values[k]) if k in values else None for k in shown}
            self._index.set_attrs(name, attrs)
