"""Which names HDF5 and PyTables can hold, and which are taken."""

import re

from gpulog.format.spec import PRIVATE

_RESERVED = re.compile(r"_[cfgipv]_.*|__members__", re.DOTALL)


def check_part(name: str, part: str) -> None:
    if part in ("", ".", "..") or "/" in part:
        raise ValueError(f"{name!r} is no valid name: {part!r} cannot be a part of an HDF5 path")
    if re.search("[\0\ud800-\udfff]", part):
        raise ValueError(f"{name!r} is no valid name: HDF5 holds only UTF-8 text without NUL")
    if len(part) > 8000:
        raise ValueError(f"{name[:80]!r}... is no valid name: a part has over 8,000 characters")
    if _RESERVED.fullmatch(part):
        raise ValueError(f"{name!r} is no valid name: PyTables reserves {part!r}")


def named(name: str, error: TypeError | ValueError) -> Exception:
    """As a plain error, since another library's class may want other arguments."""
    return (TypeError if isinstance(error, TypeError) else ValueError)(f"{name}: {error}")


def clean_name(name: str) -> str:
    """The path without its optional leading slash."""
    if not isinstance(name, str):
        raise TypeError(f"a name must be a string, not {type(name).__name__}")
    parts = str.__str__(name).removeprefix("/").split("/")
    for part in parts:
        check_part(name, part)
    if parts[0] == PRIVATE:
        raise ValueError(f"{name!r} is no valid name: gpulog reserves {PRIVATE!r}")
    if len(parts) > 64:
        raise ValueError(f"{name!r} is no valid name: it is nested more than 64 deep")
    return "/".join(parts)


def _parents(name: str) -> list[str]:
    return [name[:index] for index, letter in enumerate(name) if letter == "/"]


class Names:
    def __init__(self) -> None:
        self._groups: set[str] = set()
        self._leaves: set[str] = set()

    def add(self, name: str, is_group: bool = False) -> None:
        (self._groups if is_group else self._leaves).add(name)
        self._groups.update(_parents(name))

    def require_free(self, name: str) -> None:
        if name in self._leaves or name in self._groups:
            kind = "" if name in self._leaves else " by a group"
            raise ValueError(f"the name {name!r} is taken{kind}")
        for parent in _parents(name):
            if parent in self._leaves:
                raise ValueError(
                    f"{name!r} cannot be created: {parent!r} is taken, and is no group"
                )
