"""The driver's view of what its file holds, and the requests that add to it."""

import math
from collections.abc import Sequence

import numpy as np

from gpulog.format.catalog import Catalog, Node
from gpulog.format.kinds import GroupSpec
from gpulog.format.spec import Spec
from gpulog.logger.fixed import Item
from gpulog.logger.names import Names
from gpulog.logger.ring import Channel, Ring
from gpulog.logger.settings import require_same


class Registry:
    def __init__(self, ring: Ring, catalog: Catalog) -> None:
        self._ring, self.catalog = ring, catalog
        self._resumable = {
            name: node for name, node in catalog.nodes.items() if node.spec.has_steps
        }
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
        self._publish(items)

    def create(
        self, specs: Sequence[Spec], dtypes: Sequence[np.dtype], vectors: Sequence[Item] = ()
    ) -> list[Channel]:
        """Makes or continues nodes, and gives each growing one a channel of the next dtype."""
        name = specs[0].name
        continued = name in self._resumable
        if continued:
            for spec in specs:
                require_same(self._resumable[spec.name].spec, spec)
        else:
            self._names.require_free(name)
        growing = list(zip([spec for spec in specs if spec.grows], dtypes, strict=True))
        row_bytes = [dtype.itemsize * math.prod(spec.shape) for spec, dtype in growing]
        offsets = []
        for (spec, _), size in zip(growing, row_bytes, strict=True):
            self._ring.require(name, size, spec.height)
            offsets.append(self._ring.first_slot(name, size * spec.height))
        if not continued:
            self._publish([*vectors, *((Node(spec), None) for spec in specs)])
        for spec in specs:
            self._resumable.pop(spec.name, None)
        return [
            Channel(self._ring, self.catalog.nodes[spec.name], dtype, offset)
            for (spec, dtype), offset in zip(growing, offsets, strict=True)
        ]

    def _publish(self, items: Sequence[Item]) -> None:
        # Only shared vectors of ids can be here twice, or stored already.
        by_name = {node.spec.name: (node, rows) for node, rows in items}
        items = [item for name, item in by_name.items() if name not in self.catalog.nodes]
        try:
            for node, rows in items:
                self._ring.post("stage", node)
                if rows is None:
                    continue
                for first in range(0, len(rows), node.spec.height):
                    band = rows[first : first + node.spec.height]
                    self._ring.request("stage_band", node.spec.name, band)
        except BaseException:
            self._ring.post("discard")
            raise
        published = self._ring.post("publish")
        for node, _ in items:
            self.catalog.nodes[node.spec.name] = node
            self._names.add(node.spec.name, isinstance(node.spec, GroupSpec))
        self._ring.wait_for(published)
