"""The native module, whose sources are in kernels/host."""

from collections.abc import Callable, Sequence
from mmap import mmap
from typing import NoReturn

import numpy as np

_Bytes = bytes | memoryview | mmap | np.ndarray

HEADER_BYTES: int  # of the shared memory, before its slots
MOST_CHANNELS: int
LARGE_CHUNK: int  # from this size on, a chunk starts at a page
PAGE: int

def instruction_sets() -> list[str]:
    """Those that this processor can run. The last is the best, and is used by default."""

def use_instruction_set(name: str, /) -> None: ...
def advance(kernel: str, job: bytes, size: int, steps: int, threads: int, /) -> None: ...
def fletcher32(data: _Bytes, /) -> int: ...
def shuffle(source: _Bytes, target: _Bytes, itemsize: int, /) -> None: ...
def unshuffle(source: _Bytes, target: _Bytes, itemsize: int, /) -> None: ...
def address_of(data: _Bytes, /) -> int: ...

class BandLayout:
    def __init__(
        self, height: int, chunks: int, chunk_row_bytes: int, row_bytes: int, runs: _Bytes, /
    ) -> None: ...
    chunk_bytes: int
    chunk_pitch: int  # from the start of one chunk to the next
    nbytes: int
    def scatter(self, band: _Bytes, first_row: int, rows: _Bytes, /) -> None: ...
    def gather(self, band: _Bytes, first_row: int, rows: _Bytes, /) -> None: ...

class SharedBuffer:
    """The driver's end. A wait for room calls `raise_failure` once `has_failed` is set."""

    def __init__(
        self, memory: mmap, budget: int, doorbell: int, raise_failure: Callable[[], None], /
    ) -> None: ...
    has_failed: bool
    def set_hurry(self, hurry: bool, /) -> None: ...
    def open_channel(self, layout: BandLayout, rows: int, /) -> Channel | None:
        """None if there is no room for its slot."""

    def release(self) -> None: ...

class Channel:
    number: int
    rows: int
    steps: int
    kept_steps: int
    def put(self, rows: np.ndarray, /) -> None: ...
    def put_from(self, first_row: int, rows: np.ndarray, /) -> None:
        """Leaves out the rows that an earlier, interrupted call has put."""

    def room(self) -> tuple[int, int, int]:
        """Waits for a slot. Returns its offset, its first free row, and how many are free."""

    def publish(self, rows: int, /) -> None:
        """Hands over rows that have been stored in that room."""

class BufferReader:
    """The writer's end. All methods take a channel's number."""

    def __init__(self, memory: mmap, /) -> None: ...
    def attach(self, number: int, layout: BandLayout, /) -> None: ...
    def detach(self, number: int, /) -> None: ...
    def counts(self, number: int, /) -> tuple[int, int, int]:
        """Its rows, steps and kept steps."""

    def with_full_bands(self) -> list[int]: ...
    def next_slot(self, number: int, /) -> int: ...
    def take_band(self, number: int, rows: int, /) -> int: ...
    def release_band(self, number: int, /) -> None: ...

class BandWrite:
    def is_done(self) -> bool: ...
    def result(self) -> bytes:
        """Waits. Returns the offset, size and checksum of each chunk, as int64."""

class ChunkWriter:
    def __init__(self, file: int, cores: int, shared_memory: mmap | None) -> None: ...
    direct_bytes: int
    cached_bytes: int
    def write(self, band: _Bytes, layout: BandLayout, offsets: Sequence[int], /) -> BandWrite: ...
    def encode_and_write(
        self, band: _Bytes, layout: BandLayout, encode: Callable[[int], tuple[bytes, int]], /
    ) -> BandWrite: ...
    def write_ends(self) -> None:
        """Completes the chunks whose writes are done."""

    def close(self) -> None: ...

class Lease:
    """Goes back to its lender when nothing refers to it any more."""

    start: int

class Lender:
    def __init__(self, size: int, /) -> None: ...
    def lend(self, size: int, /) -> Lease | None: ...

class CudaScope:
    def __init__(
        self,
        context: int,
        push: int,
        pop: int,
        exchange_mode: int,
        raise_failure: Callable[[str, int], NoReturn],
        /,
    ) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *_: object) -> None: ...
