"""What `create_ragged` returns: one vector of any length for each step."""

import threading
from collections.abc import Iterable, MutableMapping
from typing import Any

import numpy as np

from gpulog.cuda.exporters import is_on_device
from gpulog.logger.logs import ArrayLog, Rows, checked_array, require_dtype


class RaggedLog:
    """Vector i is values[offsets[i]:offsets[i + 1]]."""

    def __init__(self, name: str, values: ArrayLog, offsets: ArrayLog) -> None:
        self._name, self._values, self._offsets = name, values, offsets
        self._lock = threading.RLock()
        if not offsets.steps:
            offsets.append(np.int64(0))

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        return self._values.attrs

    @property
    def steps(self) -> int:
        return self._offsets.steps - 1

    def append(self, row: Any, stream: Any = None) -> None:
        self.extend([row], stream)

    def extend(self, rows: Iterable[Any], stream: Any = None) -> None:
        """Takes a sequence of vectors, or a matrix."""
        if is_on_device(rows) or (hasattr(rows, "__array__") and not hasattr(rows, "__getitem__")):
            matrix = checked_array(self._name, rows, stream)
            if matrix.ndim != 2:
                raise ValueError(f"{self._name}: extend takes vectors, not shape {matrix.shape}")
            rows = [matrix[index : index + 1] for index in range(len(matrix))]
        vectors = [self._vector(row, stream) for row in rows]
        with self._lock:
            self._values._ring.check(self._name)
            for vector in vectors:
                with self._values._channel.all_or_nothing():
                    self._values.extend(vector, stream)
                    self._offsets.append(np.int64(self._values.steps))

    def _vector(self, row: Any, stream: Any) -> Rows:
        if isinstance(row, list | tuple) and not row:
            return np.empty(0, self._values._dtype)
        vector = checked_array(self._name, row, stream)
        require_dtype(self._name, vector, self._values._dtype)
        if vector.ndim != 1 and not (vector.ndim == 2 and 1 in vector.shape):
            raise ValueError(f"{self._name} takes vectors, not shape {vector.shape}")
        return vector.reshape((int(np.prod(vector.shape)),))

    def _wait_for_appends(self) -> None:
        with self._lock:
            pass

    def _release(self) -> None:
        self._values._release()
        self._offsets._release()
