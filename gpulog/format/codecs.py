"""Turns rows into the bytes that HDF5's own filters would store, and back."""

import math

import numpy as np
from isal import isal_zlib

from gpulog import native
from gpulog.format.spec import Spec

CHECKSUM_BYTES = 4


def stored_form(spec: Spec, rows: np.ndarray) -> np.ndarray:
    """The rows as the file holds them: records packed, floats rounded to the tolerance."""
    if spec.tolerance is None:
        return rows.astype(spec.dtype, copy=False)
    # A power of two keeps every operation exact and leaves the low bits zero.
    quantum = math.ldexp(1.0, min(math.frexp(spec.tolerance)[1], 1023))
    with np.errstate(all="ignore"):
        scaled = np.divide(rows, quantum, dtype=np.promote_types(rows.dtype, np.float64))
        np.rint(scaled, out=scaled)
        scaled *= quantum
        rounded = scaled.astype(spec.dtype, copy=False)
    finite = np.isfinite(rounded)
    return rounded if finite.all() else np.where(finite, rounded, rows)


def _checksum(data: np.ndarray) -> int:
    return int(native.library().fletcher32(data.ctypes.data, data.size))


def stored_checksum(chunk: np.ndarray) -> int:
    return int.from_bytes(chunk[-CHECKSUM_BYTES:].tobytes(), "little")


def _compress(spec: Spec, raw: np.ndarray) -> bytes:
    itemsize = spec.dtype.itemsize
    if spec.compression == "zlib":
        planes = np.empty_like(raw)
        native.library().shuffle(
            raw.ctypes.data, planes.ctypes.data, raw.size // itemsize, itemsize
        )
        return isal_zlib.compress(planes.data, 1)
    import blosc

    blosc.set_releasegil(True)
    typesize = itemsize if itemsize <= blosc.MAX_TYPESIZE else 1
    level = 5 if spec.compression == "lz4" else 1
    return bytes(blosc.compress(raw.data, typesize, level, blosc.SHUFFLE, spec.compression))


def _decompress(spec: Spec, data: np.ndarray) -> np.ndarray:
    if spec.compression != "zlib":
        import blosc

        return np.frombuffer(blosc.decompress(data.data), np.uint8)
    planes = np.frombuffer(isal_zlib.decompress(data.data), np.uint8)
    raw, itemsize = np.empty_like(planes), spec.dtype.itemsize
    native.library().unshuffle(planes.ctypes.data, raw.ctypes.data, raw.size // itemsize, itemsize)
    return raw


def encode(spec: Spec, tile: np.ndarray) -> np.ndarray:
    """One chunk's bytes. A tile that is smaller than the chunk is padded with zeros."""
    size = math.prod(spec.chunk) * spec.dtype.itemsize
    chunk = (np.empty if tile.shape == spec.chunk else np.zeros)(size + CHECKSUM_BYTES, np.uint8)
    values = chunk[:size].view(spec.dtype).reshape(spec.chunk)
    values[tuple(map(slice, tile.shape))] = stored_form(spec, tile)
    if spec.compression:
        packed = _compress(spec, chunk[:size])
        size = len(packed)
        chunk = np.empty(size + CHECKSUM_BYTES, np.uint8)
        chunk.data[:size] = packed
    chunk.data[size:] = _checksum(chunk[:size]).to_bytes(CHECKSUM_BYTES, "little")
    return chunk


def decode(spec: Spec, chunk: np.ndarray) -> np.ndarray:
    """The values of a whole chunk. Raises ValueError if it is damaged."""
    data = chunk[:-CHECKSUM_BYTES]
    if _checksum(data) != stored_checksum(chunk):
        raise ValueError("its checksum does not match")
    try:
        raw = _decompress(spec, data) if spec.compression else data
    except ImportError:
        raise
    except Exception as error:  # each codec has errors of its own
        raise ValueError(f"it cannot be decompressed ({error})") from error
    return raw.view(spec.dtype).reshape(spec.chunk)
