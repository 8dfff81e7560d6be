"""The recorder, as users see it."""

import itertools
import math
import os
import warnings
import weakref
from collections.abc import Mapping, MutableMapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpulog import native
from gpulog.errors import finite_number, positive_number, unknown, whole_number
from gpulog.format.spec import CODECS
from gpulog.logger.fixed import fixed_items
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


class ArrayLog:
    """What `create_array`, `create_table` and `create_ragged` return."""

    def __init__(self, recorder: Recorder, name: str) -> None:
        self._appender, self._attrs = recorder.appenders[name], recorder.attributes(name)
        self._number = number_for(self)
        # Past the method below, so that no Python runs.
        vars(self)["append"] = self._appender.append

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        return self._attrs

    @property
    def steps(self) -> int:
        """How many rows were given, kept or not."""
        return self._appender.steps

    def append(self, row: Any, stream: Any = None) -> None:
        """Logs the next step. The row may be changed at once or, on a device, in stream order."""
        self._appender.append(row, stream)

    def extend(self, rows: Any, stream: Any = None) -> None:
        """Logs one step for each entry of the first axis."""
        self._appender.extend(rows, stream)


class SpikeLog(ArrayLog):
    """What `create_spikes` returns. Beside rows of counts, it takes indices and events."""

    _appender: SpikeAppender

    def append_indices(self, indices: ArrayLike) -> None:
        """Logs the next step, from the positions of the neurons that fired, in any order.

        A position that is listed twice is two spikes. Indices on a GPU are waited for.

            spikes.append_indices([17, 3])
        """
        self._appender.append_indices(indices)

    def extend_events(self, times: ArrayLike, indices: ArrayLike, until: float) -> None:
        """Logs all steps up to the time `until`, from the time and the position of each spike.

        The events may come in any order. Each goes to the end of the step in which it falls.

            spikes.extend_events([0.0123, 0.004], [17, 3], until=0.1)
        """
        self._appender.extend_events(times, indices, until)


