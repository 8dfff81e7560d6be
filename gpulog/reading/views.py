"""Lazy selections of a recording's arrays. The package reads through these."""

import copy
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from gpulog.errors import position_among, unknown
from gpulog.format.clock import FOREVER, Clock
from gpulog.format.kinds import FixedSpec, is_exact, reduction_of
from gpulog.format.members import Members
from gpulog.format.sources import Places
from gpulog.format.spec import Spec
from gpulog.format.timeline import Timeline
from gpulog.format.trials import Trial
from gpulog.ids import Ids, LazyIds, as_ids, locate
from gpulog.reading.coords import places_where
from gpulog.reading.indexing import index
from gpulog.reading.reader import FileReader
from gpulog.reading.stored import StoredArray, decoded
from gpulog.units import in_seconds

BLOCK_BYTES = 16 << 20
_TIMES_AT_ONCE = 1 << 16
_MOST_CACHED_IDS = 1 << 18  # a search through more would push the rows out of the cache


def concatenated(blocks: Iterable[np.ndarray], room: np.ndarray) -> np.ndarray:
    """Fills `room`, where `np.concatenate` would hold every block beside the result.

    Give it its length if that is known: it grows as needed, but the system may then copy it.
    """
    end = 0
    for block in blocks:
        first, end = end, end + len(block)
        room.resize((max(end, len(room)), *room.shape[1:]), refcheck=False)
        room[first:end] = block
    return room if end == len(room) else room[:end]


_member_timeline = functools.lru_cache(maxsize=16)(Members.timeline_of)


