"""Reads a closed file's catalog, with h5py, which runs no pickles."""

import itertools
import json
import re
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import h5py
import numpy as np

from gpulog.format.catalog import UNKNOWN, Catalog, Node
from gpulog.format.kinds import spec_from_json
from gpulog.format.layout import CATALOG, MARKER, is_reserved_attr
from gpulog.format.spec import PRIVATE, check_version

# HDF5 would take these names for others, or refuse them.
_NO_LINK = re.compile(r"(^|/)\.?\Z|[\0\ud800-\udc7f\udd00-\udfff]")
_FILTERS = {None: [3], "zlib": [2, 1, 3], "lz4": [32001, 3], "zstd": [32001, 3]}

# For each group, the full names of what lies directly in it. The root is "".
Tree = dict[str, dict[str, None]]


def path_to(name: str) -> Iterator[str]:
    """The groups above a name from the top down, and then the name."""
    return itertools.accumulate(name.split("/"), "{}/{}".format)


def tree_of(names: Iterable[str], groups: Iterable[str] = ()) -> Tree:
    """The groups above these names, and also `groups`, which may be empty."""
    tree: Tree = {group: {} for group in ("", *groups)}
    for name in names:
        while name and name not in (members := tree.setdefault(name.rpartition("/")[0], {})):
            members[name] = None
            name = name.rpartition("/")[0]
    return tree


def groups_of(catalog: Catalog) -> Tree:
    nodes = catalog.nodes
    return tree_of(nodes, (name for name in nodes if nodes[name].spec.is_group))


def plain_attrs(item: h5py.HLObject, keys: Iterable[str] | None = None) -> dict[str, Any]:
    """An object's native attributes as numbers, text and lists, less PyTables' own."""
    found = {}
    for key in item.attrs if keys is None else keys:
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


