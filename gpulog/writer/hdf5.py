"""Everything that is done to the file through PyTables."""

import contextlib
import ctypes
import errno
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tables

from gpulog.format.catalog import Catalog, Node
from gpulog.format.kinds import FixedSpec
from gpulog.format.layout import CATALOG, MARKER, catalog_text
from gpulog.format.marker import CLOSED, Marker, new_token
from gpulog.format.spec import FORMAT_VERSION
from gpulog.writer.protocol import anonymous_file

_libc = ctypes.CDLL(None)
_errno_location = getattr(_libc, "__errno_location", None) or _libc["__error"]
_errno_location.restype = ctypes.POINTER(ctypes.c_int)
_WRITE_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.ESTALE)
_SMALL_CHUNK = 2048  # HDF5 packs smaller allocations into shared blocks


@contextlib.contextmanager
def _watching_errno() -> Iterator[None]:
    """PyTables ignores the result of flushing and closing. Only C's errno tells of a full disk."""
    code = _errno_location()
    code[0] = 0
    try:
        yield
    finally:  # where it does raise, not every build gives the reason
        if (found := code[0]) in _WRITE_FAILURES:
            raise OSError(found, os.strerror(found))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """PyTables warns of names that are no Python identifiers, and of wide groups and rows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tables.NaturalNameWarning)
        warnings.simplefilter("ignore", tables.PerformanceWarning)
        yield


def system_error(error: BaseException) -> tuple[int, str]:
    """The errno and the reason behind a failure, also one that HDF5 has wrapped."""
    if isinstance(error, OSError) and error.errno:
        return error.errno, error.strerror or str(error)
    if found := re.search(r"errno = ([1-9]\d*)", str(error)):
        return int(found[1]), os.strerror(int(found[1]))
    if (code := _errno_location()[0]) in _WRITE_FAILURES:  # not every build gives the reason
        return code, os.strerror(code)
    return errno.EIO, (str(error).strip() or repr(error)).splitlines()[-1]


def _filters(compression: str | None) -> tables.Filters:
    if compression is None:
        return tables.Filters(fletcher32=True)
    library = "zlib" if compression == "zlib" else f"blosc:{compression}"
    return tables.Filters(1, library, shuffle=True, fletcher32=True)


def _split(name: str) -> tuple[str, str]:
    group, _, leaf = name.rpartition("/")
    return f"/{group}", leaf


def _write_catalog(file: tables.File, catalog: Catalog) -> None:
    text = catalog_text(catalog)
    chunk = (min(text.size, 1 << 20),)
    file.create_carray(*_split(CATALOG), obj=text, chunkshape=chunk, filters=_filters(None)).close()


def empty_image(dt: float) -> bytes:
    """The bytes of a closed file with nothing in it. The marker comes first, to be found."""
    token = new_token()
    with tables.open_file(
        token.decode(), "w", driver="H5FD_CORE", driver_core_backing_store=0
    ) as file:
        marker = np.frombuffer(bytes(Marker(token, CLOSED)), np.uint8)
        file.create_array(*_split(MARKER), marker, createparents=True)
        file.root._v_attrs.gpulog_format = FORMAT_VERSION
        file.root._v_attrs.dt = dt
        _write_catalog(file, Catalog(dt))
        file.flush()
        return bytes(file.get_file_image())


class Hdf5:
    """An HDF5 file open for writing. `raw` is a second descriptor of it, which holds the lock."""

    def __init__(self, path: Path, raw: BinaryIO) -> None:
        self._raw = raw
        # Chunks bypass HDF5's cache, and PyTables would set 16 MB aside for each array.
        self._file = tables.open_file(path, "r+", chunk_cache_size=0, chunk_cache_nelmts=1)
        self._leaves: dict[str, tables.Leaf] = {}
        self._any_leaf = self._file.get_node(f"/{MARKER}")
        self._dirty = False
        self._small_end = 0
        self._blank_chunks: dict[int, int] = {}

    def __contains__(self, name: str) -> bool:
        return f"/{name}" in self._file

    def create(self, node: Node) -> None:
        spec, file = node.spec, self._file
        where = _split(spec.name)
        chunked = {"chunkshape": spec.chunk, "filters": _filters(spec.compression)}
        with _quietly():
            if spec.is_group:
                if spec.name not in self:
                    file.create_group(*where, createparents=True)
            elif not spec.chunk:
                is_scalar = isinstance(spec, FixedSpec) and spec.scalar
                values = node.tail.reshape(()) if is_scalar else node.tail
                file.create_array(*where, np.array(values), createparents=True)
            elif spec.dtype.names:
                file.create_table(*where, spec.dtype, createparents=True, **chunked)
            else:
                atom = tables.Atom.from_dtype(spec.dtype)
                file.create_earray(*where, atom, (0, *spec.shape), createparents=True, **chunked)

    def remove(self, name: str) -> None:
        self._file.remove_node(f"/{name}", recursive=True)

    def resize(self, name: str, rows: int) -> None:
        if name not in self._leaves:
            self._leaves[name] = self._file.get_node(f"/{name}")
        if self._leaves[name].nrows != rows:
            self._leaves[name].truncate(rows)

    def release(self, name: str) -> None:
        """Lets PyTables close a node that is complete."""
        self._leaves.pop(name, None)

    def write_chunk(self, name: str, corner: tuple[int, ...], chunk: np.ndarray) -> int:
        """Writes an encoded chunk within the size last given, and returns its offset."""
        leaf, descriptor, size = self._leaves[name], self._raw.fileno(), chunk.size
        before = os.fstat(descriptor).st_size
        with _watching_errno():
            leaf.write_chunk(corner, chunk.data)
        self._dirty = True
        after = os.fstat(descriptor).st_size
        offset = self._locate(chunk, after - size, grew_exactly=after - before == size)
        if offset is None:
            offset = int(leaf.chunk_info(corner).offset)
        if size < _SMALL_CHUNK:
            self._small_end = offset + size
        if not any(chunk.data[-4:]) and not chunk.any():
            self._blank_chunks[size] = offset
        return offset

    def _locate(self, chunk: np.ndarray, at_end: int, grew_exactly: bool) -> int | None:
        """Looks where HDF5 puts new chunks, because asking it takes time linear in their number."""
        descriptor, size = self._raw.fileno(), chunk.size
        ending = chunk[-64:].tobytes()
        if (
            grew_exactly
            and os.pread(descriptor, len(ending), at_end + size - len(ending)) == ending
        ):
            return at_end
        if not any(ending) and not chunk.any():
            return self._blank_chunks.get(size)  # zeros would match unused space too
        for guess in (self._small_end, at_end) if size < _SMALL_CHUNK else (at_end,):
            if guess > 0 and os.pread(descriptor, size, guess) == chunk.tobytes():
                return guess
        return None

    def set_attrs(self, name: str, attrs: dict[str, Any]) -> None:
        """None removes an attribute."""
        stored = self._file.get_node(f"/{name}")._v_attrs
        with _quietly():
            for key, value in attrs.items():
                if value is not None:
                    stored[key] = value
                elif key in stored:
                    del stored[key]

    def flush(self) -> None:
        """Tells the superblock of new chunks, or a stock writer would truncate them away."""
        if self._dirty:
            with _watching_errno():
                self._any_leaf.flush()  # flushes the whole file, which File.flush does once a node
            self._dirty = False

    def close(self, catalog: Catalog | None = None) -> None:
        if catalog is not None:
            _write_catalog(self._file, catalog)
        self._dirty = True
        self.flush()
        with _watching_errno():
            self._file.close()

    def abandon(self) -> None:
        """Lets go of the file after a failure, without another write to it."""
        if self._file.isopen:
            # A close that fails leaves HDF5 unfit for other files, so this one writes elsewhere.
            with contextlib.suppress(Exception), anonymous_file() as sink:
                os.dup2(sink.fileno(), self._file.fileno(), inheritable=False)
            with contextlib.suppress(Exception):
                self._file.close()
