"""Removes what a failed write has left."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path


def remove_quietly(path: Path) -> None:
    """Removes a file or an empty folder, if it can."""
    with contextlib.suppress(OSError):
        path.rmdir() if path.is_dir() else path.unlink()


@contextlib.contextmanager
def undoing_on_failure(path: Path) -> Iterator[None]:
    """If the block fails, removes the path and the folders above it, as far as they are new."""
    new = [place for place in (path, *path.parents) if not os.path.lexists(place)]
    try:
        yield
    except BaseException:
        for place in new:
            remove_quietly(place)
        raise
