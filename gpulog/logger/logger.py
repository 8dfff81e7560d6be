"""The recorder, as users see it."""

import functools
import itertools
import math
import os
import warnings
import weakref
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpulog.errors import finite_number, listed, positive_number, printable, unknown, whole_number
from gpulog.format.spec import CODECS
from gpulog.logger.fixed import fixed_items
from gpulog.logger.health import reaction_to
from gpulog.logger.lifetime import Lease
from gpulog.logger.names import clean_name
from gpulog.logger.recorder import Recorder
from gpulog.logger.spikes import SpikeAppender
from gpulog.units import in_seconds
from gpulog.writer.messages import Open, plain

Ids = Sequence[int] | Sequence[str] | np.ndarray

# A compiled Torch graph can name an array only by a number.
NUMBERED: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def number_for(item: object) -> int:
    NUMBERED[number := next(_numbers)] = item
    return number


def _holding(lease: Lease, method: Callable[..., None]) -> Callable[..., None]:
    """A native method that keeps the logger open. Calling it runs no Python."""
    held = functools.partial(method)
    vars(held)["lease"] = lease
    return held


class ArrayLog:
    """What `create_array`, `create_table` and `create_ragged` return.

    It takes the rows of one array, and `log[name]` gives it again.

        V = log.create_array("lamina/V", 1000)
        V.attrs["model"] = "leaky"
    """

    def __init__(self, recorder: Recorder, name: str, lease: Lease) -> None:
        self._appender, self._attrs = recorder.appenders[name], recorder.attributes(name, lease)
        self._number = number_for(self)
        # Past the method below, so that no Python runs.
        vars(self)["append"] = _holding(lease, self._appender.append)
        self._name, self._timekeeper = name, recorder.timekeeper
        self._handles, self._lease = recorder.handles, lease

    def __repr__(self) -> str:
        row = self._appender.row_text
        return printable(f"<gpulog log of {self._name}: {self.steps} steps of {row}>")

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """The array's attributes. An assignment is committed before it returns."""
        return self._attrs

    @property
    def steps(self) -> int:
        """How many steps it has taken: rows that were given, kept or not, and skipped steps."""
        return self._appender.steps

    @functools.cached_property
    def handle(self) -> int:
        """The address that the calls of gpulog.h take. It keeps the logger open until `close`."""
        return self._handles.of_array(self._appender, self._lease).address

    def prepare_device(self) -> None:
        """Binds the array to the current CUDA context, and compiles the kernels for calls from C.

        Python's own calls do not need it.

            V.prepare_device()
            simulator.run(ctypes.c_void_p(V.handle))
        """
        self._handles.prepare_device(self._appender, self._lease)

    def append(self, row: Any, stream: Any = None) -> None:
        """Logs `row`, from the host or a GPU, as the next step.

        A host row may be changed at once. A device row is copied in the order of `stream`, which
        is by default the one that the row names or its framework is using.

            V.append(voltages, stream)
        """
        self._appender.append(row, stream)

    def extend(self, rows: Any, stream: Any = None) -> None:
        """Logs one step for each entry along the first axis of `rows`.

        `stream` is as in `append`.

            V.extend(numpy.zeros((250, 1000)))
        """
        self._appender.extend(rows, stream)

    def skip_to(self, time: float) -> None:
        """Leaves a gap, with no rows, of the whole steps that end by `time`, in seconds.

        A time that the array has passed is refused. It waits for neither the GPU nor the disk.

            V.skip_to(log.time)
        """
        self._timekeeper.skip_to(self._appender, time)


