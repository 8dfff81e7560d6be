"""Keeps what a compiler made, between processes."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


def cached(inputs: object, suffix: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives for these inputs. Ranks that start together never see half a file."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gpulog"
    path = folder / (hashlib.sha256(repr(inputs).encode()).hexdigest() + suffix)
    with contextlib.suppress(OSError):
        return path.read_bytes()
    built = build()
    with contextlib.suppress(OSError):  # a read-only home only costs time
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(built)
        os.replace(draft.name, path)
    return built
