"""Lazy spike events."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gpulog.format.clock import FOREVER
from gpulog.format.sources import count_up_to
from gpulog.reading.arrays import Stored

if TYPE_CHECKING:
    from gpulog.reading.recording import Recording

_EVENTS_AT_ONCE = 1 << 20


class Spikes(Stored):
    """Events in the order of time, then column. A count of k is k events."""

    def __init__(
        self,
        recording: "Recording",
        name: str,
        steps: tuple[int, int] = (0, FOREVER),
        columns: np.ndarray | None = None,
    ) -> None:
        super().__init__(recording, name)
        self._window, self._columns = steps, columns

    @property
    def ids(self) -> np.ndarray:
        """The label of every recorded column, silent ones too."""
        ids = self._entry.ids()
        return ids if self._columns is None else ids[self._columns]

    @property
    def times(self) -> np.ndarray:
        return np.concatenate([np.empty(0), *(self._times_of(block) for block in self._blocks())])

    @property
    def columns(self) -> np.ndarray:
        """Each event's position in `ids`."""
        columns = (block["column"].astype(np.int64) for block in self._blocks())
        return np.concatenate([np.empty(0, np.int64), *columns])

    def sel(
        self, ids: Any = None, start: float | None = None, stop: float | None = None
    ) -> "Spikes":
        """A lazy view of these ids, in the order given, with start < t <= stop."""
        columns = self._columns
        if ids is not None:
            found = self._locate(self.ids, ids)
            if len(np.unique(found)) < len(found):
                raise ValueError(f"{self._name}: ids holds an id more than once")
            columns = found if columns is None else columns[found]
        return self._between(*self._steps_within(start, stop), columns)

    def _between(self, first: int, last: int, columns: np.ndarray | None) -> "Spikes":
        window = max(first, self._window[0]), min(last, self._window[1])
        return Spikes(self._recording, self._name, window, columns)

    @property
    def _width(self) -> int:
        return self._entry.width if self._columns is None else len(self._columns)

    @property
    def _span(self) -> tuple[int, int]:
        """The steps first < n <= last in which spikes were looked for."""
        clock = self._clock
        first = max(self._window[0], clock.start)
        last = min(self._window[1], self.steps, FOREVER if clock.stop is None else clock.stop)
        return first, max(first, last)

    def _times_of(self, events: np.ndarray) -> np.ndarray:
        if "time" in (events.dtype.names or ()):  # a foreign file's own
            return events["time"]
        return self._clock.t0 + events["step"] * self._clock.dt

    def _rows(self) -> range:
        def count(step: int) -> int:
            return self._recording._guarded(lambda: count_up_to(self._entry.source, step, "step"))

        first, last = self._window
        return range(count(first) if first else 0, count(last))

    def _blocks(self) -> Iterator[np.ndarray]:
        """Records with the fields `step` and `column`, in blocks that hold whole steps."""
        rows, places = self._rows(), None
        if self._columns is not None:
            places = np.full(self._entry.width, -1)
            places[self._columns] = np.arange(len(self._columns))
        held = np.empty(0, self._entry.source.dtype)
        for first in range(rows.start, rows.stop, _EVENTS_AT_ONCE):
            end = min(rows.stop, first + _EVENTS_AT_ONCE)
            events = self._recording._take(self._name, [range(first, end)])
            events = np.concatenate([held, events]) if len(held) else events
            whole = len(events)
            if end < rows.stop:
                whole = int(np.searchsorted(events["step"], events["step"][-1]))
            events, held = events[:whole], events[whole:]
            if places is not None:
                events = events[places[events["column"]] >= 0]
                events["column"] = places[events["column"]]
                events = events[np.lexsort((events["column"], events["step"]))]
            if len(events):
                yield events

    def _counts(self, first_step: int, rows: int, every: int = 1) -> np.ndarray:
        """Dense counts. Row r has the `every` steps that end at first_step + r every."""
        before = first_step - every
        counts = np.zeros((rows, self._width), np.int32)
        for events in self._between(max(0, before), before + rows * every, self._columns)._blocks():
            np.add.at(counts, ((events["step"] - before - 1) // every, events["column"]), 1)
        return counts

    def __len__(self) -> int:
        return len(self._rows()) if self._columns is None else sum(map(len, self._blocks()))

    def __repr__(self) -> str:
        return f"<gpulog spikes {self._name}: {self._width} neurons, {self.steps} steps>"
