"""HDF5's share of the work: it names the nodes, sets space aside for chunks, and indexes them."""

import contextlib
import io
import os
import threading
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import h5py
import numpy as np
from h5py import h5d, h5g, h5s, h5z

from gpulog import native
from gpulog.format import delta
from gpulog.format.catalog import Node
from gpulog.format.filters import provide_filter
from gpulog.format.kinds import FixedSpec
from gpulog.format.layout import MARKER
from gpulog.format.marker import Marker
from gpulog.format.spec import FORMAT_VERSION, Spec
from gpulog.interrupts import noting_ctrl_c
from gpulog.writer.deferred_file import DeferredFile
from gpulog.writer.hdf5_attributes import (
    add_attribute,
    copy_attribute,
    raw_attribute,
    remove_attribute,
)
from gpulog.writer.templates import Template, dataset_template, group_template

# The object headers of HDF5 1.8 are small, and find one of many attributes without a search.
# More than eight attributes go to a heap. Keeping them in the header would save a quarter of the
# size and closing time of many small arrays, but needs a flag that the reader pyfive does not know.
_VERSIONS = ("v108", "v108")


def _adopt(made: Any, template: Template) -> Any:
    for key, attribute in template.attributes.items():
        add_attribute(made, key, attribute)
    return made


def _new_group(parent: Any, name: bytes) -> Any:
    return _adopt(h5g.create(parent, name), group_template())


def _new_dataset(parent: Any, name: bytes | None, spec: Spec, rows: int = 0) -> Any:
    template = dataset_template(spec)
    settings, shape = template.settings.copy(), (rows, *spec.shape)
    if spec.chunk:
        settings.set_chunk(spec.chunk)
        if spec.compression == "delta":
            settings.set_filter(
                native.DELTA_FILTER_ID, h5z.FLAG_MANDATORY, delta.filter_settings(spec)
            )
            settings.set_fletcher32()
        space = h5s.create_simple(shape, (h5s.UNLIMITED, *spec.shape))
    elif isinstance(spec, FixedSpec) and spec.scalar:
        space = h5s.create(h5s.SCALAR)
    else:
        space = h5s.create_simple(shape)
    return _adopt(h5d.create(parent, name, template.type, space, dcpl=settings), template)


def _fill(dataset: Any, values: np.ndarray) -> None:
    if values.size:
        dataset.write(h5s.ALL, h5s.ALL, np.ascontiguousarray(values), mtype=dataset.get_type())


def _set_attrs(owner: Any, attrs: dict[str, Any], may_exist: bool = True) -> None:
    for key, value in attrs.items():
        if may_exist:
            remove_attribute(owner, key.encode())
        if value is not None:
            add_attribute(owner, key.encode(), raw_attribute(value))


def unindexed(file: BinaryIO, nodes: Iterable[Node]) -> Iterator[str]:
    """Reads a closed file's index back, and names each node that it does not have as written."""
    with h5py.File(file, "r") as opened:
        root = opened["/"].id
        for node in (node for node in nodes if node.spec.chunk):
            dataset, found = h5d.open(root, node.spec.name.encode()), array("q")
            dataset.chunk_iter(lambda at, found=found: found.extend((at.byte_offset, at.size)))
            written = node.chunks[0::3], node.chunks[1::3]
            stored = dataset.get_create_plist().get_chunk(), dataset.shape[0]
            if (*stored, found[0::2], found[1::2]) != (node.spec.chunk, node.rows, *written):
                yield node.spec.name


def empty_image(marker: Marker, dt: float) -> bytes:
    """The bytes of a file with nothing in it but its marker."""
    text, (group, name) = np.frombuffer(bytes(marker), np.uint8), MARKER.encode().split(b"/")
    with h5py.File(image := io.BytesIO(), "w", libver=_VERSIONS) as file:
        root = _adopt(file["/"].id, group_template(is_root=True))
        add_attribute(root, b"gpulog_format", raw_attribute(FORMAT_VERSION))
        add_attribute(root, b"dt", raw_attribute(dt))
        spec = FixedSpec(MARKER, text.dtype)
        _fill(_new_dataset(_new_group(root, group), name, spec, len(text)), text)
    return image.getvalue()