class View:
    """Looks its array up at every use, so that it follows `refresh`."""

    _columns: np.ndarray | None = None  # that are selected; None for all
    _member: int | None = None  # of a batch, if one is selected
    _omits_absences = False  # then the steps in which that member is absent have no rows
    _limits = 0, FOREVER  # the steps first < n <= last that are selected
    _trial: int | None = None  # to which they are confined

    def __init__(self, reader: FileReader, name: str) -> None:
        self.reader, self.name = reader, name

    @property
    def leaf(self) -> str:
        """The name without its groups."""
        return self.name.rpartition("/")[2]

    @property
    def stored(self) -> StoredArray:
        return self.reader.stored(self.name)

    @property
    def spec(self) -> Spec:
        return self.stored.spec

    @property
    def ids(self) -> np.ndarray:
        """The label of every recorded column, silent ones too."""
        return self.lazy_ids[:]

    @property
    def lazy_ids(self) -> Ids:
        """As `ids`, for where only a few of very many may be wanted."""
        return self._selected(self._stored_ids())

    def _selected(self, labels: Ids) -> Ids:
        return labels if self._columns is None else labels[self._columns]

    def _stored_ids(self) -> Ids:
        stored = self.stored
        if vector := stored.spec.ids:
            return self._vector("ids", vector)
        return stored.ids() if stored.labels or reduction_of(stored.spec) else LazyIds(stored.width)

    def _vector(self, what: str, name: str) -> LazyIds:
        reader, width = self.reader, self.stored.width
        if not reader.find(name):
            raise OSError(f"{reader.path}: the {what} at {name} are missing")
        keep = width <= _MOST_CACHED_IDS
        return LazyIds(width, lambda at: decoded(reader.take(name, [at], keep)))

    @property
    def coords(self) -> dict[str, np.ndarray]:
        return {key: self.coord(key) for key in self.spec.coords or ()}

    def coord(self, key: str) -> np.ndarray:
        return self._lazy_coord(key)[:]

    def _lazy_coord(self, key: str) -> Ids:
        if key not in (vectors := self.spec.coords or {}):
            raise ValueError(f"{self.name}: {unknown('coord', key, vectors)}")
        return self._selected(self._vector("coords", vectors[key]))

    def where(self, wanted: Mapping[str, Any] | None) -> Self:
        """The columns that have one of these values for each of these coords."""
        if not isinstance(wanted, Mapping | None):
            raise TypeError(f"where must be a dict of coords and values, not {wanted!r:.80}")
        if not wanted:
            return self
        found = places_where(self.name, {key: self._lazy_coord(key) for key in wanted}, wanted)
        return self._changed(columns=found if self._columns is None else self._columns[found])

    @property
    def batch(self) -> int | None:
        return self.spec.batch if self._member is None else None

    def of_member(self, member: int | None) -> Self:
        """One member of the batch, which then has no batch axis. None stands for all."""
        if member is None:
            return self
        if not self.batch:
            raise ValueError(f"{self.name} has no batch to choose from")
        return self._changed(member=position_among("batch member", member, self.batch))

    def as_recorded(self, member: int | None) -> Self:
        """As `of_member`, but its absences are gaps like any other, which have no rows."""
        return self.of_member(member)._changed(omits_absences=True)  # noqa: SLF001

    @property
    def member(self) -> int | None:
        return self._member

    def _changed(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update({f"_{name}": value for name, value in changes.items()})
        return changed

    @property
    def clock(self) -> Clock:
        spec = self.spec
        if spec.clock is not None:
            return spec.clock
        if not spec.has_steps:
            raise ValueError(f"{self.name} is a fixed array, and has no times")
        if self.stored.undated:
            raise ValueError(f"{self.name} has no times: {self.stored.undated}")
        raise ValueError(
            f"{self.name} has no times, because its file stores no dt: pass dt to open"
        )

    @property
    def timeline(self) -> Timeline:
        """Of the whole array, whose rows it counts."""
        return self.timeline_of(self._member if self._omits_absences else None)

    def timeline_of(self, member: int | None) -> Timeline:
        """With the member's absences as gaps. For None it is that of the stored rows."""
        whole = self.reader.timeline(self.name) or Timeline(self.clock)
        if member is None or not (members := self.reader.members_of(self.name)):
            return whole
        return _member_timeline(members, member, whole, self.steps)

    @property
    def absences(self) -> np.ndarray:
        """The parts of `span` that lack members of its batch, as `Members.absences` gives them."""
        if self.batch and (members := self.reader.members_of(self.name)):
            return members.absences(self.stretches)
        return np.empty((0, 3), np.int64)

    @property
    def span(self) -> tuple[int, int]:
        """The selected steps first < n <= last that it has reached, gaps included."""
        clock, (first, last) = self.clock, self._limits
        first = max(first, clock.start)
        steps = self.timeline.settled_steps(self.steps) if clock.over else self.steps
        return first, max(first, clock.clipped(min(last, steps)))

    @property
    def stretches(self) -> np.ndarray:
        """The parts of `span` that were recorded, as such pairs."""
        return self.timeline_of(self._member).stretches(*self.span)

    @property
    def gaps(self) -> list[tuple[float, float]]:
        if not self.spec.clock:
            return []
        times = self.clock.time_of(self.timeline_of(self._member).gaps_within(*self.span))
        return list(map(tuple, times.tolist()))

    @property
    def dt(self) -> float | None:
        clock = self.spec.clock if self.spec.has_steps else None
        return clock.dt * clock.every if clock and clock.is_even else None

    @property
    def steps(self) -> int:
        """How many rows were given, kept or not."""
        return self.stored.steps

    @property
    def attrs(self) -> dict[str, Any]:
        return self.stored.attrs

    def _times_of_rows(self, rows: range) -> np.ndarray:
        timeline, starts = self.timeline, range(0, len(rows), _TIMES_AT_ONCE)
        blocks = (timeline.times(rows[first : first + _TIMES_AT_ONCE]) for first in starts)
        return concatenated(blocks, np.empty(len(rows)))

    def steps_in(self, trial: Trial) -> tuple[int, int]:
        """Those that it was given in the trial or, if it was logged ahead, that lie in its time."""
        if (clock := self.spec.clock) and clock.ahead:
            return self.steps_between(trial.start, trial.stop)
        first, last = trial.steps.get(self.name, (0, 0))
        return first, last

    def steps_between(self, start: float | None, stop: float | None) -> tuple[int, int]:
        """Those whose stamps lie between these times or, of exact events, that may hold one."""
        start, stop = -math.inf if start is None else start, math.inf if stop is None else stop
        if not is_exact(self.spec):
            return self.clock.steps_before(start), self.clock.steps_before(stop)
        before, after = self.clock.edges_around(np.array([start, stop], float))
        return max(0, int(before[0])), max(0, int(after[1]))

    def between(self, first: int, last: int) -> Self:
        """Of the selected steps, those with first < n <= last."""
        return self._changed(limits=(max(first, self._limits[0]), min(last, self._limits[1])))

    def selects_trials(self, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
        """For each trial, which has the steps first < n <= last, whether `sel` has left it in."""
        if self._trial is not None:
            return np.arange(len(firsts)) == self._trial
        if self._limits == (0, FOREVER):
            return np.ones(len(firsts), bool)
        return np.maximum(firsts, self._limits[0]) < np.minimum(lasts, self._limits[1])

    def _confining(
        self, start: float | None, stop: float | None, trial: int | None
    ) -> dict[str, Any]:
        """The changes that keep the steps between these times which belong to the trial."""
        start, stop = in_seconds("start", start), in_seconds("stop", stop)
        if any(time is not None and math.isnan(time) for time in (start, stop)):
            raise ValueError(f"{self.name}: start and stop must be times, not NaN")
        first, last = self.steps_between(start, stop)
        first, last = max(first, self._limits[0]), min(last, self._limits[1])
        if trial is not None:
            own_first, own_last = self.steps_in(self.reader.trial(trial))
            first, last = max(first, own_first), min(last, own_last)
        trial = self._trial if trial is None else trial
        if trial is not None and not (start is None and stop is None):
            self._require_overlap(start, stop, trial)
        return {"limits": (first, last), "trial": trial}

    def _require_overlap(self, start: float | None, stop: float | None, number: int) -> None:
        """Times that count from a trial's start would else select nothing, without a word."""
        trial, clock = self.reader.trial(number), self.clock
        spans = [(trial.start, trial.stop)]
        if self.name in trial.steps:  # its t0 may set it apart from the trial's times
            spans.append(tuple(map(clock.time_of, trial.steps[self.name])))
        slack = 1e-6 * clock.shortest_step
        for first, last in spans:
            if (start is None or start < last - slack) and (stop is None or stop > first + slack):
                return
        raise ValueError(
            f"{self.name}: start and stop lie outside trial {number}, which lasts from "
            f"{trial.start:.12g} to {trial.stop:.12g} s; they are times of the recording, so add "
            f"recording.trials[{number}]['start'] to ones that count from the trial's start"
        )

    def _locate(self, given: Any) -> np.ndarray:
        is_one = isinstance(given, str | int | np.integer)
        wanted = as_ids(f"{self.name}: ids", [given] if is_one else given)
        return locate(self.name, self.lazy_ids, wanted)


class ArrayView(View):
    """Reads only the chunks that an index touches."""

    def __init__(
        self,
        reader: FileReader,
        name: str,
        rows: slice = slice(0, FOREVER),
        columns: np.ndarray | None = None,
    ) -> None:
        super().__init__(reader, name)
        self._window, self._columns = rows, columns

    @property
    def rows(self) -> range:
        first, end = self._window.start, self._window.stop
        if self._limits != (0, FOREVER):  # not fixed in `sel`, since `refresh` may bring gaps
            own_first, own_end = map(self.timeline.rows_after, self._limits)
            first, end = max(first, own_first), min(end, own_end)
        count = self.stored.source.shape[0]
        return range(self.timeline.rows_after(self.steps) if self._lacks_rows else count)[first:end]

    @property
    def _lacks_rows(self) -> bool:
        return self._omits_absences and self.reader.members_of(self.name) is not None

    def _stored_rows(self, rows: Places) -> Places:
        if not (self._lacks_rows and len(rows)):
            return rows
        stored = self.timeline_of(None).rows_of(self.timeline.step_of(np.asarray(rows)))
        is_range = stored[-1] - stored[0] == len(stored) - 1
        return range(stored[0], stored[-1] + 1) if is_range else stored

    @property
    def shape(self) -> tuple[int, ...]:
        spec = self.spec
        if isinstance(spec, FixedSpec) and spec.scalar:
            return ()
        return (len(self.rows), *filter(None, [self.batch]), *self.member_shape)

    @property
    def member_shape(self) -> tuple[int, ...]:
        shape = self.spec.member_shape
        return shape if self._columns is None else (len(self._columns), *shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        spec = self.spec
        is_text = isinstance(spec, FixedSpec) and spec.text
        return np.dtype(f"U{spec.dtype.itemsize}") if is_text else spec.dtype

    @property
    def units(self) -> str:
        return self.spec.units

    @property
    def times(self) -> np.ndarray:
        return self._times_of_rows(self.rows)

    def sel(
        self,
        ids: Any = None,
        start: float | None = None,
        stop: float | None = None,
        trial: int | None = None,
    ) -> "ArrayView":
        """A lazy view of these ids, in the order given, and of these times."""
        columns = self._columns
        if ids is not None:
            if not self.spec.member_shape:
                raise ValueError(f"{self.name} has no columns to choose from")
            found = self._locate(ids)
            columns = found if columns is None else columns[found]
        if all(limit is None for limit in (start, stop, trial)):
            return self._changed(columns=columns)
        return self._changed(columns=columns, **self._confining(start, stop, trial))

    def part(self, rows: range, columns: np.ndarray | None) -> "ArrayView":
        """By their places in the stored array."""
        return self._changed(window=slice(rows.start, rows.stop), columns=columns)

    def chunks_along(self, axis: int, places: np.ndarray) -> np.ndarray:
        stored_axis = axis + (axis > 0 and self._member is not None)
        if axis == 0:
            places = places + self.rows.start
        elif self._columns is not None and stored_axis == (2 if self.spec.batch else 1):
            places = self._columns[places]
        return places // self.stored.source.chunk[stored_axis]

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        if not places:
            return self._read([range(1)], keep).reshape(())
        rows, first = places[0], self.rows.start
        if isinstance(rows, range):
            rows = range(rows.start + first, rows.stop + first, rows.step)
        else:
            rows = rows + first
        stored = [self._stored_rows(rows), *places[1:]]
        if self._member is not None:
            stored.insert(1, range(self._member, self._member + 1))
        if self._columns is None:
            values = self._read(stored, keep)
        else:
            axis = 2 if self.spec.batch else 1
            wanted = self._columns[np.asarray(stored[axis], int)]
            stored[axis], back = np.unique(wanted, return_inverse=True)
            values = self._read(stored, keep).take(back, axis)
        return values if self._member is None else values[:, 0]

    def _read(self, places: Sequence[Places], keep: bool) -> np.ndarray:
        values = self.reader.take(self.name, places, keep)
        return decoded(values) if self.dtype.kind == "U" else values

    def __getitem__(self, key: Any) -> Any:
        names = [key] if isinstance(key, str) else key
        if self.dtype.names and isinstance(names, list) and names and isinstance(names[0], str):
            if not self.shape:
                return self[...][key]
            empty = np.concatenate([self[:0][key]] * 2)  # which packs the chosen fields
            room = np.empty((self.shape[0], *empty.shape[1:]), empty.dtype)
            return concatenated((block[key] for block in self.blocks()), room)
        with self.reader.held():
            return index(self, key)

    def blocks(self) -> Iterator[np.ndarray]:
        """All rows in order, a bounded number at a time."""
        spec, rows = self.spec, len(self)
        height = max(1, BLOCK_BYTES // max(1, self.dtype.itemsize * math.prod(self.shape[1:])))
        if spec.chunk:
            height = max(1, height // spec.height) * spec.height
        for first in range(0, rows, height):
            yield self[first : min(rows, first + height)]

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"{self.name} is a scalar, and has no length")
        return self.shape[0]


class RaggedView(View):
    """A sequence of vectors."""

    @property
    def times(self) -> np.ndarray:
        return self._times_of_rows(range(len(self)))

    def __len__(self) -> int:
        return self.timeline.rows_after(self.steps) if self.spec.clock else self.steps

    def __getitem__(self, key: int | slice) -> Any:
        if isinstance(key, slice):
            return [self[row] for row in range(len(self))[key]]
        if not -len(self) <= key < len(self):
            raise IndexError(
                f"index {key} is out of bounds for the {len(self)} rows of {self.name}"
            )
        row = key % len(self)
        return self._values(*self.reader.take(f"{self.name}/offsets", [range(row, row + 2)]))

    def _values(self, first: int, end: int) -> np.ndarray:
        values = f"{self.name}/values"
        element = self.reader.stored(values).spec.shape
        return self.reader.take(values, [range(first, end), *map(range, element)])

    def __iter__(self) -> Iterator[np.ndarray]:
        row, rows = 0, len(self)
        while row < rows:
            ends = self.reader.take(f"{self.name}/offsets", [range(row, min(row + 1024, rows) + 1)])
            # As many as hold about a million values, and at least one.
            ends = ends[: max(2, np.searchsorted(ends, ends[0] + (1 << 20)))]
            vectors = np.split(self._values(ends[0], ends[-1]), ends[1:-1] - ends[0])
            yield from (vector.copy() for vector in vectors)
            row += len(vectors)
