"""The lazy arrays that users get from a recording. Each is a thin face over a view."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from gpulog.errors import listed, printable, unknown
from gpulog.reading import analysis, answers
from gpulog.reading.spikes import SpikeView
from gpulog.reading.views import ArrayView, RaggedView

V = TypeVar("V", ArrayView, RaggedView, SpikeView)
Method = TypeVar("Method", bound=Callable[..., Any])


def _in_one_look(method: Method) -> Method:
    """For a method that reads several times: no other thread's refresh or close comes between."""

    @functools.wraps(method)
    def held(self: Any, *arguments: Any, **options: Any) -> Any:
        with self._view.reader.held():
            return method(self, *arguments, **options)

    return cast(Method, held)


class _Recorded(Generic[V]):
    _kind: str

    def __init__(self, view: V) -> None:
        self._view: V = view

    @property
    def steps(self) -> int:
        """The number of steps that the logger was given, kept or not, and those of its gaps."""
        return self._view.steps

    @property
    def dt(self) -> float | None:
        """The seconds between two stored rows or, for spikes, steps. None if it has no times."""
        return self._view.dt

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes that were stored with this array."""
        return self._view.attrs

    @property
    @_in_one_look
    def times(self) -> np.ndarray:
        """The time in seconds of each row or, for spikes, of each event."""
        return self._view.times

    @property
    @_in_one_look
    def gaps(self) -> list[tuple[float, float]]:
        """The start and stop, in seconds, of each stretch of time that was not recorded."""
        return self._view.gaps

    @_in_one_look
    def __len__(self) -> int:
        return len(self._view)

    def _summary(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        about = "closed" if self._view.reader.is_closed else self._summary()
        return printable(f"<gpulog {self._kind} {self._view.name}: {about}>")


class Array(_Recorded[ArrayView], NDArrayOperatorsMixin):
    """A trace, a table or a fixed array.

    It takes any NumPy index, as in `V[:1000, [4, 2]]`, and reads only the chunks that the index
    touches. Arithmetic and `numpy.asarray` read all of it.

        V = recording["antenna/V"]
        print(V.units, V[-1].max())
    """

    _kind = "array"

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, followed by the shape of one row."""
        return self._view.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return self._view.ndim

    @property
    def dtype(self) -> np.dtype:
        """The type of the values that indexing returns."""
        return self._view.dtype

    @property
    def units(self) -> str:
        """The units of the values, or an empty string if none were given."""
        return self._view.units

    @property
    def over(self) -> str | None:
        """Whether a row is the "mean", "sum", "min" or "max" of a window of steps, or else None."""
        clock = self._view.spec.clock
        return clock.over if clock else None

    @property
    @_in_one_look
    def ids(self) -> np.ndarray:
        """The label of each column."""
        return self._view.ids

    @property
    @_in_one_look
    def coords(self) -> dict[str, np.ndarray]:
        """The further labels by name, each with a value for every one of `ids`."""
        return self._view.coords

    @property
    def batch(self) -> int | None:
        """The number of members in the batch, or None if there is no batch axis."""
        return self._view.batch

    @_in_one_look
    def sel(
        self,
        ids: Any = None,
        start: float | None = None,
        stop: float | None = None,
        *,
        trial: int | None = None,
        batch: int | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> "Array":
        """Selects columns and times, without reading any value.

        `ids` is one id or several, which become the columns in the order given. `start` and `stop`
        are in seconds, and keep the rows with start < t <= stop, or start <= t < stop if the
        stamp is "start". `trial` keeps the steps of that trial, and `batch` keeps one member and
        drops the batch's axis. `where` has a value or a list for some of the `coords`, and keeps
        the columns that match for each.

            values = V.sel(ids=[7, 3], start=0.5, stop=1.0)[:]
        """
        return Array(self._view.sel(ids, start, stop, trial).where(where).of_member(batch))

    @_in_one_look
    def per_trial(self, where: Mapping[str, Any] | None = None, window: Any = None) -> Any:
        """Reads the trials into an `xarray.DataArray` of (trial, time, [batch,] neuron).

        The trials' labels are coordinates, and `where` has a value or a list for some of them.
        `window` is (start, stop) in seconds from each trial's start, as the result's `time` is. It
        may reach into a pause, but not into another trial. What was not recorded is NaN. A table
        gives a Dataset of its fields. If trials start at different places between two rows, each
        row goes to the nearest multiple of `dt`, and the coordinate `moved` says by how much.

            means = V.per_trial({"odour": "cineole"}, (-0.1, 0.5)).groupby("dose").mean()
        """
        return answers.trace_per_trial(self._view, where, window)

    @_in_one_look
    def around(self, times: Any, before: float, after: float) -> Any:
        """Reads the rows around events into an `xarray.DataArray` (event, time, [batch,] neuron).

        Each of `times` is an event, whose nearest row gets the `time` 0. The rows reach from
        `before` seconds earlier to `after` seconds later, both included. What was not recorded is
        NaN. A table gives a Dataset of its fields.

            average = V.around(spikes.sel(ids=7).times, 0.02, 0.005).mean("event")
        """
        return answers.around(self._view, times, before, after)

    def __getitem__(self, key: Any) -> Any:
        return self._view[key]

    def __iter__(self) -> Iterator[Any]:
        for block in self._view.blocks():
            yield from block

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, Array) for target in options.get("out", ())):
            raise TypeError(f"{self._view.name} is read-only")
        values = [np.asarray(item) if isinstance(item, Array) else item for item in inputs]
        return getattr(function, method)(*values, **options)

    def __bool__(self) -> bool:
        return bool(self[...]) if math.prod(self.shape) == 1 else math.prod(self.shape) > 0

    def __float__(self) -> float:
        return float(self[...])

    def __int__(self) -> int:
        return int(self[...])

    def _summary(self) -> str:
        return f"{self.shape} {self.dtype} {self.units}".rstrip()


