"""Operations on whole files."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpulog.merging.merge import merge_files
from gpulog.storage.recovery import recover_file

PathLike = str | os.PathLike[str]


def recover(path: PathLike, output: PathLike | None = None) -> Path:
    """Makes plain HDF5 of a crashed recording, in its place or at `output`; returns the path."""
    return recover_file(Path(path).resolve(), None if output is None else Path(output).resolve())


def merge(paths: Iterable[PathLike], output: PathLike, *, virtual: bool = False) -> Path:
    """Joins the files of several LPUs, of ranks that share an LPU, or of consecutive runs.

    With `virtual`, traces are not copied: the output refers to the files by relative paths.
    """
    if isinstance(paths, str | os.PathLike):
        raise TypeError("merge takes a list of paths, not one path")
    return merge_files([Path(path).resolve() for path in paths], Path(output).resolve(), virtual)
