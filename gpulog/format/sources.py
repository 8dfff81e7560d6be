"""Reading any selection of a chunked array, one chunk at a time."""

import bisect
import functools
import itertools
import math
import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np

from gpulog.errors import DamageError
from gpulog.format import codecs
from gpulog.format.catalog import UNKNOWN, Node

# The places wanted along one axis: ascending and without repeats.
Places = range | np.ndarray


class Cache:
    """Keeps the blocks used last, up to a number of bytes."""

    def __init__(self, capacity: int = 64 << 20) -> None:
        self._capacity = capacity
        self._used = 0
        self._blocks: OrderedDict[Hashable, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], np.ndarray], keep: bool = True) -> np.ndarray:
        with self._lock:
            if key in self._blocks:
                self._blocks.move_to_end(key)
                return self._blocks[key]
        block = load()
        if not keep:
            return block
        with self._lock:
            if self._blocks.setdefault(key, block) is block:
                self._used += self._cost(block)
            while self._used > self._capacity:
                self._used -= self._cost(self._blocks.popitem(last=False)[1])
        return block

    @staticmethod
    def _cost(block: np.ndarray) -> int:
        return block.nbytes + 512


def as_bytes(values: np.ndarray) -> np.ndarray:
    """NumPy copies records field by field, and this view of them several times faster."""
    is_plain = values.dtype.names and not values.dtype.hasobject
    return values.view(f"V{values.itemsize}") if is_plain else values


def _by_block(places: Places, size: int) -> Iterator[tuple[int, slice, Any]]:
    """For each block that is touched: its number, its part of the result, and its places."""
    done = 0
    while done < len(places):
        number = int(places[done]) // size
        first = number * size
        within: slice | np.ndarray
        if isinstance(places, range):
            within = slice(places[done] - first, min(places.stop - first, size), places.step)
            end = done + len(range(within.start, within.stop, within.step))
        else:
            end = int(np.searchsorted(places, first + size))
            within = places[done:end] - first
        yield number, slice(done, end), within
        done = end


class ArraySource(ABC):
    """Hands out the values of one array, wherever they are stored."""

    shape: tuple[int, ...]
    dtype: np.dtype
    chunk: tuple[int, ...]

    @abstractmethod
    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        """A new array of every combination of the places along each axis.

        Without `keep`, the blocks that it loads are not added to the cache.
        """

    def rows(self, first: int, end: int) -> np.ndarray:
        return self.take([range(first, min(end, self.shape[0])), *map(range, self.shape[1:])])

    def bands(self) -> Iterator[np.ndarray]:
        for first in range(0, self.shape[0], self.chunk[0]):
            yield self.rows(first, first + self.chunk[0])


def count_up_to(source: ArraySource, limit: int, field: str | None = None) -> int:
    """How many leading entries of an ascending vector are at most `limit`."""

    def entry(row: int) -> int:
        value = source.rows(row, row + 1)[0]
        return int(value[field] if field else value)

    rows = source.shape[0]
    if rows == 0 or entry(rows - 1) <= limit:
        return rows
    return bisect.bisect_right(range(rows), limit, key=entry)


class BlockSource(ArraySource):
    """Loads whole blocks of the shape `chunk`, through a cache."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._key = object()

    @abstractmethod
    def load(self, numbers: tuple[int, ...]) -> np.ndarray:
        """The block at these coordinates in the grid of blocks."""

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        result = np.empty([len(axis) for axis in places], self.dtype)
        for parts in itertools.product(*map(_by_block, places, self.chunk)):
            numbers, target, within = zip(*parts, strict=True)
            block = self._cache.get(
                (self._key, numbers), functools.partial(self.load, numbers), keep
            )
            for axis, wanted in enumerate(within):
                block = block[(slice(None),) * axis + (wanted,)]
            as_bytes(result)[target] = as_bytes(block.astype(self.dtype, copy=False))
        return result


class NodeSource(BlockSource):
    """Reads a node's chunks straight from their offsets, so HDF5's own index may be broken."""

    def __init__(self, file: BinaryIO, node: Node, cache: Cache | None = None) -> None:
        super().__init__(cache or Cache(4 << 20))
        self._file, self._node = file, node
        self.shape = (node.rows, *node.spec.shape)
        self.dtype = node.spec.dtype
        self.chunk = node.spec.chunk or tuple(max(1, size) for size in self.shape)

    def load(self, numbers: tuple[int, ...]) -> np.ndarray:
        node, spec = self._node, self._node.spec
        if not spec.chunk:
            return node.tail[:]
        tile = sum(n * math.prod(spec.grid[axis + 1 :]) for axis, n in enumerate(numbers[1:]))
        first = numbers[0] * spec.height
        if first >= node.chunked_rows:
            return node.tail[(slice(None), *spec.tiles[tile])]
        entry = 3 * (numbers[0] * len(spec.tiles) + tile)
        offset, size, checksum = node.chunks[entry : entry + 3]
        try:
            chunk = np.frombuffer(os.pread(self._file.fileno(), size, offset), np.uint8)
            if not size or chunk.size < size:
                raise ValueError("it is missing from the file, or from its index")
            if checksum not in (UNKNOWN, codecs.stored_checksum(chunk)):
                raise ValueError("it is not the chunk that was written")
            return codecs.decode(spec, chunk)
        except ValueError as error:
            last = min(first + spec.height, node.rows) - 1
            raise DamageError(
                f"{self._file.name}: {spec.name}, rows {first} to {last}: "
                f"a chunk is damaged ({error})"
            ) from None
