"""Sends a checkpoint's state to the writer."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gpulog.cuda.exporters import as_host_array
from gpulog.format.states import pack_state
from gpulog.logger.connection import Connection
from gpulog.logger.names import named
from gpulog.writer.messages import AddState, Checkpoint, plain

_PIECE_BYTES = 4 << 20
_numbers = itertools.count(1)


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


def _in_even_pieces(parts: list[np.ndarray]) -> Iterator[np.ndarray]:
    """The last is shorter, and may be empty."""
    waiting, room = [np.empty(0, np.uint8)], _PIECE_BYTES
    for part in parts:
        while len(part) >= room:
            yield np.concatenate([*waiting, part[:room]])
            part, waiting, room = part[room:], waiting[:1], _PIECE_BYTES
        waiting.append(part)
        room -= len(part)
    yield np.concatenate(waiting)


def store(
    connection: Connection,
    state: list[np.ndarray],
    time: float,
    steps: dict[str, int],
    trial: dict[str, Any] | None,
) -> None:
    """Starts again if a signal handler has stored another in between."""
    size = sum(map(len, state))
    while True:
        number, pieces = next(_numbers), _in_even_pieces(state)
        while len(piece := next(pieces)) == _PIECE_BYTES:
            connection.request(AddState(number, piece))
        with contextlib.suppress(InterruptedError):
            connection.request(Checkpoint(number, piece, size, time, steps, trial))
            return
