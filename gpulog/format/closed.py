"""Reads a closed file's catalog, with h5py, which runs no pickles."""

import json
from array import array
from typing import Any, BinaryIO

import h5py
import numpy as np

from gpulog.format.catalog import UNKNOWN, Catalog, Node
from gpulog.format.kinds import spec_from_json
from gpulog.format.layout import CATALOG, MARKER, is_reserved_attr
from gpulog.format.spec import PRIVATE, check_version

_FILTERS = {None: [3], "zlib": [2, 1, 3], "lz4": [32001, 3], "zstd": [32001, 3]}


def plain_attrs(item: h5py.HLObject) -> dict[str, Any]:
    """An object's native attributes as numbers, text and lists, less PyTables' own."""
    found = {}
    for key in item.attrs:
        if is_reserved_attr(key):
            continue
        try:
            value = np.asarray(item.attrs[key])
        except (OSError, TypeError, ValueError):
            continue  # a type that NumPy has no name for
        if value.dtype.kind == "O" and all(isinstance(text, str) for text in value.flat):
            value = value.astype(str)
        if value.dtype.kind == "S":
            value = np.char.decode(value, "utf-8", "replace")
        if value.dtype.kind in "biufU" and value.dtype != np.longdouble:
            found[key] = value.tolist()
    return found


def dataset_names(file: h5py.File) -> list[str]:
    names: list[str] = []

    def visit(name: bytes, info: Any) -> None:
        if info.type == h5py.h5o.TYPE_DATASET:
            names.append(name.decode("utf-8", "surrogateescape"))

    h5py.h5o.visit(file.id, visit, info=True)
    return names


def _index_chunks(node: Node, dataset: h5py.Dataset) -> bool:
    """Fills in where the chunks are. False if another tool has stored them in its own way."""
    spec, settings = node.spec, dataset.id.get_create_plist()
    filters = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
    stored = (dataset.chunks, dataset.shape[1:], dataset.id.get_type().get_size(), filters)
    if stored != (spec.chunk, spec.shape, spec.dtype.itemsize, _FILTERS[spec.compression]):
        return False
    flat = array("q")
    dataset.id.chunk_iter(
        lambda at: flat.extend((at.filter_mask, at.byte_offset, at.size, *at.chunk_offset))
    )
    found = np.array(flat, np.int64).reshape(-1, 3 + len(spec.chunk))
    if found[:, 0].any() or dataset.shape[0] != node.rows:
        return False
    index = np.zeros((-(-node.rows // spec.height), *spec.grid, 3), np.int64)
    index[..., :2][tuple((found[:, 3:] // spec.chunk).T)] = found[:, 1:3]
    index[..., 2] = UNKNOWN
    node.chunks = array("q", index.tobytes())
    return True


def _load_node(entry: dict[str, Any], item: Any) -> Node | None:
    node = Node(spec_from_json(entry["spec"]), entry["rows"], entry["steps"])
    spec = node.spec
    if spec.is_group or spec.is_virtual:
        return node
    if not isinstance(item, h5py.Dataset):
        return None
    if spec.chunk:
        return node if _index_chunks(node, item) else None
    node.tail = np.asarray(item[...]).astype(spec.dtype).reshape(node.rows, *spec.shape)
    return node


def _marker_time(file: h5py.File) -> float | None:
    """PyTables stamps each dataset, and the marker is the first thing made in a file."""
    return (MARKER in file and h5py.h5o.get_info(file[MARKER].id).ctime) or None


def read_catalog(file: BinaryIO) -> Catalog | None:
    """None for an HDF5 file that gpulog did not write."""
    # Through the file object, HDF5 takes no lock and shares nothing with other open handles.
    with h5py.File(file, "r") as opened:
        if CATALOG not in opened:
            return None
        stored = json.loads(opened[CATALOG][...].tobytes())
        check_version(stored["version"], file.name)
        catalog = Catalog(stored["dt"], stored["identity"], attrs=stored["attrs"])
        catalog.started = stored["started"] if "started" in stored else _marker_time(opened)
        owners = {"": opened}
        for entry in stored["nodes"]:
            name = entry["spec"]["name"]
            if name in opened and (node := _load_node(entry, item := opened[name])):
                catalog.nodes[name], owners[name] = node, item
        for name, owner in owners.items():
            if added := plain_attrs(owner):
                catalog.attrs[name] = {**added, **catalog.attrs.get(name, {})}
        catalog.foreign = [
            name
            for name in dataset_names(opened)
            if name not in catalog.nodes and not name.startswith(f"{PRIVATE}/")
        ]
    return catalog