def _text(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def _bytes(name: str) -> bytes:
    return name.encode("utf-8", "surrogateescape")


def dataset_names(group: h5py.Group) -> list[str]:
    """Of all the datasets in a file or a group, at any depth."""
    names: list[str] = []

    def visit(name: bytes, info: Any) -> None:
        if info.type == h5py.h5o.TYPE_DATASET:
            names.append(_text(name))

    h5py.h5o.visit(group.id, visit, info=True)
    return names


def _open_object(file: h5py.File, name: str) -> Any:
    """HDF5's bare id, which costs a fraction of h5py's object. None if there is no such name."""
    try:
        return h5py.h5o.open(file.id, _bytes(name or "/"))
    except KeyError:
        if _is_hard_link(file, name):
            raise  # it is there, but damaged
        return None


def _is_hard_link(file: h5py.File, name: str) -> bool:
    if _NO_LINK.search(name):
        return False
    links, path = file.id.links, list(map(_bytes, path_to(name)))
    return all(map(links.exists, path)) and links.get_info(path[-1]).type == h5py.h5l.TYPE_HARD


def member_names(file: h5py.File, group: str) -> list[str]:
    """The full names of what lies directly in a group. None of its members is opened."""
    links: list[bytes] = []
    if isinstance(found := _open_object(file, group), h5py.h5g.GroupID):
        found.links.iterate(links.append)
    return [f"{group}/{_text(link)}".removeprefix("/") for link in links]


def datasets_at(file: h5py.File, name: str) -> list[str]:
    """The name itself if it is a dataset's, or the datasets in the group of that name."""
    if f"{name}/".startswith(f"{PRIVATE}/") or not _is_hard_link(file, name):
        return []
    found = _open_object(file, name)
    if isinstance(found, h5py.h5g.GroupID):
        return [f"{name}/{inner}" for inner in dataset_names(h5py.Group(found))]
    return [name] if isinstance(found, h5py.h5d.DatasetID) else []


def _index_chunks(node: Node, dataset: h5py.h5d.DatasetID) -> bool:
    """Fills in where the chunks are. False if another tool has stored them in its own way."""
    spec, settings = node.spec, dataset.get_create_plist()
    if settings.get_layout() != h5py.h5d.CHUNKED:
        return False
    filters = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
    stored = (settings.get_chunk(), dataset.shape, dataset.get_type().get_size(), filters)
    shape = (node.rows, *spec.shape)
    if stored != (spec.chunk, shape, spec.dtype.itemsize, _FILTERS[spec.compression]):
        return False
    flat = array("q")
    dataset.chunk_iter(
        lambda at: flat.extend((at.filter_mask, at.byte_offset, at.size, *at.chunk_offset))
    )
    found = np.array(flat, np.int64).reshape(-1, 3 + len(spec.chunk))
    if found[:, 0].any():
        return False
    index = np.zeros((-(-node.rows // spec.height), *spec.grid, 3), np.int64)
    index[..., :2][tuple((found[:, 3:] // spec.chunk).T)] = found[:, 1:3]
    index[..., 2] = UNKNOWN
    node.chunks = array("q", index.tobytes())
    return True


def _read_added_attrs(catalog: Catalog, name: str, item: Any) -> None:
    """Takes in the attributes that other tools added. For the others the catalog is believed."""
    names: list[bytes] = []
    h5py.h5a.iterate(item, names.append)
    keys = [key for key in map(_text, names) if not is_reserved_attr(key)]
    known = catalog.attrs.get(name, {})
    if added := [key for key in keys if key not in known]:
        known = known | plain_attrs(h5py.HLObject(item), added)
    if keys:
        catalog.attrs[name] = {key: known[key] for key in keys if key in known} | known


def complete_node(file: h5py.File, catalog: Catalog, name: str) -> bool:
    """Reads a node's chunk index and attributes. False if another tool removed or rewrote it."""
    node, item = catalog.nodes[name], _open_object(file, name)
    spec = node.spec
    if item is None:
        return False
    if not (spec.is_group or spec.is_virtual):
        if not isinstance(item, h5py.h5d.DatasetID):
            return False
        if not spec.chunk:
            values = np.asarray(h5py.Dataset(item)[...])
            node.tail = values.astype(spec.dtype).reshape(node.rows, *spec.shape)
        elif not _index_chunks(node, item):
            return False
    _read_added_attrs(catalog, name, item)
    return True


def _marker_time(file: h5py.File) -> float | None:
    """PyTables stamps each dataset, and the marker is the first thing made in a file."""
    return (MARKER in file and h5py.h5o.get_info(file[MARKER].id).ctime) or None


def _read_outline(opened: h5py.File, path: str) -> Catalog:
    stored = json.loads(opened[CATALOG][...].tobytes())
    check_version(stored["version"], path)
    catalog = Catalog(
        stored["dt"], stored["identity"], version=stored["version"], attrs=stored["attrs"]
    )
    catalog.started = stored["started"] if "started" in stored else _marker_time(opened)
    catalog.is_orphaned = stored.get("orphaned", False)
    for entry in stored["nodes"]:
        spec = spec_from_json(entry["spec"])
        catalog.nodes[spec.name] = Node(spec, entry["rows"], entry["steps"])
    _read_added_attrs(catalog, "", opened["/"].id)
    return catalog


def _added_datasets(file: h5py.File, catalog: Catalog, groups: Tree, group: str = "") -> list[str]:
    found = []
    for name in member_names(file, group):
        if name in groups:
            found += _added_datasets(file, catalog, groups, name)
        elif name not in catalog.nodes:
            found += datasets_at(file, name)
    return found


def read_catalog(file: BinaryIO, outline: bool = False) -> Catalog | None:
    """None for an HDF5 file that gpulog did not write.

    An `outline` lists no foreign dataset, and each of its nodes still needs `complete_node`.
    """
    # Through the file object, HDF5 takes no lock and shares nothing with other open handles.
    with h5py.File(file, "r") as opened:
        if CATALOG not in opened:
            return None
        catalog = _read_outline(opened, file.name)
        if not outline:
            nodes = catalog.nodes.items()
            catalog.nodes = {n: node for n, node in nodes if complete_node(opened, catalog, n)}
            catalog.foreign = _added_datasets(opened, catalog, groups_of(catalog))
    return catalog
