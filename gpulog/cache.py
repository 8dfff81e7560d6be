"""Keeps what a compiler made, between processes."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

_SEAL_BYTES = 32


def _seal(path: Path, built: bytes) -> bytes:
    """It ends each file, since loading a cut or damaged binary can crash the process."""
    return hashlib.sha256(path.name.encode() + built).digest()


def _keep(path: Path, built: bytes) -> None:
    """Ranks that start together never see half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_bytes(built + _seal(path, built))
        draft.replace(path)


def cached(inputs: object, suffix: str, build: Callable[[], bytes]) -> bytes:
    """What `build` gives for these inputs."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "gpulog"
    path = folder / (hashlib.sha256(repr(inputs).encode()).hexdigest() + suffix)
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        built, seal = stored[:-_SEAL_BYTES], stored[-_SEAL_BYTES:]
        if seal == _seal(path, built):
            return built
    built = build()
    with contextlib.suppress(OSError):  # a read-only home only costs time
        _keep(path, built)
    return built
