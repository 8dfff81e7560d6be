"""Takes one vector of any length for each step."""

import functools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gpulog.cuda.arrays import address_of
from gpulog.cuda.exporters import is_on_device
from gpulog.format.clock import Clock
from gpulog.logger.appenders import Appender, checked_array, require_dtype
from gpulog.logger.layout import Rows


class RaggedAppender:
    """Vector i is values[offsets[i]:offsets[i + 1]].

    A step that Ctrl-C cuts short is finished by the next call of any kind.
    """

    # See timekeeper.py.
    before_steps: Callable[[int], None]
    going_on: Callable[[], tuple[Clock, int]]

    def __init__(self, name: str, clock: Clock, values: Appender, offsets: Appender) -> None:
        self.lock = threading.RLock()  # re-entrant, so a signal handler may close the logger
        self._unfinished: tuple[Callable[[], None], int] | None = None  # and the steps after it
        self.name, self._values, self._offsets = name, values, offsets
        self._dtype, self._connection = values.given_dtype, values.connection
        self.clock, self.parts = clock, [values, offsets]
        self._forms = {part: part.form_of(np.empty(1, part.given_dtype)) for part in self.parts}
        if not offsets.steps:
            self._put_from_host(offsets, np.zeros(1, np.int64), 0)
        self.held_until, self.row_text = -1, f"vectors of {self._dtype}"

    @property
    def steps(self) -> int:
        with self.lock:
            return self._unfinished[1] if self._unfinished else self._offsets.steps - 1

    def append(self, row: Any, stream: Any = None) -> None:
        self.extend([row], stream)

    def extend(self, rows: Iterable[Any], stream: Any = None) -> None:
        """Takes a sequence of vectors, or a matrix."""
        if is_on_device(rows) or (hasattr(rows, "__array__") and not hasattr(rows, "__getitem__")):
            matrix = checked_array(self.name, rows, stream)
            if matrix.ndim != 2:
                raise ValueError(f"{self.name}: extend takes vectors, not shape {matrix.shape}")
            rows = [matrix[index : index + 1] for index in range(len(matrix))]
        vectors = [self._vector(row, stream) for row in rows]
        with self.lock:
            self._connection.check(self.name)
            self.finish_step()
            if vectors and self.held_until >= 0:
                self.before_steps(len(vectors))
            for vector in vectors:
                self._add(vector, stream)
        self._values.report_news()

    def skip(self, last: int, notes: int) -> None:
        with self.lock:
            self.finish_step()
            self._offsets.skip(last + 1, notes)

    def _add(self, vector: Rows, stream: Any) -> None:
        first, steps = self._values.steps, self._offsets.steps
        if isinstance(vector, np.ndarray):
            log = functools.partial(self._put, vector.copy(), stream, first, steps)
            self._unfinished = log, steps
            return self.finish_step()
        try:
            self._put(vector, stream, first, steps)
        except BaseException:
            if self._values.steps > first and self._connection.is_usable:
                self._finish_now(vector, stream, first, steps)
            raise

    def finish_step(self) -> None:
        if self._unfinished:
            with self.lock:
                if unfinished := self._unfinished:
                    unfinished[0]()
                    self._unfinished = None

    def wait_for_other_calls(self) -> None:
        with self.lock:
            pass

    def _finish_now(self, vector: Rows, stream: Any, first: int, steps: int) -> None:
        """By the next call, a vector on a device might hold other values."""
        try:
            self._put(vector, stream, first, steps)
        except BaseException:
            self._connection.refuse(f"was interrupted twice in a step of {self.name}; close it")
            raise

    def _put(self, vector: Rows, stream: Any, first: int, steps: int) -> None:
        """Logs what is still missing of the vector that starts at `first`, and is step `steps`."""
        if not len(vector):
            pass
        elif isinstance(vector, np.ndarray):
            self._put_from_host(self._values, vector, first)
        else:
            self._values.take_rows(vector, len(vector), stream, first)
        self._put_from_host(self._offsets, np.array([first + len(vector)], np.int64), steps)

    def _put_from_host(self, part: Appender, values: np.ndarray, first: int) -> None:
        count, form = len(values), self._forms[part]
        part.take(form, address_of(values), count, values.itemsize, None, None, count, first)

    def _vector(self, row: Any, stream: Any) -> Rows:
        if isinstance(row, list | tuple) and not row:
            return np.empty(0, self._dtype)
        vector = checked_array(self.name, row, stream)
        require_dtype(self.name, vector, self._dtype)
        if vector.ndim != 1 and not (vector.ndim == 2 and 1 in vector.shape):
            raise ValueError(f"{self.name} takes vectors, not shape {vector.shape}")
        vector = np.asarray(vector) if isinstance(vector, np.ndarray) else vector  # not a matrix
        return vector.reshape((int(np.prod(vector.shape)),))

    def release(self) -> None:
        self._values.release()