class Hdf5Index:
    """A node is made only when its first chunk comes, or at the end, when its size is known."""

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor, self._disk = file.fileno(), DeferredFile(file.fileno())
        self._lock, self._is_dirty = threading.RLock(), False
        self._groups: set[str] = {""}
        self._datasets: dict[str, Any] = {}  # those that are open
        self._made: set[str] = set()  # in this opening, and still without attributes of ours
        self._stand_in = np.empty(0, np.uint8)
        aligned = {"alignment_threshold": native.LARGE_CHUNK, "alignment_interval": native.PAGE}
        with self._changing():
            provide_filter(native.DELTA_FILTER_ID)  # or HDF5 would not make or resize its datasets
            self._file = h5py.File(self._disk, "r+", libver=_VERSIONS, rdcc_nbytes=0, **aligned)
            self._root = self._file["/"].id

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """The disk is waited for outside h5py, whose lock all files share."""
        with self._lock, noting_ctrl_c() as pressed:  # HDF5 must not meet an exception
            self._is_dirty = True
            yield
        if pressed:
            raise KeyboardInterrupt
        self._disk.write_out()

    def __contains__(self, name: str) -> bool:
        if name in self._groups or name in self._datasets:
            return True
        parent = name.rpartition("/")[0]
        return self._is_group(parent) and self._root.links.exists(name.encode())

    def _is_group(self, name: str) -> bool:
        """A link to one will not do."""
        if name not in self._groups and name in self:
            is_own = isinstance(self._file.get(name, getlink=True), h5py.HardLink)
            if is_own and self._file.get(name, getclass=True) is h5py.Group:
                self._groups.add(name)
        return name in self._groups

    def require_free(self, spec: Spec) -> None:
        """Other tools may have added groups and links, of which the catalog knows nothing."""
        parts = spec.name.split("/")
        with self._lock:
            for depth in range(1, len(parts) + 1):
                name, may_be_group = "/".join(parts[:depth]), depth < len(parts) or spec.is_group
                if name in self and not (may_be_group and self._is_group(name)):
                    raise ValueError(f"{spec.name!r} cannot be created: {name!r} is taken")

    def _require_group(self, name: str) -> None:
        if not self._is_group(name):
            self._require_group(name.rpartition("/")[0])
            _new_group(self._root, name.encode())
            self._groups.add(name)

    def _dataset(self, spec: Spec, rows: int = 0) -> Any:
        """One that was stored with other chunks is empty by now, and is made anew."""
        name = spec.name
        if name not in self._datasets:
            self._require_group(name.rpartition("/")[0])
            if name not in self:
                self._datasets[name] = _new_dataset(self._root, name.encode(), spec, rows)
                self._made.add(name)
            elif (old := self._file[name]).chunks == (spec.chunk or None):
                self._datasets[name] = old.id
            else:
                new = h5py.Dataset(_new_dataset(self._root, None, spec))
                for key in set(old.attrs) - set(new.attrs):
                    copy_attribute(old, new, key)
                del self._file[name]
                self._file[name], self._datasets[name] = new, new.id
        return self._datasets[name]

    def resize(self, spec: Spec, rows: int) -> None:
        with self._changing():
            self._dataset(spec).set_extent((rows, *spec.shape))

    def cut_back(self, spec: Spec, rows: int) -> None:
        """To whole bands, if the node has been made. With none left, its chunks may change."""
        with self._changing():
            self._datasets.pop(spec.name, None)
            if spec.name in self:
                h5d.open(self._root, spec.name.encode()).set_extent((rows, *spec.shape))

    def allocate(self, name: str, corners: list[tuple[int, ...]], sizes: list[int]) -> list[int]:
        """The offset of each new chunk. The caller writes the chunks."""
        offsets = []
        with self._changing():
            if max(sizes) > len(self._stand_in):
                self._stand_in = np.empty(max(sizes), np.uint8)  # its pages are never touched
                self._disk.stand_in = native.address_of(self._stand_in)
            dataset = self._datasets[name]
            for corner, size in zip(corners, sizes, strict=True):
                self._disk.chunk_offset = -1
                dataset.write_direct_chunk(corner, self._stand_in[:size])
                offsets.append(self._disk.chunk_offset)
        if min(offsets) < 0:
            raise RuntimeError(f"h5py {h5py.__version__} did not say where a chunk goes")
        return offsets

    def complete(self, node: Node, attrs: dict[str, Any]) -> None:
        """Makes the node if need be, gives it its own attributes, and lets go of it."""
        spec = node.spec
        with self._changing():
            if spec.is_group:
                self._require_group(spec.name)
            elif spec.chunk and not node.rows:
                self._dataset(spec)
            elif not spec.chunk and spec.name not in self:
                _fill(self._dataset(spec, node.rows), node.tail[:])
            owner = self._datasets.pop(spec.name, None) or self._open(spec.name)
            _set_attrs(owner, attrs, may_exist=spec.name not in self._made)
            self._made.discard(spec.name)

    def _open(self, name: str) -> Any:
        return h5py.h5o.open(self._root, name.encode() or b".")

    def remove(self, name: str) -> None:
        with self._changing():
            if name in self:
                del self._file[name]
                self._datasets.pop(name, None)
                self._groups = {""}

    def set_attrs(self, name: str, attrs: dict[str, Any]) -> None:
        """None removes an attribute."""
        with self._changing():
            if name in self:
                _set_attrs(self._open(name), attrs)

    def flush(self) -> bool:
        """Tells the superblock of new chunks, or a stock writer would truncate them away.

        Returns whether anything had changed.
        """
        if not self._is_dirty:
            return False
        with self._changing():
            self._file.flush()
            self._is_dirty = False
        self._disk.reach_full_size()
        return True

    def is_as_written(self) -> bool:
        return self._disk.is_as_written()

    def close(self) -> None:
        with self._changing():
            self._file.close()
        os.ftruncate(self._descriptor, self._disk.size)

    def abandon(self) -> None:
        """Lets go of the file after a failure, without another write to it."""
        self._disk.abandon()
        with contextlib.suppress(Exception), self._changing():
            self._file.close()