class SpikeLog(ArrayLog):
    """What `create_spikes` returns. Beside rows of counts, it takes bits, indices and events.

    A row has the number of each neuron's spikes in that step.

        spikes = log.create_spikes("lamina/spikes", 1000)
        spikes.append(voltages > threshold)
    """

    _appender: SpikeAppender

    def extend_bits(self, words: Any, stream: Any = None) -> None:
        """Logs one step for each row of `words`, which has a bit for each neuron, the lowest first.

        They are uint32 or int32, of shape (steps, [batch,] ceil(N / 32)). Bits beyond N are
        ignored. `stream` is as in `append`.

            spikes.extend_bits(numpy.zeros((100, 32), "uint32"))
        """
        self._appender.extend_bits(words, stream)

    def append_indices(self, indices: Any, stream: Any = None, count: Any = None) -> None:
        """Logs the next step, from `indices`: the positions of those that fired, in any order.

        A position that is listed twice is two spikes. With `count`, only so many of them are
        logged. It may be one integer on the GPU, if they are there. `stream` is as in `append`.
        On a GPU, a bad index or count is found later, and the array ends before its step.

            spikes.append_indices([17, 3, 0, 0], count=2)
        """
        self._appender.append_indices(indices, stream, count)

    def extend_events(
        self, times: ArrayLike, indices: ArrayLike, until: float, **fields: ArrayLike
    ) -> None:
        """Logs all steps up to the time `until`, from the spikes' `times` and their `indices`.

        The events may come in any order. Each gets the time of the step in which it falls, unless
        the array is exact. `fields` has a value of each of the array's fields for each event. With
        a batch, `indices` is a tuple of two vectors: the events' members, and their indices.

            spikes.extend_events([0.0123, 0.004], [17, 3], until=0.1)
        """
        self._appender.extend_events(times, indices, until, fields)


class Probe:
    """What `Logger.probe` returns: some arrays, and the sources that their rows are read from.

    It is the cheapest way to log a step on a GPU.

        probe = log.probe({"lamina/V": V})
        probe.sample()
    """

    def __init__(self, recorder: Recorder, sources: Mapping[str, Any], lease: Lease) -> None:
        self._sampler, self._names = recorder.probe(sources), list(sources)
        self._recorder, self._lease = recorder, lease
        vars(self)["sample"] = _holding(lease, self._sampler.sample)  # past the method below

    def __repr__(self) -> str:
        return printable(f"<gpulog probe of {listed(self._names)}>")

    @functools.cached_property
    def handle(self) -> int:
        """The address that `gpulog_sample` takes. It keeps the probe alive until `close`."""
        arrays = [self._recorder.fixed_size_array(name, "probe") for name in self._names]
        return self._recorder.handles.of_probe(self._sampler, arrays, self._lease).address

    def sample(self, stream: Any = None) -> None:
        """Logs one step of each array, as `append` would, with one launch on a GPU.

        While `stream` is captured for a CUDA graph, it adds that launch to the graph and counts
        no step. The steps count in `replay`.

            my_kernel(V, stream=stream)
            probe.sample(stream)
        """
        self._sampler.sample(stream)

    def replay(self, stream: Any = None) -> AbstractContextManager[None]:
        """Goes around one launch, on `stream`, of the graph that captured this probe last.

        Entering waits for room in the buffer, and the graph's steps count at the end.

            with probe.replay():
                graph.replay()
        """
        return self._sampler.replay(stream)