class _Fields(Mapping[str, np.ndarray]):
    """Reads a field when it is asked for."""

    def __init__(self, view: SpikeView) -> None:
        self._view = view

    @_in_one_look
    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(f"{self._view.name}: {unknown('field', name, self)}")
        return self._view.field(name)

    def __contains__(self, name: object) -> bool:
        return name in self._view.spec.field_types

    def __iter__(self) -> Iterator[str]:
        return iter(self._view.spec.field_types)

    def __len__(self) -> int:
        return len(self._view.spec.field_types)

    def __repr__(self) -> str:
        names = "closed" if self._view.reader.is_closed else listed(self) or "none"
        return printable(f"<gpulog fields of {self._view.name}: {names}>")


class Spikes(_Recorded[SpikeView]):
    """Spike events, ordered by time, member of a batch, and column. A count of k is k events.

    Event i is a spike of the neuron `ids[columns[i]]` at `times[i]`.

        spikes = recording["antenna/spikes"]
        pyplot.plot(spikes.times, spikes.columns, "|")
    """

    _kind = "spikes"

    @property
    @_in_one_look
    def ids(self) -> np.ndarray:
        """The label of every recorded neuron, including those that never fired."""
        return self._view.ids

    @property
    @_in_one_look
    def coords(self) -> dict[str, np.ndarray]:
        """The further labels by name, each with a value for every one of `ids`."""
        return self._view.coords

    @property
    @_in_one_look
    def columns(self) -> np.ndarray:
        """The position in `ids` of each event's neuron."""
        return self._view.columns

    @property
    @_in_one_look
    def members(self) -> np.ndarray:
        """The place in the batch of each event. Without a batch, all are 0."""
        return self._view.members

    @property
    def fields(self) -> Mapping[str, np.ndarray]:
        """By name, the further values that each event was given, in the order of `times`."""
        return _Fields(self._view)

    @property
    def batch(self) -> int | None:
        """The number of members in the batch, or None if there is no batch axis."""
        return self._view.batch

    @_in_one_look
    def sel(
        self,
        ids: Any = None,
        start: float | None = None,
        stop: float | None = None,
        *,
        trial: int | None = None,
        batch: int | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> "Spikes":
        """Selects neurons and times, without reading any event.

        `ids` is one id or several, which become the columns in the order given. `start` and `stop`
        are in seconds, and keep the events with start < t <= stop, or start <= t < stop if the
        stamp is "start". `trial` keeps the steps of that trial, and `batch` keeps one member and
        drops the batch's axis. `where` has a value or a list for some of the `coords`, and keeps
        the columns that match for each.

            response = spikes.sel(ids=[7, 3], trial=2)
        """
        return Spikes(self._view.sel(ids, start, stop, trial).where(where).of_member(batch))

    @_in_one_look
    def trains(self) -> dict[Any, np.ndarray]:
        """Returns each id with the times of its spikes in seconds, for silent neurons too.

        Of a batch, one member must be selected first.

            intervals = numpy.diff(spikes.trains()[7])
        """
        return analysis.trains(self._view)

    @_in_one_look
    def bin(self, width: float) -> np.ndarray:
        """Returns counts of spikes, of shape (bins, columns) or (bins, batch, columns).

        `width` is in seconds, and a multiple of `dt`. The bins begin at the selection's start, and
        each holds what `sel` would between its edges. A last bin that is not whole is left out,
        and a selection that holds a gap is refused. Exact events take any `width`.

            hertz = spikes.sel(trial=0).bin(0.01) / 0.01
        """
        return analysis.binned(self._view, width)

    @_in_one_look
    def per_trial(
        self, width: float, where: Mapping[str, Any] | None = None, window: Any = None
    ) -> Any:
        """Counts the trials' spikes into an `xarray.DataArray` of (trial, time, [batch,] neuron).

        `width` is that of a bin, as in `bin`, and `time` is each bin's middle. The trials' labels
        are coordinates, and `where` has a value or a list for some of them. `window` is (start,
        stop) in seconds from each trial's start, as `time` is. It may reach into a pause, but not
        into another trial. A bin that was not wholly recorded is NaN.

            hertz = spikes.per_trial(0.01).groupby("dose").mean() / 0.01
        """
        return answers.spikes_per_trial(self._view, width, where, window)

    def _summary(self) -> str:
        size = f"{self.batch} x {self._view.width}" if self.batch else self._view.width
        first, last = self._view.span
        return f"{size} neurons, {last - first} steps"


class Ragged(_Recorded[RaggedView]):
    """A sequence with one vector, of any length, for each step.

    It takes an index or a slice, and can be iterated.

        lengths = [len(vector) for vector in recording["active"]]
    """

    _kind = "ragged"

    @property
    def dtype(self) -> np.dtype:
        """The type of the vectors' values."""
        return self._view.spec.dtype

    @_in_one_look
    def __getitem__(self, key: int | slice) -> Any:
        return self._view[key]

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self._view)

    def _summary(self) -> str:
        return f"{len(self)} vectors of {self.dtype}"
