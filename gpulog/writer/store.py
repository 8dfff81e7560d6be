"""One opening of a recording for writing: chunks go to the file, and commits to the journal."""

import contextlib
import errno
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gpulog.format import codecs, trimming
from gpulog.format.catalog import Catalog, Node
from gpulog.format.journal import Journal, journal_path, write_all
from gpulog.format.layout import CATALOG, native_attr, own_attrs
from gpulog.format.marker import CLOSED, CLOSING, WRITING, new_token, read_marker, sync_folder
from gpulog.writer.encoders import encoded
from gpulog.writer.hdf5 import Hdf5, empty_image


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
        self, path: Path, file: BinaryIO, catalog: Catalog, dropped: Iterable[str] = ()
    ) -> None:
        """Takes over a closed, locked file. `catalog` may have been cut back since it was read."""
        self.path, self.catalog, self._file = path, catalog, file
        self._changed_attrs: dict[str, set[str]] = {}
        self._unpublished: list[str] = []
        marker = read_marker(file)
        assert marker is not None
        self._marker, marker.token = marker, new_token()
        with contextlib.ExitStack() as undo:
            self._unpack_last_bands()
            self._journal = Journal(path, marker.token, catalog)
            undo.callback(self._journal.close)
            marker.write(file, WRITING)
            if catalog.nodes:
                os.fsync(file.fileno())
                sync_folder(path.parent)
            self._hdf5 = Hdf5(path, file)
            undo.callback(lambda: self._hdf5.abandon())
            for name in (CATALOG, *dropped):
                self._hdf5.remove(name)
            self._drop_last_bands()
            # Reopening makes HDF5 forget the space just freed. New chunks then lie at the end.
            self._hdf5.close()
            self._hdf5 = Hdf5(path, file)
            undo.pop_all()

    @classmethod
    def create(cls, path: Path, file: BinaryIO, dt: float) -> "Store":
        """Starts a recording in an empty, locked file."""
        write_all(file, [empty_image(dt)])
        return cls(path, file, Catalog(dt))

    def _growing(self) -> list[Node]:
        return [node for node in self.catalog.nodes.values() if node.spec.grows]

    def _unpack_last_bands(self) -> None:
        for node in self._growing():
            trimming.unpack_last_band(node, self._file)

    def _drop_last_bands(self) -> None:
        for node in self._growing():
            self._hdf5.resize(node.spec.name, node.chunked_rows)

    def add(self, node: Node) -> None:
        """Makes a node in the file. It is no part of the recording until it is published."""
        if not node.spec.is_virtual:
            self._hdf5.create(node)
        self._unpublished.append(node.spec.name)

    def publish(self, nodes: list[Node]) -> None:
        """Adds nodes to the recording, all of them or, in a crash, none."""
        self._hdf5.flush()
        self._journal.record(nodes)
        for node in nodes:
            self.catalog.nodes[node.spec.name] = node
            self._unpublished.remove(node.spec.name)
            if not node.spec.grows:
                self._hdf5.release(node.spec.name)

    def discard_unpublished(self) -> None:
        while self._unpublished:
            self._hdf5.remove(self._unpublished.pop())

    def set_attr(self, name: str, key: str, *value: Any) -> None:
        """Sets an attribute or, without a value, removes it."""
        self._journal.record(attrs=[[name, key, *value]])
        self.catalog.set_attr(name, key, *value)
        self._changed_attrs.setdefault(name, set()).add(key)

    def set_attrs(self, by_node: dict[str, dict[str, Any]]) -> None:
        for name, attrs in by_node.items():
            for key, value in attrs.items():
                self.set_attr(name, key, value)

    def write_bands(
        self, node: Node, bands: Iterable[np.ndarray], done: Callable[[], None] = lambda: None
    ) -> None:
        """Writes whole bands, of which only a node's very last may be short."""
        spec = node.spec
        corners = [tuple(part.start for part in tile) for tile in spec.tiles]
        tiles = (band[(slice(None), *tile)] for band in bands for tile in spec.tiles)
        for (height, chunk), corner in zip(encoded(spec, tiles), itertools.cycle(corners)):
            if corner is corners[0]:
                first = node.chunked_rows
                self._hdf5.resize(spec.name, first + height)
            offset = self._hdf5.write_chunk(spec.name, (first, *corner), chunk)
            node.chunks.extend((offset, chunk.size, codecs.stored_checksum(chunk)))
            if corner is corners[-1]:
                done()

    def fill(self, node: Node, blocks: Iterable[np.ndarray]) -> None:
        """Gives a new node all its rows, in blocks of any height."""
        node.rows = 0

        def whole_bands() -> Iterator[np.ndarray]:
            for band in _in_bands(blocks, node.spec.height):
                node.rows += len(band)
                if len(band) < node.spec.height and node.spec.grows:
                    node.tail = band
                else:
                    yield band

        self.write_bands(node, whole_bands())

    def commit(self) -> None:
        """Makes every node's chunks, tail and counts survive any crash from now on."""
        self._hdf5.flush()
        self._journal.commit()

    def announce_closing(self) -> None:
        """Asks the next writer to wait for this one, rather than give up."""
        self._marker.write(self._file, CLOSING)

    def close(self) -> None:
        """Leaves plain HDF5. The journal goes only once the file is checked and on disk."""
        self.commit()
        self._drop_unfinished_steps()
        self.discard_unpublished()
        for node in self._growing():
            if len(node.tail):
                self.write_bands(node, [node.tail])
                node.tail = np.empty(0)
        self._write_attrs()
        self._hdf5.close(self.catalog)
        self._check()
        os.fsync(self._file.fileno())
        self._marker.write(self._file, CLOSED)
        os.fsync(self._file.fileno())
        self._journal.close()
        journal_path(self.path).unlink(missing_ok=True)
        sync_folder(self.path.parent)

    def abandon(self) -> None:
        """Stops after a failure. The journal keeps what was committed."""
        self._journal.close()
        self._hdf5.abandon()

    def _drop_unfinished_steps(self) -> None:
        before = [node.rows for node in self._growing()]
        trimming.settle(self.catalog, self._file)
        if before != [node.rows for node in self._growing()]:
            self._unpack_last_bands()
            self._journal.rewrite()
            self._drop_last_bands()

    def _write_attrs(self) -> None:
        for name, node in self.catalog.nodes.items():
            if name in self._hdf5 and (attrs := own_attrs(node)):
                self._hdf5.set_attrs(name, attrs)
        for name, keys in self._changed_attrs.items():
            if name and name not in self._hdf5:
                continue
            values = self.catalog.attrs.get(name, {})
            shown = [key for key in sorted(keys) if native_attr(key, 0) is not None]
            attrs = {k: native_attr(k, values[k]) if k in values else None for k in shown}
            self._hdf5.set_attrs(name, attrs)

    def _check(self) -> None:
        """Reads the closed file's index back, because HDF5 hides failures in closing."""
        from gpulog.format.closed import read_catalog

        stored = read_catalog(self._file)
        for name, node in self.catalog.nodes.items():
            found = stored.nodes.get(name) if stored else None
            if not node.spec.is_virtual and not (found and self._same_chunks(node, found)):
                raise OSError(errno.EIO, f"{name} did not read back after closing")

    def _same_chunks(self, written: Node, found: Node) -> bool:
        if written.rows != found.rows or written.chunks[1::3] != found.chunks[1::3]:
            return False
        read = functools.partial(os.pread, self._file.fileno())
        places = zip(written.chunks[0::3], found.chunks[0::3], found.chunks[1::3], strict=True)
        # The journal may point at an identical chunk instead of the chunk itself.
        return all(a == b or read(size, a) == read(size, b) for a, b, size in places)
