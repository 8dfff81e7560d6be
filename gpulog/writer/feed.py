"""The writer's end of one logger: moves rows from its ring into its store."""

import errno
import math
import mmap
import os
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpulog.format.catalog import Catalog, Node
from gpulog.format.kinds import SpikeSpec
from gpulog.writer import protocol
from gpulog.writer.opening import claim, open_store
from gpulog.writer.protocol import COVERED, RELEASED, ROWS, STEPS
from gpulog.writer.writeback import Writeback


@dataclass
class Inlet:
    """One channel of the ring."""

    node: Node
    dtype: np.dtype
    counters: memoryview
    slots: dict[int, int] = field(default_factory=dict)  # offsets, by band

    def sample(self) -> tuple[int, int]:
        """Rows and steps that agree, though the driver goes on. It counts in the reverse order."""
        steps, covered, rows = (self.counters[i] for i in (STEPS, COVERED, ROWS))
        spec = self.node.spec
        if spec.clock is None:
            return rows, rows
        return rows, spec.clock.reconcile(steps, covered if isinstance(spec, SpikeSpec) else rows)


class Feed:
    def __init__(
        self, ring: int, path: Path, dt: float, mode: str, rewind: float | None, interval: float
    ) -> None:
        self.path = path
        self._memory = memoryview(mmap.mmap(ring, 0))
        self._file = claim(path, mode)
        try:
            self._store = open_store(path, self._file, dt, rewind)
        except BaseException:
            self._file.close()
            raise
        self._interval = interval
        self._writeback = Writeback(self._file.fileno())
        self._inlets: dict[int, Inlet] = {}
        self._full: set[int] = set()
        self._staged: dict[str, Node] = {}
        self._samples: dict[int, tuple[int, int]] = {}
        self.due = time.monotonic() + interval

    def describe(self) -> Catalog:
        """The catalog without the chunks and rows themselves."""
        catalog = self._store.catalog
        nodes = {name: Node(n.spec, n.rows, n.steps) for name, n in catalog.nodes.items()}
        return replace(catalog, nodes=nodes)

    def hear(self, channel: int, band: int, offset: int) -> None:
        if offset == protocol.FULL:
            self._full.add(channel)
        else:
            self._inlets[channel].slots[band] = offset

    def _band(self, inlet: Inlet, band: int) -> np.ndarray:
        spec = inlet.node.spec
        count = spec.height * math.prod(spec.shape)
        values = np.frombuffer(self._memory, inlet.dtype, count, inlet.slots[band])
        return values.reshape(spec.height, *spec.shape)

    def _write_full_bands(self, inlet: Inlet, rows: int) -> None:
        node = inlet.node
        first = last = node.chunked_rows // node.spec.height
        while last < rows // node.spec.height and last in inlet.slots:
            last += 1

        def release() -> None:
            written = node.chunked_rows // node.spec.height
            del inlet.slots[written - 1]
            inlet.counters[RELEASED] = written

        if last > first:
            self._store.write_bands(
                node, (self._band(inlet, b) for b in range(first, last)), release
            )

    def pump(self) -> None:
        while self._full:
            inlet = self._inlets[self._full.pop()]
            self._write_full_bands(inlet, inlet.counters[ROWS])

    def sample(self) -> None:
        """Fixes what the next commit holds. The doorbell must be heard between the two."""
        self._samples = {channel: inlet.sample() for channel, inlet in self._inlets.items()}

    def commit(self) -> None:
        self.due = time.monotonic() + self._interval
        for channel, (rows, steps) in self._samples.items():
            inlet = self._inlets[channel]
            node = inlet.node
            if (rows, steps) != (node.rows, node.steps):
                self._write_full_bands(inlet, rows)
                band, extra = divmod(rows, node.spec.height)
                node.rows, node.steps = rows, steps
                node.tail = self._band(inlet, band)[:extra] if extra else np.empty(0)
        self._store.commit()
        if not os.fstat(self._file.fileno()).st_nlink and not self.path.exists():
            raise OSError(errno.ENOENT, "the file was deleted during the run")
        self._writeback.start()

    def attach(self, name: str, channel: int, dtype: np.dtype, offset: int) -> None:
        """Connects a stored node to a channel whose first slot lies at `offset`."""
        node = self._store.catalog.nodes[name]
        band, extra = divmod(node.rows, node.spec.height)
        inlet = Inlet(node, dtype, protocol.counters(self._memory, channel), {band: offset})
        if extra:
            tail = self._band(inlet, band)[:extra]
            tail[...] = node.tail
            node.tail = tail
        self._inlets[channel] = inlet

    def stage(self, node: Node) -> None:
        self._store.add(node)
        self._staged[node.spec.name] = node

    def stage_band(self, name: str, rows: np.ndarray) -> None:
        self._store.write_bands(self._staged[name], [rows])

    def publish(self) -> None:
        self._store.publish(list(self._staged.values()))
        self._staged = {}

    def discard(self) -> None:
        self._store.discard_unpublished()
        self._staged = {}

    def set_attr(self, name: str, key: str, *value: Any) -> None:
        self._store.set_attr(name, key, *value)

    def announce_closing(self) -> None:
        self._store.announce_closing()

    def close(self) -> None:
        self.commit()
        self._store.close()
        self._file.close()

    def abandon(self) -> None:
        self._store.abandon()
        self._file.close()
