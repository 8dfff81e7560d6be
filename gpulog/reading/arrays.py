"""Lazy arrays and ragged vectors."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpulog.format.clock import FOREVER, Clock
from gpulog.format.kinds import FixedSpec
from gpulog.format.sources import Places
from gpulog.ids import as_ids, locate
from gpulog.reading.entry import Entry, decoded
from gpulog.reading.indexing import index

if TYPE_CHECKING:
    from gpulog.reading.recording import Recording

BLOCK_BYTES = 16 << 20


class Stored:
    """Looks its entry up at every use, so that it follows `refresh`."""

    def __init__(self, recording: "Recording", name: str) -> None:
        self._recording, self._name = recording, name

    @property
    def _entry(self) -> Entry:
        return self._recording._entry(self._name)

    @property
    def _clock(self) -> Clock:
        spec = self._entry.spec
        if spec.clock is not None:
            return spec.clock
        if not spec.has_steps:
            raise ValueError(f"{self._name} is a fixed array, and has no times")
        raise ValueError(
            f"{self._name} has no times, because its file stores no dt: pass dt to open"
        )

    @property
    def steps(self) -> int:
        """How many rows were given, kept or not."""
        return self._entry.steps

    @property
    def attrs(self) -> dict[str, Any]:
        return self._entry.attrs

    def _steps_within(self, start: float | None, stop: float | None) -> tuple[int, int]:
        """The steps first < n <= last that have start < t <= stop."""
        if any(time is not None and math.isnan(time) for time in (start, stop)):
            raise ValueError(f"{self._name}: start and stop must be times, not NaN")
        first = 0 if start is None else self._clock.steps_until(start)
        return first, FOREVER if stop is None else self._clock.steps_until(stop)

    def _locate(self, ids: np.ndarray, wanted: Any) -> np.ndarray:
        is_one = isinstance(wanted, str | int | np.integer)
        return locate(self._name, ids, as_ids(f"{self._name}: ids", [wanted] if is_one else wanted))


class Array(Stored, NDArrayOperatorsMixin):
    """Reads only the chunks that an index touches."""

    def __init__(
        self,
        recording: "Recording",
        name: str,
        rows: slice = slice(0, FOREVER),
        columns: np.ndarray | None = None,
    ) -> None:
        super().__init__(recording, name)
        self._window, self._columns = rows, columns

    @property
    def _rows(self) -> range:
        return range(self._entry.source.shape[0])[self._window]

    @property
    def shape(self) -> tuple[int, ...]:
        spec = self._entry.spec
        if isinstance(spec, FixedSpec) and spec.scalar:
            return ()
        if self._columns is None:
            return (len(self._rows), *spec.shape)
        return (len(self._rows), len(self._columns), *spec.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        spec = self._entry.spec
        is_text = isinstance(spec, FixedSpec) and spec.text
        return np.dtype(f"U{spec.dtype.itemsize}") if is_text else spec.dtype

    @property
    def units(self) -> str:
        return self._entry.spec.units

    @property
    def ids(self) -> np.ndarray:
        ids = self._entry.ids()
        return ids if self._columns is None else ids[self._columns]

    @property
    def times(self) -> np.ndarray:
        return self._clock.times(self._rows)

    def sel(
        self, ids: Any = None, start: float | None = None, stop: float | None = None
    ) -> "Array":
        """A lazy view of these ids, in the order given, with start < t <= stop."""
        columns, window = self._columns, self._window
        if ids is not None:
            if not self._entry.spec.shape:
                raise ValueError(f"{self._name} has no columns to choose from")
            found = self._locate(self.ids, ids)
            columns = found if columns is None else columns[found]
        if start is not None or stop is not None:
            first, end = map(self._clock.rows_after, self._steps_within(start, stop))
            window = slice(max(first, window.start), min(end, window.stop))
        return Array(self._recording, self._name, window, columns)

    def _take(self, places: Sequence[Places]) -> np.ndarray:
        if not places:
            return self._read([range(1)]).reshape(())
        rows, first = places[0], self._rows.start
        if isinstance(rows, range):
            rows = range(rows.start + first, rows.stop + first, rows.step)
        else:
            rows = rows + first
        if self._columns is None:
            return self._read([rows, *places[1:]])
        columns, back = np.unique(self._columns[np.asarray(places[1], int)], return_inverse=True)
        return self._read([rows, columns, *places[2:]])[:, back]

    def _read(self, places: Sequence[Places]) -> np.ndarray:
        values = self._recording._take(self._name, places)
        return decoded(values) if self.dtype.kind == "U" else values

    def __getitem__(self, key: Any) -> Any:
        names = [key] if isinstance(key, str) else key
        if self.dtype.names and isinstance(names, list) and names and isinstance(names[0], str):
            if not self.shape:
                return self[...][key]
            return np.concatenate([block[key].copy() for block in self._blocks()] or [self[:][key]])
        return index(self._take, self.shape, key)

    def _blocks(self) -> Iterator[np.ndarray]:
        """All rows in order, a bounded number at a time."""
        spec, rows = self._entry.spec, len(self)
        height = max(1, BLOCK_BYTES // max(1, self.dtype.itemsize * math.prod(self.shape[1:])))
        if spec.chunk:
            height = max(1, height // spec.height) * spec.height
        for first in range(0, rows, height):
            yield self[first : min(rows, first + height)]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self._name} is a scalar, and has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        for block in self._blocks():
            yield from block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Array) for target in options.get("out", ())):
            raise TypeError(f"{self._name} is read-only")
        values = [np.asarray(item) if isinstance(item, Array) else item for item in inputs]
        return getattr(function, method)(*values, **options)

    def __bool__(self) -> bool:
        return bool(self[...]) if math.prod(self.shape) == 1 else math.prod(self.shape) > 0

    def __float__(self) -> float:
        return float(self[...])

    def __int__(self) -> int:
        return int(self[...])

    def __repr__(self) -> str:
        return f"<gpulog array {self._name}: {self.shape} {self.dtype} {self.units}".rstrip() + ">"


class Ragged(Stored):
    """A sequence of vectors."""

    @property
    def dtype(self) -> np.dtype:
        return self._entry.spec.dtype

    @property
    def times(self) -> np.ndarray:
        return self._clock.times(range(len(self)))

    def __len__(self) -> int:
        return self.steps

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return [self[row] for row in range(len(self))[key]]
        if not -len(self) <= key < len(self):
            raise IndexError(
                f"index {key} is out of bounds for the {len(self)} rows of {self._name}"
            )
        row = key % len(self)
        first, end = self._recording._take(f"{self._name}/offsets", [range(row, row + 2)])
        values = f"{self._name}/values"
        element = self._recording._entry(values).spec.shape
        return self._recording._take(values, [range(first, end), *map(range, element)])

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        return f"<gpulog ragged {self._name}: {len(self)} vectors of {self.dtype}>"
