"""Carries into a recovered file what other tools had added to the crashed one."""

from pathlib import Path
from typing import BinaryIO

import h5py

from gpulog.format.catalog import Catalog
from gpulog.format.closed import plain_attrs
from gpulog.format.layout import is_reserved_attr
from gpulog.format.shielded import shielded_hdf5
from gpulog.format.spec import PRIVATE
from gpulog.writer.hdf5_attributes import copy_attribute

_SCALE_ATTRS = {"DIMENSION_LIST", "REFERENCE_LIST"}


def has_additions(closed: BinaryIO, catalog: Catalog) -> bool:
    """Whether it has links, or attributes of groups, that a journal would not keep."""
    parents = {name[:at] for name in catalog.nodes for at, sign in enumerate(name) if sign == "/"}
    links: list[bytes] = []
    with h5py.File(closed, "r") as file:
        file.id.links.visit(links.append)
        names = {link.decode("utf-8", "surrogateescape") for link in links}
        strangers = names - parents - catalog.nodes.keys()
        groups = names & parents - catalog.nodes.keys()
        return any(name.split("/")[0] != PRIVATE for name in strangers) or any(
            not is_reserved_attr(key) for name in groups for key in file[name].attrs
        )


def linked_nodes(closed: BinaryIO, catalog: Catalog) -> list[str]:
    """Those with a second name or a dimension scale, which a new dataset would lose."""
    with h5py.File(closed, "r") as file:
        nodes = catalog.nodes.items()
        stored = {name: file[name] for name, n in nodes if n.rows < (n.spec.full_height or 0)}
        return [
            name
            for name, dataset in stored.items()
            if h5py.h5o.get_info(dataset.id).rc > 1 or _SCALE_ATTRS & set(dataset.attrs)
        ]


class _Copier:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._copies: dict[h5py.HLObject, h5py.HLObject] = {}  # by original, for second hard links

    def copy(self, old: h5py.File, new: h5py.File) -> None:
        for name in self._catalog.nodes:
            if name in old and name in new:
                self._copies[old[name]] = new[name]
        self._copy_group(old["/"], new["/"], "")

    def _copy_attrs(self, old: h5py.HLObject, new: h5py.HLObject, name: str) -> None:
        """Unless the journal has a newer value. An unchanged one keeps its own type."""
        known, is_ours = self._catalog.attrs.get(name, {}), name in self._catalog.nodes or not name
        stored = plain_attrs(old) if known else {}
        for key in old.attrs:
            is_outdated = key in known and known[key] != stored.get(key)
            is_removed = (name, key) in self._catalog.removed_attrs
            if not (is_outdated or is_removed or (is_ours and is_reserved_attr(key))):
                copy_attribute(old, new, key)

    def _copy_group(self, old: h5py.Group, new: h5py.Group, path: str) -> None:
        self._copies[old] = new
        self._copy_attrs(old, new, path)
        for key in old:
            name, is_new = f"{path}/{key}".lstrip("/"), new.get(key, getlink=True) is None
            if name == PRIVATE:
                continue
            if not isinstance(link := old.get(key, getlink=True), h5py.HardLink):
                if is_new:
                    new[key] = link
            elif (item := old[key]) in self._copies and is_new:
                new[key] = self._copies[item]
            elif isinstance(item, h5py.Group):
                self._copy_group(item, new.require_group(key), name)
            elif not is_new:
                self._copy_attrs(item, new[key], name)
            elif name in self._catalog.foreign or "CLASS" not in item.attrs:
                old.copy(item, new, key)  # any other is a node of ours that was never committed
                self._copies[item] = new[key]


def copy_additions(crashed: BinaryIO, draft: Path, catalog: Catalog) -> bool:
    """False if the crashed file's HDF5 no longer reads, and had any."""
    is_whole = True
    with shielded_hdf5(draft, "r+") as (new, _):
        try:
            with h5py.File(crashed, "r") as old:
                _Copier(catalog).copy(old, new)
        except (OSError, KeyError, TypeError, ValueError, RuntimeError):
            is_whole = not (catalog.foreign or catalog.has_additions)
    return is_whole
