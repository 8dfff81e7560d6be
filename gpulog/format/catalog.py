"""All that is known of a recording, whether it came from the closed file or the journal."""

import os
import time
from array import array
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpulog.format.bands import Band
from gpulog.format.provenance import PROVENANCE
from gpulog.format.spec import FORMAT_VERSION, Spec

UNKNOWN = -1  # in place of a checksum that only the chunk itself holds


@dataclass
class Node:
    spec: Spec
    rows: int = 0
    steps: int = 0
    # Offset, size and checksum of each chunk, band after band.
    chunks: array = field(default_factory=lambda: array("q"))
    # The rows that follow the last band of chunks.
    tail: np.ndarray | Band = field(default_factory=lambda: np.empty(0))

    @property
    def chunked_rows(self) -> int:
        if not self.chunks:
            return 0
        return len(self.chunks) // (3 * len(self.spec.tiles)) * self.spec.height

    @property
    def stored_bytes(self) -> int:
        return sum(self.chunks[1::3]) + self.tail.nbytes


@dataclass
class Catalog:
    dt: float
    identity: str = field(default_factory=lambda: os.urandom(16).hex())  # the same for life
    started: float | None = field(default_factory=time.time)  # Unix time; None if not known
    version: int = FORMAT_VERSION
    nodes: dict[str, Node] = field(default_factory=dict)
    attrs: dict[str, dict[str, Any]] = field(default_factory=dict)  # by node; the root is ""
    foreign: list[str] = field(default_factory=list)  # datasets that other tools added or rewrote
    removed_attrs: set[tuple[str, str]] = field(default_factory=set)  # since the file was closed
    foreign_attrs: set[tuple[str, str]] = field(default_factory=set)  # added while it was closed
    has_additions: bool = False  # other tools have added groups, links or their attributes
    is_orphaned: bool = False  # the writer closed the file because its driver had died
    driver: str | None = None  # of a live file: the name of the process that logs to it

    @property
    def is_empty(self) -> bool:
        return not (self.nodes or self.attrs.keys() - {PROVENANCE})

    def drop(self, group: str) -> None:
        """Removes a node and all that lies in it."""
        for name in [name for name in self.nodes if f"{name}/".startswith(f"{group}/")]:
            del self.nodes[name]

    def set_attr(self, name: str, key: str, *value: Any) -> None:
        """Sets an attribute or, without a value, removes it."""
        if value:
            self.attrs.setdefault(name, {})[key] = value[0]
            self.removed_attrs.discard((name, key))
        else:
            self.attrs.get(name, {}).pop(key, None)
            self.removed_attrs.add((name, key))