class Probe:
    """What `Logger.probe` returns: some arrays, and the sources that their rows are read from."""

    def __init__(self, sampler: native.Probe) -> None:
        self._sampler = sampler
        vars(self)["sample"] = sampler.sample  # past the method below, so that no Python runs

    def sample(self, stream: Any = None) -> None:
        """Logs one step of each array, as `append` would, with one launch on a GPU.

        While `stream` is captured for a CUDA graph, it adds that launch to the graph and counts
        no step. The steps count in `replay`.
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

    `mode` "x" refuses an existing file, "w" replaces it and "a" continues it, after dropping all
    that lies after the time `rewind`. `buffer_bytes` bounds the memory shared with the writer,
    and separately that on the GPU. Rows are committed within about `flush_interval` seconds.
    With `sync`, a commit waits for the disk, and so also survives a power loss.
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
        sync: bool = False,
    ) -> None:
        dt = positive_number("dt", in_seconds("dt", dt))
        if mode not in ("x", "w", "a"):
            raise ValueError(f'mode must be "x", "w" or "a", not {mode!r}')
        if rewind is not None:
            rewind = finite_number("rewind", in_seconds("rewind", rewind))
            if mode != "a":
                raise ValueError(f'rewind needs mode "a", not {mode!r}')
        if compression is not None and compression not in CODECS:
            raise ValueError(unknown("compression", compression, CODECS))
        budget = whole_number("buffer_bytes", buffer_bytes, 1)
        flush_interval = in_seconds("flush_interval", flush_interval)
        endless = flush_interval == math.inf
        interval = math.inf if endless else positive_number("flush_interval", flush_interval)
        if not isinstance(sync, bool | np.bool_):
            raise ValueError(f"sync must be True or False, not {sync!r}")
        request = Open(Path(path).resolve(), dt, mode, rewind, interval, bool(sync))
        self._recorder = Recorder(request, plain(compression), budget)
        self._attrs = self._recorder.attributes("")
        self._logs: dict[str, ArrayLog] = {}
        for note in self._recorder.warnings:
            warnings.warn(note, stacklevel=2)

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        return self._attrs

    def __getitem__(self, name: str) -> Any:
        """What `create_*` returned for this name."""
        name = name.removeprefix("/")
        if name in self:
            is_spikes = isinstance(self._recorder.appenders[name], SpikeAppender)
            return self._logs.get(name) or self._logs.setdefault(
                name, (SpikeLog if is_spikes else ArrayLog)(self._recorder, name)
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
        select: Ids | None = None,
        every: int = 1,
        start: float | None = None,
        stop: float | None = None,
        dt: float | None = None,
        t0: float = 0.0,
        reduce: str | ArrayLike | None = None,
        store_as: DTypeLike | None = None,
        tolerance: float | None = None,
        chunkshape: Sequence[int] | None = None,
        batch: int | None = None,
    ) -> ArrayLog:
        """An array whose n-th row given is step n, at time t0 + n dt.

        It keeps the steps divisible by `every` with start < t <= stop, and of each the columns
        whose ids are in `select`, reduced by "mean", "sum" or weights. With `batch`, a row is
        that many members of this shape, and the columns are chosen and reduced within each.
        """
        self._recorder.create_array(
            name := clean_name(name),
            shape,
            dtype,
            dt=dt,
            units=units,
            ids=ids,
            select=select,
            every=every,
            start=start,
            stop=stop,
            t0=t0,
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
        select: Ids | None = None,
        start: float | None = None,
        stop: float | None = None,
        dt: float | None = None,
        t0: float = 0.0,
        batch: int | None = None,
    ) -> SpikeLog:
        """Takes each neuron's spike count for every step, and stores events.

        With `batch`, a row has the shape (batch, size).
        """
        options = {"ids": ids, "select": select, "start": start, "stop": stop, "dt": dt, "t0": t0}
        self._recorder.create_spikes(name := clean_name(name), size, batch=batch, **options)
        return self[name]

    def create_table(self, name: str, dtype: DTypeLike) -> ArrayLog:
        """Takes one structured record for every step."""
        self._recorder.create_table(name := clean_name(name), np.dtype(dtype))
        return self[name]

    def create_ragged(self, name: str, dtype: DTypeLike) -> ArrayLog:
        """Takes one vector of any length for every step."""
        self._recorder.create_ragged(name := clean_name(name), dtype)
        return self[name]

    def probe(self, sources: Mapping[str, Any]) -> Probe:
        """Ties arrays, by name, to sources that are updated in place, on the host or on a GPU.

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
        return Probe(self._recorder.probe(by_name))

    def trial(self, /, **labels: Any) -> AbstractContextManager[None]:
        """Goes around the steps of one trial. Its `labels` may be anything that `attrs` takes.

        It waits for neither the GPU nor the disk. A trial that an exception ends is not listed.

            with log.trial(odour="cineole", dose=100):
                cells.run(1000, 100.0)
        """
        return self._recorder.trials.trial(labels)

    def write(self, name: str, array: ArrayLike | Mapping[str, Any]) -> None:
        """Stores a fixed array, or a nested dict of them. It is committed on return."""
        name = clean_name(name)
        self._recorder.write(name, list(fixed_items(name, array, self._recorder.compression)))

    def flush(self) -> None:
        """Returns when every earlier row is safe from any process's death, and can be read."""
        self._recorder.flush()

    def close(self) -> None:
        """Returns when every row is on disk, in a plain HDF5 file."""
        self._recorder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def number_of(array: ArrayLog) -> int:
    return array._number  # noqa: SLF001


def recorder_of(log: Logger) -> Recorder:
    if not isinstance(log, Logger):
        raise TypeError(f"log must be a gpulog.Logger, not {type(log).__name__}")
    return log._recorder  # noqa: SLF001
