"""The driver's view of what its file holds, and the requests that add to it."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpulog import native
from gpulog.format.catalog import Catalog, Node
from gpulog.format.kinds import GroupSpec
from gpulog.format.spec import VECTORS, Spec
from gpulog.logger.connection import Connection
from gpulog.logger.fixed import Item
from gpulog.logger.host_buffer import HostBuffer
from gpulog.logger.names import Names
from gpulog.logger.settings import require_same
from gpulog.writer.messages import Publish, ReadRows, Stage, StageRows


def _form_of(node: Node) -> tuple[Spec, int, int]:
    """All that `write` makes of its argument, apart from the values and how they are stored."""
    return replace(node.spec, chunk=(), compression=None), node.rows, node.steps


class Registry:
    def __init__(
        self, connection: Connection, buffer: HostBuffer, catalog: Catalog, is_resumed: bool
    ) -> None:
        self._connection, self._buffer, self.catalog = connection, buffer, catalog
        self._resumable = {name: n for name, n in catalog.nodes.items() if n.spec.has_steps}
        self._rewritable = set(catalog.nodes if is_resumed else ())
        self._names, self._numbers = Names(), itertools.count(1)
        for node in catalog.nodes.values():
            self._names.add(node.spec.name, isinstance(node.spec, GroupSpec))
        for name in catalog.foreign:
            self._names.add(name)

    def resumable(self, name: str) -> Node | None:
        """A growing node of an earlier opening that has not been continued yet."""
        return self._resumable.get(name)

    def require_free(self, name: str) -> None:
        self._names.require_free(name)

    def write(self, name: str, items: Sequence[Item], syncs: bool) -> None:
        """A script that is resumed runs from its top, and so writes some things again."""
        if name in self._rewritable and not self.catalog.nodes[name].spec.has_steps:
            return self._require_equal(name, items)
        self._names.require_free(name)
        self._store(name, items, [], syncs)

    def _require_equal(self, name: str, items: Sequence[Item]) -> None:
        if not all(self._is_stored(*item) for item in items):
            raise ValueError(f"the name {name!r} is taken: the resumed file has other values there")

    def _is_stored(self, node: Node, rows: np.ndarray | None) -> bool:
        stored = self.catalog.nodes.get(name := node.spec.name)
        if stored is None or _form_of(stored) != _form_of(node):
            return False
        values = node.tail[:] if rows is None else rows
        height = node.spec.height if node.spec.chunk else 1
        for first in range(0, len(values) if values.size else 0, height):
            held = self._connection.request(ReadRows(name, first, first + height)).rows
            if held is None or held.tobytes() != values[first : first + height].tobytes():
                return False
        return True

    def create(self, specs: Sequence[Spec], vectors: Sequence[Item] = ()) -> list[native.Channel]:
        """Makes or continues nodes, and gives each growing one a channel."""
        name = specs[0].name
        if name in self._resumable:
            nodes = [self._resumable[spec.name] for spec in specs]
            for node, spec in zip(nodes, specs, strict=True):
                require_same(node.spec, spec)
            items: list[Item] = []
        else:
            self._names.require_free(name)
            nodes = [Node(spec) for spec in specs]
            items = [*vectors, *((node, None) for node in nodes)]
        growing = [node for node in nodes if node.spec.grows]
        channels = self._store(name, items, growing, syncs=False)
        for spec in specs:
            self._resumable.pop(spec.name, None)
        return channels

    def _store(
        self, name: str, items: Sequence[Item], growing: list[Node], syncs: bool
    ) -> list[native.Channel]:
        """Starts again if a signal handler has stored something in between."""
        channels: list[native.Channel] = []
        while True:
            nodes = self._stage(number := next(self._numbers), items)
            channels = channels or [self._buffer.open_channel(name, node) for node in growing]
            numbers = {n.spec.name: own.number for n, own in zip(growing, channels, strict=True)}
            with contextlib.suppress(InterruptedError):
                self._connection.request(Publish(number, numbers, syncs))
                break
        for node in nodes:
            self.catalog.nodes[node.spec.name] = node
            self._names.add(node.spec.name, isinstance(node.spec, GroupSpec))
        return channels

    def _stage(self, number: int, items: Sequence[Item]) -> list[Node]:
        by_name = {node.spec.name: (node, rows) for node, rows in items}
        stored = {name for name in by_name if name.startswith(VECTORS)} & self.catalog.nodes.keys()
        items = [item for name, item in by_name.items() if name not in stored]
        self._connection.request(Stage(number, nodes := [node for node, _ in items]))
        for node, rows in items:
            if rows is not None:
                for first in range(0, len(rows), height := node.spec.height):
                    self._connection.request(
                        StageRows(number, node.spec.name, rows[first : first + height])
                    )
        return nodes
