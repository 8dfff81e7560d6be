"""What is fixed about a stored node when it is created."""

import functools
import itertools
import math
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from gpulog.storage.clock import Clock

FORMAT_VERSION = 1
PRIVATE = "_gpulog"
STIMULI = f"{PRIVATE}/stimulus"  # by LPU: what `gpulog run` fed to all its neurons alike
CODECS = ("zlib", "lz4", "zstd")

# "dict" and "ragged" are groups. The latter holds one node each of "values" and "offsets".
Kind = Literal["array", "spikes", "table", "values", "offsets", "fixed", "dict", "ragged"]


def check_version(version: int, path: object) -> None:
    if version > FORMAT_VERSION:
        raise OSError(
            f"{path} has format version {version}, and this gpulog reads up to "
            f"{FORMAT_VERSION}: upgrade gpulog"
        )


def dtype_to_json(dtype: np.dtype) -> Any:
    return np.lib.format.dtype_to_descr(dtype)


def dtype_from_json(description: Any) -> np.dtype:
    if isinstance(description, str):
        return np.dtype(description)
    return np.dtype([(name, dtype_from_json(kind), *shape) for name, kind, *shape in description])


@dataclass(frozen=True)
class Spec:
    """A node is rows of one shape and dtype. A band is one chunk's height of whole rows."""

    name: str
    kind: Kind
    dtype: np.dtype = field(default_factory=lambda: np.dtype("u1"))
    shape: tuple[int, ...] = ()
    chunk: tuple[int, ...] = ()  # empty for groups and for scalar, empty or virtual arrays
    compression: str | None = None
    tolerance: float | None = None
    clock: Clock | None = None
    units: str = ""
    ids: str | None = None  # the name of the node that labels the columns
    details: dict[str, Any] = field(default_factory=dict)  # listed in docs/format.md

    @property
    def is_group(self) -> bool:
        return self.kind in ("dict", "ragged")

    @property
    def grows(self) -> bool:
        return self.kind != "fixed" and bool(self.chunk)

    @property
    def height(self) -> int:
        return self.chunk[0]

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    @functools.cached_property
    def grid(self) -> tuple[int, ...]:
        """How many chunks lie along each axis of a row."""
        return tuple(
            -(-size // step) for size, step in zip(self.shape, self.chunk[1:], strict=True)
        )

    @functools.cached_property
    def tiles(self) -> list[tuple[slice, ...]]:
        """The part of a row that each chunk of a band holds, in C order."""
        axes = zip(self.grid, self.chunk[1:], strict=True)
        cuts = ([slice(i * step, (i + 1) * step) for i in range(count)] for count, step in axes)
        return list(itertools.product(*cuts))

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "dtype": dtype_to_json(self.dtype)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spec":
        parsed: dict[str, Any] = {
            "dtype": dtype_from_json(fields["dtype"]),
            "shape": tuple(fields["shape"]),
            "chunk": tuple(fields["chunk"]),
            "clock": fields["clock"] and Clock(**fields["clock"]),
        }
        if parsed["dtype"].hasobject:
            raise ValueError(f"{fields['name']} claims to hold Python objects")
        return cls(**{**fields, **parsed})


CHUNK_BYTES = 1 << 20
BAND_BYTES = 32 << 20


def choose_chunk(
    shape: tuple[int, ...], itemsize: int, band_bytes: int = BAND_BYTES, most_rows: int = 4096
) -> tuple[int, ...]:
    """A chunk of about CHUNK_BYTES whose band fits `band_bytes`, or else is one row high.

    `most_rows` bounds the padding that the last chunk of a short recording carries.
    """
    values = math.prod(shape)
    row_bytes = values * itemsize
    wanted = min(most_rows, max(128, CHUNK_BYTES // row_bytes))
    height = max(1, min(wanted, min(band_bytes, BAND_BYTES) // row_bytes))
    # With 25 chunks or more across a wide row, one column costs at most 4% of the file.
    room = max(1, min(CHUNK_BYTES // (height * itemsize), max(1024, values // 25)))
    sizes: list[int] = []
    for size in reversed(shape):
        sizes.insert(0, math.ceil(size / math.ceil(size / room)))
        room = max(1, room // size)
    return (height, *sizes)
