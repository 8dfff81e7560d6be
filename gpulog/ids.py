"""Column labels: integers or strings."""

from typing import Any

import numpy as np


def as_ids(what: str, given: Any) -> np.ndarray:
    """A vector of int64 or of text."""
    if isinstance(given, range):
        return np.arange(given.start, given.stop, given.step, dtype=np.int64)
    if isinstance(given, str | bytes | set | slice) or not hasattr(given, "__len__"):
        raise ValueError(f"{what} must be a sequence of integers or of strings, not {given!r}")
    if not isinstance(given, np.ndarray) or given.dtype.kind in "OT":
        given = list(given)
        texts = [item for item in given if isinstance(item, str)]
        if 0 < len(texts) < len(given):
            raise ValueError(f"{what} mixes strings with other values")
        if any("\0" in text for text in texts):
            raise ValueError(f"{what} holds a NUL character, which HDF5 cannot store")
    ids = np.asarray(given)
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iuUS"):
        raise ValueError(
            f"{what} must be a flat sequence of integers or of strings, "
            f"not {ids.dtype} of shape {ids.shape}"
        )
    if ids.dtype.kind == "S":
        return np.char.decode(ids, "utf-8")
    if ids.dtype.kind == "u" and ids.size and ids.max() >= 1 << 63:
        raise ValueError(f"{what} holds {ids.max()}, which does not fit 64 signed bits")
    return ids.copy() if ids.dtype.kind == "U" else ids.astype(np.int64)


def distinct_ids(what: str, given: Any, count: int | None = None) -> np.ndarray:
    ids = as_ids(what, given)
    if count is not None and len(ids) != count:
        raise ValueError(f"{what} has {len(ids)} entries for {count} columns")
    ordered = np.sort(ids)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    if repeated.size:
        raise ValueError(f"{what} holds {repeated[0].item()!r} more than once")
    return ids


def locate(owner: str, ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The position among `ids` of each wanted one."""
    if not wanted.size:
        return np.empty(0, np.int64)
    if not ids.size:
        raise ValueError(f"{owner} has no columns to choose from")
    if (ids.dtype.kind == "U") != (wanted.dtype.kind == "U"):
        kind = "strings" if ids.dtype.kind == "U" else "integers"
        raise ValueError(f"{owner} has no id {wanted[0].item()!r}: its ids are {kind}")
    order = np.argsort(ids, kind="stable")
    found = order[np.searchsorted(ids, wanted, sorter=order).clip(max=len(ids) - 1)]
    missing = wanted[ids[found] != wanted]
    if missing.size:
        raise ValueError(f"{owner} has no id {missing[0].item()!r}")
    return found.astype(np.int64)
