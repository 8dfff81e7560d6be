"""Cuts a catalog back: to a time, or to the last step that all parts of a node have."""

import bisect
from typing import BinaryIO

import numpy as np

from gpulog.errors import DamageError
from gpulog.storage.blocks import NodeSource, Source
from gpulog.storage.catalog import Catalog, Node


def count_up_to(source: Source, limit: int, field: str | None = None) -> int:
    """How many leading entries of an ascending vector are at most `limit`."""

    def entry(row: int) -> int:
        value = source.rows(row, row + 1)[0]
        return int(value[field] if field else value)

    rows = source.shape[0]
    if rows == 0 or entry(rows - 1) <= limit:
        return rows
    return bisect.bisect_right(range(rows), limit, key=entry)


def settle(catalog: Catalog, file: BinaryIO) -> None:
    """Drops the events and ragged values of a step whose `append` had not finished."""
    for name, node in catalog.nodes.items():
        try:
            if node.spec.kind == "spikes":
                node.rows = count_up_to(NodeSource(file, node), node.steps, "step")
            elif node.spec.kind == "ragged":
                values, offsets = catalog.nodes[f"{name}/values"], catalog.nodes[f"{name}/offsets"]
                ends = NodeSource(file, offsets)
                offsets.rows = offsets.steps = count_up_to(ends, values.rows)
                last = ends.rows(max(offsets.rows - 1, 0), offsets.rows)
                values.rows = values.steps = int(last.sum())
                node.steps = max(offsets.rows - 1, 0)
        except DamageError:
            continue  # reading that node reports it; the others stay readable


def rewind(catalog: Catalog, file: BinaryIO, time: float) -> list[str]:
    """Drops all that lies after `time`. Returns the checkpoints that went with it."""
    late = []
    for name, node in catalog.nodes.items():
        clock = node.spec.clock
        if clock is None:
            continue
        if node.spec.kind == "dict":
            if clock.steps_until(time) < node.steps:
                late.append(name)
            continue
        node.steps = min(node.steps, clock.steps_until(time))
        if node.spec.kind == "ragged":
            offsets = catalog.nodes[f"{name}/offsets"]
            offsets.rows = min(offsets.rows, node.steps + 1)
        elif node.spec.kind != "spikes":
            node.rows = clock.rows_after(node.steps)
    gone = tuple(f"{name}/" for name in late)
    catalog.nodes = {k: v for k, v in catalog.nodes.items() if not f"{k}/".startswith(gone)}
    settle(catalog, file)
    return late


def unpack_last_band(node: Node, file: BinaryIO) -> None:
    """Leaves only whole bands in chunks, with the remaining rows in the tail."""
    spec = node.spec
    bands = node.rows // spec.height
    tail: np.ndarray = NodeSource(file, node).rows(bands * spec.height, node.rows)
    del node.chunks[3 * bands * len(spec.tiles) :]
    node.tail = tail
