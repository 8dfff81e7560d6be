"""Which files a pattern or a list stands for, and in which order."""

import collections
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# A hyphen is a sign only where it cannot be a separator, as in "bias_-5" but not in "run-5".
_NUMBER = re.compile(r"((?:(?<![^_=/])-)?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?)")
_RANK = re.compile(r"\.rank[0-9]+(?=(\.[^./]*)?$)")


def _by_value(name: str) -> tuple[list[Any], str]:
    pieces = _NUMBER.split(name)
    return [float(piece) if place % 2 else piece for place, piece in enumerate(pieces)], name


def _matches(pattern: str) -> list[str]:
    if os.path.isdir(pattern):
        example = os.path.join(pattern, "*.h5")
        raise ValueError(f"{pattern} is a folder: give a pattern, such as {example!r}")
    if os.path.exists(pattern):
        return [pattern]
    found = glob.glob(os.path.expanduser(pattern), recursive=True)
    files = {name for name in found if not (os.path.isdir(name) or name.endswith(".journal"))}
    if not files:
        raise FileNotFoundError(f"no file matches {pattern!r}")
    # The ranks' files of a joined run would count that run again.
    parts = {name for name in files if _RANK.search(name) and _RANK.sub("", name) in files}
    return sorted(files - parts, key=_by_value)


def paths_of(given: Any) -> list[Path]:
    """A list keeps its order. A pattern's files go by the values of the numbers in their names."""
    if isinstance(given, str | os.PathLike):
        given = _matches(os.fspath(given))
    names = list(given) if isinstance(given, Iterable) else [given]
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise TypeError(f"open_many takes a pattern or a list of paths, not {name!r:.80}")
    if not names:
        raise ValueError("there is no file to open")
    if isinstance(given, set | frozenset):
        names = sorted(map(os.fspath, names), key=_by_value)
    paths = [Path(name).absolute() for name in names]  # a link keeps its own name
    path, count = collections.Counter(map(Path.resolve, paths)).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{path} is listed twice")
    return paths
