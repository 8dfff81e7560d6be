"""`xarray.open_dataset` and `xarray.open_datatree`, with `engine="gpulog"`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import xarray
from xarray.backends import BackendEntrypoint

from gpulog.errors import unknown
from gpulog.format.kinds import RaggedSpec, SpikeSpec, TableSpec, TraceSpec
from gpulog.reading.free_names import free_name
from gpulog.reading.lpus import choose_lpu
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView, RaggedView
from gpulog.reading.xarray_arrays import open_shared
from gpulog.reading.xarray_datasets import DatasetBuilder

Names = str | Iterable[str] | None


def _as_set(names: Names) -> set[str]:
    return {names} if isinstance(names, str) else set(names or ())


def _nodes(reader: FileReader) -> dict[str, list[str]]:
    """Each node of the tree with the arrays in it. A table or a ragged array is a node itself."""
    nodes: dict[str, list[str]] = {"": []}
    for name in reader.names():
        spec = reader.stored(name).spec
        node = name if isinstance(spec, RaggedSpec | TableSpec) else name.rpartition("/")[0]
        nodes.setdefault(node, []).extend(spec.holders)
        while node := node.rpartition("/")[0]:
            nodes.setdefault(node, [])
    return dict(sorted(nodes.items()))  # parents first


def _add(builder: DatasetBuilder, reader: FileReader, names: list[str]) -> None:
    """Traces come first, so that their dimensions get the plain names."""
    for name in sorted(names, key=lambda n: not isinstance(reader.stored(n).spec, TraceSpec)):
        array = ArrayView(reader, name)
        if isinstance(spec := array.spec, SpikeSpec):
            builder.add_spikes(array.leaf, SpikeView(reader, name))
            if spec.exact or spec.field_types:
                builder.add_events(array.leaf, SpikeView(reader, name))
        elif isinstance(spec, TableSpec):
            for field in spec.dtype.names or ():
                builder.add_series(field, array, field)
        elif isinstance(spec, TraceSpec):
            builder.add_series(array.leaf, array)
        else:
            builder.add_fixed(array.leaf, array)


class GpulogBackend(BackendEntrypoint):
    description = "Open gpulog recordings: closed, live or crashed"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "group", "dt")
    supports_groups = True

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Names = None,
        group: str | None = None,
        dt: float | None = None,
    ) -> xarray.Dataset:
        opened, reader = open_shared(Path(filename_or_obj).resolve(), dt)
        lpu, dropped = choose_lpu(reader, group), _as_set(drop_variables)
        items = {leaf: item.name for leaf, item in (*lpu.traces.items(), *lpu.spikes.items())}
        kept = {leaf: name for leaf, name in items.items() if leaf not in dropped}
        _add(builder := DatasetBuilder(opened, kept), reader, list(kept.values()))
        return builder.dataset(reader.snapshot.attrs)

    def open_groups_as_dict(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: Names = None,
        group: str | None = None,
        dt: float | None = None,
    ) -> dict[str, xarray.Dataset]:
        opened, reader = open_shared(Path(filename_or_obj).resolve(), dt)
        nodes, dropped, root = _nodes(reader), _as_set(drop_variables), (group or "").strip("/")
        if root not in nodes:
            raise ValueError(unknown("group", group, filter(None, nodes)))
        trials = reader.listed_trials()
        taken = {part for name in reader.names() for part in name.split("/")}
        specs = (reader.stored(name).spec for name in reader.names())
        taken |= {f for s in specs if not isinstance(s, SpikeSpec) for f in s.dtype.names or ()}
        builders: dict[str, DatasetBuilder] = {}
        datasets = {}
        for node, names in nodes.items():
            if root and not f"{node}/".startswith(f"{root}/"):
                continue
            builder = DatasetBuilder(opened, taken, builders.get(node.rpartition("/")[0]))
            _add(builder, reader, [n for n in names if n.rpartition("/")[2] not in dropped])
            stored = reader.find(node) if node else None
            if stored and isinstance(stored.spec, RaggedSpec) and stored.spec.clock:
                vectors = RaggedView(reader, node)
                builder.add_time(vectors.leaf, vectors, len(vectors))
            attrs = reader.snapshot.attrs if node == root else stored.attrs if stored else {}
            builders[node], path = builder, node.removeprefix(root).lstrip("/")
            datasets[f"/{path}"] = builder.dataset(attrs)
        if trials:
            builder = DatasetBuilder(opened, {key for t in trials for key in t}, builders[root])
            builder.add_trials(reader)
            name = free_name("trials", taken.__contains__)
            datasets[f"/{name}"] = builder.dataset({})
        return datasets

    def open_datatree(self, filename_or_obj: Any, **options: Any) -> xarray.DataTree:
        datasets = self.open_groups_as_dict(filename_or_obj, **options)
        tree = xarray.DataTree.from_dict(datasets)
        tree.set_close(datasets["/"].close)
        return tree
