"""The driver's view of what its file holds, and the requests that add to it."""

from collections.abc import Sequence

from gpulog import native
from gpulog.format.catalog import Catalog, Node
from gpulog.format.kinds import GroupSpec
from gpulog.format.spec import VECTORS, Spec
from gpulog.logger.connection import Connection
from gpulog.logger.fixed import Item
from gpulog.logger.host_buffer import HostBuffer
from gpulog.logger.names import Names
from gpulog.logger.settings import require_same
from gpulog.writer.messages import Publish, Stage, StageRows


class Registry:
    def __init__(self, connection: Connection, buffer: HostBuffer, catalog: Catalog) -> None:
        self._connection, self._buffer, self.catalog = connection, buffer, catalog
        self._resumable = {name: n for name, n in catalog.nodes.items() if n.spec.has_steps}
        self._names = Names()
        for node in catalog.nodes.values():
            self._names.add(node.spec.name, isinstance(node.spec, GroupSpec))
        for name in catalog.foreign:
            self._names.add(name)

    def resumable(self, name: str) -> Node | None:
        """A growing node of an earlier opening that has not been continued yet."""
        return self._resumable.get(name)

    def require_free(self, name: str) -> None:
        self._names.require_free(name)

    def write(self, name: str, items: Sequence[Item]) -> None:
        self._names.require_free(name)
        self._publish(self._stage(items), {})

    def create(self, specs: Sequence[Spec], vectors: Sequence[Item] = ()) -> list[native.Channel]:
        """Makes or continues nodes, and gives each growing one a channel."""
        name = specs[0].name
        if name in self._resumable:
            nodes = [self._resumable[spec.name] for spec in specs]
            for node, spec in zip(nodes, specs, strict=True):
                require_same(node.spec, spec)
            staged = self._stage([])
        else:
            self._names.require_free(name)
            nodes = [Node(spec) for spec in specs]
            staged = self._stage([*vectors, *((node, None) for node in nodes)])
        channels = {n.spec.name: self._buffer.open_channel(name, n) for n in nodes if n.spec.grows}
        self._publish(staged, {own: channel.number for own, channel in channels.items()})
        for spec in specs:
            self._resumable.pop(spec.name, None)
        return list(channels.values())

    def _stage(self, items: Sequence[Item]) -> list[Node]:
        by_name = {node.spec.name: (node, rows) for node, rows in items}
        stored = {name for name in by_name if name.startswith(VECTORS)} & self.catalog.nodes.keys()
        items = [item for name, item in by_name.items() if name not in stored]
        self._connection.request(Stage(nodes := [node for node, _ in items]))
        for node, rows in items:
            if rows is not None:
                for first in range(0, len(rows), height := node.spec.height):
                    self._connection.request(
                        StageRows(node.spec.name, rows[first : first + height])
                    )
        return nodes

    def _publish(self, nodes: list[Node], channels: dict[str, int]) -> None:
        self._connection.request(Publish(channels))
        for node in nodes:
            self.catalog.nodes[node.spec.name] = node
            self._names.add(node.spec.name, isinstance(node.spec, GroupSpec))
