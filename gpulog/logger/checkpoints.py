"""Logs a checkpoint's state, whose bytes go through the buffer as an array's rows do."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpulog.cuda.exporters import as_host_array
from gpulog.format.states import pack_state
from gpulog.logger.appenders import Appender
from gpulog.logger.names import named
from gpulog.writer.messages import plain


def _as_stored(where: str, value: Any) -> Any:
    if hasattr(value, "__gpulog_state__"):  # a population
        return value.__gpulog_state__()
    if isinstance(value, str | int | float) and not isinstance(value, np.generic):
        return plain(value)
    try:
        values = np.asarray(as_host_array(value))
    except (TypeError, ValueError) as error:
        raise named(where, error) from None
    if values.dtype.kind == "T":
        return np.array(values.tolist(), str)
    if values.dtype.hasobject or not values.dtype.itemsize:
        raise TypeError(
            f"{where}: a {type(value).__name__} cannot be stored; use arrays, numbers, text, "
            "bytes, None, lists, tuples and dicts"
        )
    return values


def packed(state: Any) -> list[np.ndarray]:
    if not isinstance(state, Mapping):
        raise TypeError(f"a checkpoint's state must be a dict, not a {type(state).__name__}")
    return pack_state(state, _as_stored)


def log_state(states: Appender, pieces: list[np.ndarray]) -> tuple[int, int]:
    """Returns where it begins and ends. What an interrupted call has logged is never read."""
    size = sum(map(len, pieces))
    while True:  # again if a signal handler has logged another in between
        first = states.steps
        for piece in filter(len, pieces):
            states.take_rows(piece, len(piece), None)
        if states.steps == first + size:
            return first, first + size
