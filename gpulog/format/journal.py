"""The journal: checksummed records from which a live or crashed file's catalog is rebuilt."""

import contextlib
import json
import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from zlib import crc32

import numpy as np

from gpulog.errors import DamageError
from gpulog.format.catalog import Catalog, Node
from gpulog.format.kinds import spec_from_json
from gpulog.format.spec import check_version

MAGIC = b"gpulog-journal\n"
HEAD = struct.Struct("<QQI")  # bytes of JSON, bytes of data, the CRC of both
CRC = struct.Struct("<I")  # of the head, so that a damaged length is never believed
_ALIVE = re.compile(rb'{"alive": (\d+)')  # a record that has this key begins with it


def journal_path(path: Path) -> Path:
    return path.with_name(path.name + ".journal")


@dataclass
class Replay:
    catalog: Catalog
    token: bytes
    damaged: bool  # it ended early, at a record that is whole but wrong


def record_heads(file: BinaryIO, position: int) -> Iterator[tuple[int, int, int, int]]:
    """Where each record's JSON starts, and the fields of its head.

    It ends quietly at a record that was cut short, and raises ValueError at a damaged head.
    """
    size = os.fstat(file.fileno()).st_size
    while (start := position + HEAD.size + CRC.size) <= size:
        head = os.pread(file.fileno(), start - position, position)
        if head[HEAD.size :] != CRC.pack(crc32(head[: HEAD.size])):
            raise ValueError
        text_bytes, data_bytes, crc = HEAD.unpack_from(head)
        if (position := start + text_bytes + data_bytes) <= size:
            yield start, text_bytes, data_bytes, crc


def _records(file: BinaryIO) -> Iterator[tuple[dict[str, Any], memoryview]]:
    if file.read(len(MAGIC)) != MAGIC:
        raise ValueError
    for start, text_bytes, data_bytes, crc in record_heads(file, len(MAGIC)):
        file.seek(start)
        payload = file.read(text_bytes + data_bytes)
        if crc32(payload) != crc:
            raise ValueError
        yield json.loads(payload[:text_bytes]), memoryview(payload)[text_bytes:]


def first_header(path: Path) -> dict[str, Any]:
    """The JSON of the first record in the journal beside `path`."""
    with journal_path(path).open("rb") as file:
        for start, text_bytes, _, _ in record_heads(file, len(MAGIC)):
            return json.loads(os.pread(file.fileno(), text_bytes, start))
    raise ValueError


def last_sign_of_life(path: Path) -> float:
    """The Unix time that the journal beside `path` gives last, or 0."""
    with journal_path(path).open("rb") as file:
        heads: list[tuple[int, ...]] = []
        with contextlib.suppress(ValueError):  # on another machine, its end may look damaged
            heads += record_heads(file, len(MAGIC))
        for start, text_bytes, _, _ in reversed(heads):
            if text := _ALIVE.match(os.pread(file.fileno(), min(text_bytes, 64), start)):
                return float(text[1])
    return 0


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
                    catalog.started, catalog.version = header.get("started"), header["version"]
                    catalog.has_additions = header.get("additions", False)
                    catalog.driver = header.get("driver")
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
