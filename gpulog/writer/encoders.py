"""Encodes a run of chunks, on threads where that pays."""

import functools
import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from gpulog.format import codecs
from gpulog.format.spec import Spec
from gpulog.threads import usable_cores

_THREADS = min(8, usable_cores())


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process id, because threads do not survive a fork."""
    return ThreadPoolExecutor(_THREADS, "gpulog-encode")


def _worth_threads(spec: Spec) -> bool:
    """A plain chunk is only copied and summed: that pays on spare cores, beside the driver's."""
    size = math.prod(spec.chunk) * spec.dtype.itemsize
    return size >= 128 << 10 if spec.compression else size >= 512 << 10 and _THREADS > 2


def encoded(spec: Spec, tiles: Iterable[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
    """Each tile's height and chunk, in order."""

    def encode(tile: np.ndarray) -> tuple[int, np.ndarray]:
        return len(tile), codecs.encode(spec, tile)

    if not _worth_threads(spec):
        yield from map(encode, tiles)
        return
    pending: deque[Future] = deque()
    for tile in tiles:
        pending.append(_pool(os.getpid()).submit(encode, tile))
        if len(pending) > _THREADS + 1:
            yield pending.popleft().result()
    while pending:
        yield pending.popleft().result()
