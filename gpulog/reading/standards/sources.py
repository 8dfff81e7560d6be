"""Sources that show stored values in another form, and read only what is asked of them."""

from collections.abc import Sequence

import numpy as np

from gpulog.format.sources import ArraySource, Places


class InMemory(ArraySource):
    def __init__(self, vector: np.ndarray) -> None:
        self._vector, self.dtype = vector, vector.dtype
        self.shape, self.chunk = vector.shape, (1 << 17,)

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        if isinstance(rows := places[0], range):
            return self._vector[rows.start : rows.stop : rows.step].copy()
        return self._vector[rows]


class Converted(ArraySource):
    def __init__(self, source: ArraySource, dtype: np.dtype) -> None:
        self._source, self.dtype = source, dtype
        self.shape, self.chunk = source.shape, source.chunk

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        return self._source.take(places, keep).astype(self.dtype, copy=False)


class Scaled(Converted):
    """`factors` is one number, or one for each column."""

    def __init__(self, source: ArraySource, factors: np.ndarray, offset: float) -> None:
        super().__init__(source, np.dtype(np.float64))
        self._factors, self._offset = factors, offset

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        values, factors = super().take(places, keep), self._factors
        if factors.ndim:
            factors = factors[np.asarray(places[1], int)].reshape(-1, *[1] * (values.ndim - 2))
        values *= factors
        values += self._offset
        return values


class Rearranged(ArraySource):
    """`columns` has the shape of a row, and says where each of its values lies in a matrix."""

    def __init__(self, matrix: ArraySource, columns: np.ndarray) -> None:
        self._matrix, self._columns, self.dtype = matrix, columns, matrix.dtype
        self.shape = (matrix.shape[0], *columns.shape)
        self.chunk = (*matrix.chunk[: 1 + bool(columns.ndim)], *columns.shape[1:])

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        wanted = self._columns[np.ix_(*(np.asarray(axis, int) for axis in places[1:]))]
        stored, back = np.unique(wanted, return_inverse=True)
        return self._matrix.take([places[0], stored], keep)[:, back.reshape(np.shape(wanted))]


class Stacked(ArraySource):
    """The rows of several sources, one after another."""

    def __init__(self, parts: Sequence[ArraySource]) -> None:
        self._parts, self.dtype = parts, parts[0].dtype
        self._edges = np.cumsum([0, *(part.shape[0] for part in parts)])
        self.shape, self.chunk = (int(self._edges[-1]), *parts[0].shape[1:]), parts[0].chunk

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        result = np.empty([len(axis) for axis in places], self.dtype)
        for number, target, rows in split_at(self._edges, places[0]):
            result[target] = self._parts[number].take([rows, *places[1:]], keep)
        return result


def split_at(edges: np.ndarray, rows: Places) -> list[tuple[int, slice, Places]]:
    """For each part between two edges that has some of the rows: its number, which, and where."""
    found: list[tuple[int, slice, Places]] = []
    done = 0
    while done < len(rows):
        number = int(edges.searchsorted(rows[done], "right")) - 1
        first, end = edges[number : number + 2].tolist()
        own: Places
        if isinstance(rows, range):
            own = range(rows[done] - first, min(rows.stop, end) - first, rows.step)
        else:
            own = rows[done : rows.searchsorted(end)] - first
        found.append((number, slice(done, done + len(own)), own))
        done += len(own)
    return found
