"""Finds the kernels' sources, and loads the CPU build that suits this processor."""

import ctypes
import functools
import importlib.util
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the sources inside the package, a checkout beside it.
KERNELS = _PACKAGE / "kernels" if (_PACKAGE / "kernels").is_dir() else _PACKAGE.parent / "kernels"


@functools.cache
def load(variant: str) -> ctypes.CDLL:
    found = importlib.util.find_spec(f"gpulog._native_{variant}")
    if found is None:
        raise ImportError("gpulog's CPU kernels are not built: install it with pip")
    built = ctypes.CDLL(found.origin)
    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    built.fletcher32.argtypes = [pointer, size]
    built.fletcher32.restype = ctypes.c_uint32
    built.shuffle.argtypes = built.unshuffle.argtypes = [pointer, pointer, size, size]
    return built


def usable_variants() -> tuple[str, ...]:
    return ("base", "avx2", "avx512")[: load("base").usable_variants()]


@functools.cache
def best_variant() -> str:
    return usable_variants()[-1]


def library() -> ctypes.CDLL:
    return load(best_variant())
