"""Files to read from, of which any number may be open within the limit on descriptors."""

import functools
import io
import os
import resource
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, cast


class OwnPosition(io.RawIOBase):
    """Reads a file without its descriptor's position, which forked children would share."""

    def __init__(self, name: str, descriptor: Callable[[], int]) -> None:
        self.name, self._descriptor, self._position = name, descriptor, 0

    def __repr__(self) -> str:
        return self.name  # which h5py takes for the file's name

    def fileno(self) -> int:
        return self._descriptor()

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        size = os.fstat(self.fileno()).st_size if whence == os.SEEK_END else 0
        self._position = offset + (self._position if whence == os.SEEK_CUR else size)
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self.fileno(), [buffer], self._position)
        self._position += count
        return count


class _Descriptor:
    """Is closed when nobody refers to it."""

    def __init__(self, path: Path, status: os.stat_result) -> None:
        self.number = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number).atexit = False
        if not os.path.samestat(os.fstat(self.number), status):
            raise OSError(f"{path} has been replaced since it was opened")


def pool_size() -> int:
    """A small share of the descriptors that the process may have."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1024 if limit == resource.RLIM_INFINITY else min(1024, max(1, limit // 8))


class FilePool:
    """Keeps open the files that were used last, and opens the others again when they are read."""

    def __init__(self) -> None:
        self._recent = functools.lru_cache(pool_size())(_Descriptor)
        self._in_use = threading.local()

    def open(self, path: Path) -> BinaryIO:
        descriptor = functools.partial(self._descriptor, path, path.stat())
        return cast(BinaryIO, OwnPosition(str(path), descriptor))

    def _descriptor(self, path: Path, status: os.stat_result) -> int:
        """It stays open until this thread asks for another, whatever other threads do."""
        self._in_use.descriptor = descriptor = self._recent(path, status)
        return descriptor.number

    def close(self) -> None:
        self._recent.cache_clear()
        self._in_use = threading.local()
