"""The arrays of a file by name, where all of them are known."""

import functools

from gpulog.format.closed import Tree, tree_of
from gpulog.format.spec import Spec
from gpulog.reading.stored import StoredArray


class Directory:
    """The `unlisted` arrays are found by their names, and shown only in groups without others."""

    def __init__(
        self, arrays: dict[str, StoredArray], unlisted: dict[str, StoredArray] | None = None
    ) -> None:
        self.arrays, self._unlisted = arrays, unlisted or {}

    @functools.cached_property
    def _groups(self) -> Tree:
        return tree_of(self._unlisted) | tree_of(self.arrays)

    def find(self, name: str) -> StoredArray | None:
        return self.arrays.get(name) or self._unlisted.get(name)

    def has_members(self, name: str) -> bool:
        return name in self._groups

    def members(self, group: str) -> list[str]:
        """The full names of what lies directly in the group."""
        return list(self._groups.get(group, ()))

    def specs(self) -> dict[str, Spec]:
        return {name: array.spec for name, array in self.arrays.items()}
