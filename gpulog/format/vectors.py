"""Ids, coords and weights, as nodes that are named after their content."""

import hashlib

import numpy as np

from gpulog.format.spec import VECTORS

_TEXTS_AT_ONCE = 1 << 14


def encoded(texts: np.ndarray) -> np.ndarray:
    """In blocks, since NumPy makes a Python object of every string on the way."""
    starts = range(0, max(1, texts.size), _TEXTS_AT_ONCE)
    blocks = (np.char.encode(texts.flat[at : at + _TEXTS_AT_ONCE], "utf-8") for at in starts)
    return np.concatenate([block.astype("S") for block in blocks]).reshape(texts.shape)


def vector_name(rows: np.ndarray, height: int) -> str:
    """`height` rows are copied at a time."""
    form = rows.dtype.str + (str(rows.shape) if rows.ndim > 1 else "")
    digest = hashlib.sha256(form.encode())
    for first in range(0, len(rows), height):
        digest.update(rows[first : first + height].tobytes())
    return VECTORS + digest.hexdigest()[:24]
