"""The journal: checksummed records from which a live or crashed file's catalog is rebuilt."""

import json
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from isal.isal_zlib import crc32

from gpulog.errors import DamageError
from gpulog.format.catalog import Catalog, Node
from gpulog.format.codecs import stored_form
from gpulog.format.kinds import spec_from_json
from gpulog.format.spec import FORMAT_VERSION, check_version

_MAGIC = b"gpulog-journal\n"
_HEAD = struct.Struct("<QQI")  # bytes of JSON, bytes of data, the CRC of both
_CRC = struct.Struct("<I")  # of the head, so that a damaged length is never believed
_SLACK = 256 << 10  # a journal this small is not worth compacting


def journal_path(path: Path) -> Path:
    return path.with_name(path.name + ".journal")


def write_all(file: BinaryIO, pieces: Iterable[Any]) -> None:
    for piece in pieces:
        left = memoryview(piece)
        while left:
            left = left[file.write(left) :]


class Journal:
    """The writing side. Each record holds what changed since the one before."""

    def __init__(self, path: Path, token: bytes, catalog: Catalog) -> None:
        self._path, self._token, self._catalog = journal_path(path), token, catalog
        self._file: BinaryIO | None = None
        self.rewrite()

    def rewrite(self) -> None:
        """Replaces the journal with one record of the whole catalog."""
        catalog = self._catalog
        self._known: dict[str, tuple[int, int, int, int]] = {}
        header = {
            "version": FORMAT_VERSION,
            "token": self._token.decode(),
            "dt": catalog.dt,
            "identity": catalog.identity,
            "started": catalog.started,
            "foreign": catalog.foreign,
            "attrs": [[n, *pair] for n, attrs in catalog.attrs.items() for pair in attrs.items()],
        }
        draft = self._path.with_name(self._path.name + ".new")
        file = draft.open("wb", buffering=0)
        try:
            write_all(file, [_MAGIC, *self._record(header, catalog.nodes.values())])
            if catalog.nodes:
                os.fsync(file.fileno())  # or a power cut could leave neither journal
            draft.replace(self._path)
        except BaseException:
            file.close()
            draft.unlink(missing_ok=True)
            raise
        self.close()
        self._file = file
        self._overhead = file.tell() - self._live_bytes()

    def record(self, nodes: Iterable[Node] = (), attrs: Sequence[Sequence[Any]] = ()) -> None:
        assert self._file is not None
        write_all(self._file, self._record({"attrs": attrs} if attrs else {}, nodes))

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

    def _live_bytes(self) -> int:
        return sum(8 * len(n.chunks) + n.tail.nbytes for n in self._catalog.nodes.values())

    def _record(self, header: dict[str, Any], nodes: Iterable[Node]) -> list[Any]:
        data: list[np.ndarray] = []
        for node in nodes:
            spec = node.spec
            state = (len(node.chunks), len(node.tail), node.rows, node.steps)
            known = self._known.get(spec.name)
            if known == state:
                continue
            if known is None:
                header.setdefault("specs", []).append(spec.to_json())
            entries, tail_rows = known[:2] if known else (0, 0)
            chunks = np.array(node.chunks[entries:], "<i8")
            tail = node.tail[0 if chunks.size else tail_rows :]  # new chunks replace the old tail
            change = [spec.name, node.rows, node.steps, chunks.size // 3, len(tail)]
            header.setdefault("nodes", []).append(change)
            data += [chunks, np.ascontiguousarray(stored_form(spec, tail)) if tail.size else tail]
            self._known[spec.name] = state
        if not header:
            return []
        text = json.dumps(header).encode()
        pieces = [array.reshape(-1).view(np.uint8).data for array in data if array.size]
        crc = crc32(text)
        for piece in pieces:
            crc = crc32(piece, crc)
        head = _HEAD.pack(len(text), sum(map(len, pieces)), crc)
        return [head + _CRC.pack(crc32(head)) + text, *pieces]


@dataclass
class Replay:
    catalog: Catalog
    token: bytes
    damaged: bool  # it ended early, at a record that is whole but wrong


def _records(file: BinaryIO) -> Iterator[tuple[dict[str, Any], memoryview]]:
    """Ends quietly at a record that was cut short, and raises ValueError at a damaged one."""
    if file.read(len(_MAGIC)) != _MAGIC:
        raise ValueError
    size = os.fstat(file.fileno()).st_size
    while file.tell() + _HEAD.size + _CRC.size <= size:
        head = file.read(_HEAD.size)
        if file.read(_CRC.size) != _CRC.pack(crc32(head)):
            raise ValueError
        text_bytes, data_bytes, crc = _HEAD.unpack(head)
        if file.tell() + text_bytes + data_bytes > size:
            return
        payload = file.read(text_bytes + data_bytes)
        if crc32(payload) != crc:
            raise ValueError
        yield json.loads(payload[:text_bytes]), memoryview(payload)[text_bytes:]


def _apply(
    catalog: Catalog, tails: dict[str, bytearray], header: dict[str, Any], data: memoryview
) -> None:
    for spec in map(spec_from_json, header.get("specs", [])):
        catalog.nodes[spec.name], tails[spec.name] = Node(spec), bytearray()
    for attr in header.get("attrs", []):
        catalog.set_attr(*attr)
    for name, rows, steps, chunks, tail_rows in header.get("nodes", []):
        node = catalog.nodes[name]
        node.rows, node.steps = rows, steps
        index_end = 24 * chunks
        tail_end = index_end + tail_rows * node.spec.row_bytes
        if chunks:
            node.chunks.frombytes(data[:index_end])
            tails[name].clear()
        tails[name] += data[index_end:tail_end]
        data = data[tail_end:]


def replay(path: Path) -> Replay:
    """Reads the journal that stands beside `path`."""
    result: Replay | None = None
    tails: dict[str, bytearray] = {}
    with journal_path(path).open("rb") as file:
        try:
            for header, data in _records(file):
                if result is None:
                    check_version(header["version"], path)
                    catalog = Catalog(header["dt"], header["identity"], foreign=header["foreign"])
                    catalog.started = header.get("started")
                    result = Replay(catalog, header["token"].encode(), damaged=False)
                _apply(result.catalog, tails, header, data)
        except ValueError:
            if result is not None:
                result.damaged = True
    if result is None:
        raise DamageError(f"{journal_path(path)} is damaged at its start, or is no gpulog journal")
    for name, tail in tails.items():
        node = result.catalog.nodes[name]
        if tail:
            node.tail = np.frombuffer(tail, node.spec.dtype).reshape(-1, *node.spec.shape)
    return result
