"""The arrays of a closed file by name. HDF5 is asked about a name only when it is wanted."""

from collections.abc import Callable, Iterator

import h5py

from gpulog.format.catalog import Catalog
from gpulog.format.closed import complete_node, datasets_at, groups_of, member_names, path_to
from gpulog.format.spec import Spec
from gpulog.reading.datasets import escaped
from gpulog.reading.directory import Directory
from gpulog.reading.handle import Hdf5Handle
from gpulog.reading.stored import StoredArray


class LazyDirectory:
    """Answers as a Directory does, or raises ReopenedError if a writer has come in between."""

    def __init__(
        self,
        outline: Catalog,
        hdf5: Hdf5Handle,
        own_array: Callable[[Catalog, str], StoredArray],
        added_arrays: Callable[[h5py.File, list[str]], dict[str, StoredArray]],
    ) -> None:
        """The functions make the arrays for a node of the catalog, and for others' datasets."""
        self.outline, self._hdf5, self._groups = outline, hdf5, groups_of(outline)
        self._own_array, self._added_arrays = own_array, added_arrays
        self._own: dict[str, StoredArray | None] = {}
        self._added: dict[str, Directory] = {}
        self._members: dict[str, list[str]] = {}

    def _find_own(self, name: str) -> StoredArray | None:
        if name not in self._own and name in self.outline.nodes:
            is_there = self._hdf5.ask(lambda file: complete_node(file, self.outline, name))
            self._own[name] = self._own_array(self.outline, name) if is_there else None
        return self._own.get(name)

    def _added_around(self, name: str) -> Directory:
        """What other tools have put where the path of `name` leaves the catalog's groups."""
        branch = next((part for part in path_to(name) if part not in self._groups), None)
        if branch is None or self._find_own(branch):
            return Directory({})
        if branch not in self._added:
            self._added[branch] = Directory(self._hdf5.ask(lambda file: self._read(file, branch)))
        return self._added[branch]

    def _read(self, file: h5py.File, branch: str) -> dict[str, StoredArray]:
        links = [branch]
        if "\\x" in branch:  # it may stand for bytes that are not UTF-8
            beside = member_names(file, branch.rpartition("/")[0])
            links = [link for link in beside if escaped(link) == branch]
        return self._added_arrays(file, [n for link in links for n in datasets_at(file, link)])

    def find(self, name: str) -> StoredArray | None:
        return self._find_own(name) or self._added_around(name).find(name)

    def has_members(self, name: str) -> bool:
        if name not in self._groups:
            return self._added_around(name).has_members(name)
        own = (self.find(member) or self.has_members(member) for member in self._groups[name])
        return any(own) or bool(self.members(name))

    def members(self, group: str) -> list[str]:
        if group not in self._groups:
            return self._added_around(group).members(group)
        if group not in self._members:
            links = dict.fromkeys(self._hdf5.ask(lambda file: member_names(file, group)))
            own = self._groups[group]
            names = [name for name in own if name in links or self._is_lost(name)]
            for name in links:
                names += [] if name in own else self._added_around(escaped(name)).members(group)
            self._members[group] = [n for n in names if n in self.outline.nodes or self._holds(n)]
        return self._members[group]

    def _is_lost(self, name: str) -> bool:
        """Whether a name that HDF5 lacks is still listed, for it is damaged and not removed."""
        return bool(self.members(name) if name in self._groups else self._find_own(name))

    def _holds(self, name: str) -> bool:
        """False for a group of the catalog that another tool has emptied."""
        return name not in self._groups or bool(self.members(name))

    def _walk(self, group: str) -> Iterator[str]:
        for name in self.members(group):
            yield name
            if name in self._groups or name not in self.outline.nodes:
                yield from self._walk(name)

    def specs(self) -> dict[str, Spec]:
        nodes, present = self.outline.nodes, dict.fromkeys(self._walk(""))
        added = {name: self.find(name) for name in present if name not in nodes}
        own = {name: node.spec for name, node in nodes.items() if name in present}
        return own | {name: array.spec for name, array in added.items() if array}