class Logger:
    """Records rows from the host or a GPU into an HDF5 file, without waiting for either.

    `path` is the file, and `dt` the length of a step in seconds.
    `mode` "x" refuses an existing file, "w" replaces it and "a" continues it, after dropping all
    that lies after the time `rewind`. "resume" makes a missing file, and takes an existing one back
    to its last checkpoint, or to the last one at or before `rewind`.
    `compression` is None or the name of a codec, such as "delta" or "zlib".
    `buffer_bytes` bounds the memory shared with the writer, and separately that on the GPU.
    Rows are committed within about `flush_interval` seconds. A commit waits for the disk, and so
    survives a power loss, unless `sync` is False.
    `on_nonfinite` is "ignore", "warn" or "raise". The first NaN or infinity that the writer meets
    is then a RuntimeWarning or a FloatingPointError of a later call. Its row is still stored.

        with gpulog.Logger("run.h5", dt=1e-4) as log:
            V = log.create_array("lamina/V", 1000, units="mV")
            V.append(voltages)
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        dt: float,
        *,
        mode: str = "x",
        rewind: float | None = None,
        compression: str | None = None,
        buffer_bytes: int = 256 << 20,
        flush_interval: float = 1.0,
        sync: bool = True,
        on_nonfinite: str = "ignore",
    ) -> None:
        dt = positive_number("dt", in_seconds("dt", dt))
        if mode not in ("x", "w", "a", "resume"):
            raise ValueError(f'mode must be "x", "w", "a" or "resume", not {mode!r}')
        if rewind is not None:
            rewind = finite_number("rewind", in_seconds("rewind", rewind))
            if mode not in ("a", "resume"):
                raise ValueError(f'rewind needs mode "a" or "resume", not {mode!r}')
        if compression is not None and compression not in CODECS:
            raise ValueError(unknown("compression", compression, CODECS))
        budget = whole_number("buffer_bytes", buffer_bytes, 1)
        flush_interval = in_seconds("flush_interval", flush_interval)
        endless = flush_interval == math.inf
        interval = math.inf if endless else positive_number("flush_interval", flush_interval)
        if not isinstance(sync, bool | np.bool_):
            raise ValueError(f"sync must be True or False, not {sync!r}")
        react = reaction_to("on_nonfinite", on_nonfinite)
        looks = on_nonfinite != "ignore"
        request = Open(Path(path).resolve(), dt, mode, rewind, interval, bool(sync), looks)
        self._recorder = Recorder(request, plain(compression), budget)
        self._recorder.health.react = react
        self._lease = Lease(self._recorder)
        self._attrs = self._recorder.attributes("", self._lease)
        self._logs: dict[str, ArrayLog] = {}
        for note in self._recorder.warnings:
            warnings.warn(note, stacklevel=2)

    def __repr__(self) -> str:
        recorder, state = self._recorder, ", closed" if self._recorder.is_closed else ""
        names = listed(list(recorder.appenders)) or "no arrays yet"
        return printable(f"<gpulog logger {recorder.path}, dt = {recorder.dt:g} s{state}: {names}>")

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """The recording's attributes. An assignment is committed before it returns."""
        return self._attrs

    @property
    def time(self) -> float:
        """The latest time, in seconds, that an array has reached. It is 0 before the first step."""
        return self._recorder.time

    @property
    def restored(self) -> dict[str, Any] | None:
        """The state of the checkpoint from which mode "resume" goes on, or else None."""
        return self._recorder.restored

    def __getitem__(self, name: str) -> Any:
        """What `create_*` returned for this name."""
        name = name.removeprefix("/")
        if name in self:
            is_spikes = isinstance(self._recorder.appenders[name], SpikeAppender)
            return self._logs.get(name) or self._logs.setdefault(
                name, (SpikeLog if is_spikes else ArrayLog)(self._recorder, name, self._lease)
            )
        if self._recorder.registry.resumable(name):
            raise KeyError(f"{name!r} is stored: continue it by creating it with its settings")
        raise KeyError(unknown("array", name, self._recorder.appenders))

    def __contains__(self, name: str) -> bool:
        return name.removeprefix("/") in self._recorder.appenders

    def create_array(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: DTypeLike = "float64",
        *,
        units: str = "",
        ids: Ids | None = None,
        coords: Mapping[str, ArrayLike] | None = None,
        select: Ids | None = None,
        every: int = 1,
        over: str | None = None,
        start: float | None = None,
        stop: float | None = None,
        dt: float | None = None,
        t0: float | None = None,
        stamp: str = "end",
        ahead: bool = False,
        reduce: str | ArrayLike | None = None,
        store_as: DTypeLike | None = None,
        tolerance: float | None = None,
        chunkshape: Sequence[int] | None = None,
        batch: int | None = None,
    ) -> ArrayLog:
        """Makes an array, or continues a stored one. Its step n ends at t0 + n dt.

        `name` is its path in the file, such as "lamina/V". A row has this `shape` and `dtype`, and
        its values have these `units`. `ids` label the columns, which are by default 0, 1, 2, ...
        `coords` are further labels by name, such as each compartment's "cell", and may repeat.
        `dt` is by default the logger's. `t0` is when the first step begins: by default 0, but an
        array that joins a run outside a trial must say. `stamp` is the end of a step that labels
        its row, "end" or "start". An array that is logged `ahead` never moves the logger's time.

        It keeps one step in `every`, from `start` to `stop`, and of each the columns whose ids are
        in `select`. `reduce` makes one value of those: their "mean", their "sum", or their sum
        with these weights. With `batch`, a row is that many members of this shape, and the columns
        are chosen and reduced within each. Weights of shape (electrodes, columns) give a column
        for each electrode.

        With `over`, a row is the "mean", "sum", "min" or "max" of its `every` steps, after
        `reduce`. A window of steps that a gap, a trial's edge, `start` or `stop` cuts is a gap.

        `store_as` is a narrower type for the file, which refuses values outside its range.
        `tolerance` is an absolute error that may be made so that the values compress, and
        `chunkshape` the shape of HDF5's chunks.

            V = log.create_array("lamina/V", 1000, "float32", units="mV", every=10)
        """
        self._recorder.create_array(
            name := clean_name(name),
            shape,
            dtype,
            dt=dt,
            units=units,
            ids=ids,
            coords=coords,
            select=select,
            every=every,
            over=over,
            start=start,
            stop=stop,
            t0=t0,
            stamp=stamp,
            ahead=ahead,
            reduce=reduce,
            store_as=store_as,
            tolerance=tolerance,
            chunkshape=chunkshape,
            batch=batch,
        )
        return self[name]

    def create_spikes(
        self,
        name: str,
        size: int,
        *,
        ids: Ids | None = None,
        coords: Mapping[str, ArrayLike] | None = None,
        select: Ids | None = None,
        start: float | None = None,
        stop: float | None = None,
        dt: float | None = None,
        t0: float | None = None,
        stamp: str = "end",
        ahead: bool = False,
        batch: int | None = None,
        exact: bool = False,
        fields: Mapping[str, DTypeLike] | None = None,
    ) -> SpikeLog:
        """Takes each neuron's spike count for every step, and stores events.

        A row has `size` counts or, with `batch`, the shape (batch, size). `name`, `ids`, `select`,
        `start`, `stop`, `dt`, `t0`, `stamp`, `ahead` and `coords` are as in `create_array`.

        With `exact`, events keep the float64 times that `extend_events` is given. `fields` maps
        the names of further values of each event to their dtypes. An array that has some takes
        only `extend_events`.

            spikes = log.create_spikes("lamina/spikes", 1000)
        """
        columns = {"ids": ids, "coords": coords, "select": select, "batch": batch}
        times = {"start": start, "stop": stop, "dt": dt, "t0": t0, "stamp": stamp, "ahead": ahead}
        events = {"exact": exact, "fields": fields}
        self._recorder.create_spikes(name := clean_name(name), size, **columns, **times, **events)
        return self[name]

    def create_table(
        self,
        name: str,
        dtype: DTypeLike,
        *,
        t0: float | None = None,
        stamp: str = "end",
        ahead: bool = False,
    ) -> ArrayLog:
        """Makes a table at `name`, which takes one record for every step.

        `dtype` is the records' type. `t0`, `stamp` and `ahead` are as in `create_array`.

            log.create_table("energy", [("kinetic", float), ("pairs", int)]).append((0.5, 12))
        """
        times = {"t0": t0, "stamp": stamp, "ahead": ahead}
        self._recorder.create_table(name := clean_name(name), np.dtype(dtype), **times)
        return self[name]

    def create_ragged(
        self,
        name: str,
        dtype: DTypeLike,
        *,
        t0: float | None = None,
        stamp: str = "end",
        ahead: bool = False,
    ) -> ArrayLog:
        """Makes an array at `name`, which takes one vector of any length for every step.

        `dtype` is the type of the values. `t0`, `stamp` and `ahead` are as in `create_array`.

            log.create_ragged("delays", float).append([0.002, 0.005])
        """
        self._recorder.create_ragged(
            name := clean_name(name), dtype, t0=t0, stamp=stamp, ahead=ahead
        )
        return self[name]

    def probe(self, sources: Mapping[str, Any]) -> Probe:
        """Ties arrays, by name, to `sources` that are updated in place, on the host or on a GPU.

        All checking, compiling and allocating happens here, and the probe keeps the sources alive.

            probe = log.probe({"lamina/V": V, "lamina/spikes": fired})
            for _ in range(steps):
                my_kernel(V, fired, stream=stream)
                probe.sample(stream)
        """
        if not isinstance(sources, Mapping):
            kind = type(sources).__name__
            raise TypeError(f"probe takes a dict of arrays' names and their sources, not a {kind}")
        if not sources:
            raise ValueError("probe needs at least one array's name and its source")
        by_name = {clean_name(name): source for name, source in sources.items()}
        if len(by_name) < len(sources):
            raise ValueError("probe was given an array twice, with and without a leading /")
        return Probe(self._recorder, by_name, self._lease)

    def trial(
        self, member_labels: Mapping[str, Any] | None = None, /, **labels: Any
    ) -> AbstractContextManager[None]:
        """Goes around the steps of one trial. Its `labels` may be anything that `attrs` takes.

        It starts at the logger's time, and an array that is behind goes on from there, after a gap.
        It waits for neither the GPU nor the disk. A trial that an exception ends is not listed.

        Each of the `member_labels` has a value for each member of the batch. With fewer values, the
        trial takes rows of that many members, and is a gap for the others.

            with log.trial(odour="cineole", dose=100):
                cells.run(1000, 100.0)
        """
        return self._recorder.trials.trial(labels, member_labels)

    def write(self, name: str, array: ArrayLike | Mapping[str, Any]) -> None:
        """Stores `array` at `name`: a fixed array, or a nested dict of them.

        It is committed on return.

            log.write("lamina/weights", weights)
        """
        name = clean_name(name)
        self._recorder.write(name, list(fixed_items(name, array, self._recorder.compression)))

    def checkpoint(self, state: Mapping[str, Any]) -> None:
        """Commits every row and then `state`, as one unit. Mode "resume" goes on from there.

        `state` is a nested dict of arrays on the host or a GPU, populations, numbers, text, bytes,
        None, lists and tuples. It comes back as `restored`.

            log.checkpoint({"V": voltages, "random": generator.bit_generator.state})
        """
        self._recorder.checkpoint(state)

    def stats(self) -> dict[str, Any]:
        """Returns what recording has cost so far. It waits for nothing, and works after `close`.

        Of the logger's `seconds`, steps spent `waited_seconds` waiting for the writer to make room,
        and `gpu_waited_seconds` waiting for the GPU. `flush_seconds` went to `flush`. At most
        `peak_buffer_bytes` of the `buffer_bytes` were in use. `logged_bytes` were kept, and
        `array_bytes` splits them by array, the largest first. They took `written_bytes` in the
        file at the last commit.

            stats = log.stats()
            print(f"{stats['waited_seconds'] / stats['seconds']:.0%} of the run was waiting")
        """
        return self._recorder.health.stats()

    def flush(self) -> None:
        """Returns when every earlier row is safe from a crash or a power loss, and can be read.

        Rows are committed without it too, so call it only where you need to be sure.

            log.flush()
        """
        self._recorder.flush()

    def close(self) -> None:
        """Returns when every row is on disk, in a plain HDF5 file.

        It warns if the run has spent a tenth of its time, and a second or more, waiting for the
        writer. The end of a `with` block closes the logger too.

            log.close()
        """
        self._recorder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._recorder.close_after(error)


def number_of(array: ArrayLog) -> int:
    return array._number  # noqa: SLF001


def recorder_of(log: Logger) -> Recorder:
    if not isinstance(log, Logger):
        raise TypeError(f"log must be a gpulog.Logger, not {type(log).__name__}")
    return log._recorder  # noqa: SLF001
