"""The recorder."""

import math
import os
import threading
import warnings
from collections.abc import Mapping, MutableMapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.context import Context
from gpulog.cuda.driver import refuse_capture
from gpulog.errors import finite_number, positive_number, unknown, whole_number
from gpulog.format.clock import Clock
from gpulog.format.kinds import (
    RaggedOffsetsSpec,
    RaggedSpec,
    RaggedValuesSpec,
    Reduction,
    SpikeSpec,
    TableSpec,
    TraceSpec,
)
from gpulog.format.spec import CODECS, Spec, choose_chunk
from gpulog.logger import lifetime, settings
from gpulog.logger.attributes import Attributes
from gpulog.logger.events import event_dtype
from gpulog.logger.fixed import Item, fixed_items, record_dtype, vector_item
from gpulog.logger.logs import ArrayLog, SpikeLog, TableLog
from gpulog.logger.names import clean_name
from gpulog.logger.ragged import RaggedLog
from gpulog.logger.registry import Registry
from gpulog.logger.ring import Ring
from gpulog.logger.selection import Selection, choose, numeric_dtype
from gpulog.logger.staging import Staging

Ids = Sequence[int] | Sequence[str] | np.ndarray


class Logger:
    """Records rows from the host or a GPU into an HDF5 file, without waiting for either.

    `mode` "x" refuses an existing file, "w" replaces it and "a" continues it, after dropping all
    that lies after the time `rewind`. `buffer_bytes` bounds the memory shared with the writer,
    and separately that on the GPU. Rows are committed within about `flush_interval` seconds.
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
    ) -> None:
        self._dt = positive_number("dt", dt)
        if mode not in ("x", "w", "a"):
            raise ValueError(f'mode must be "x", "w" or "a", not {mode!r}')
        if rewind is not None:
            rewind = finite_number("rewind", rewind)
            if mode != "a":
                raise ValueError(f'rewind needs mode "a", not {mode!r}')
        if compression is not None and compression not in CODECS:
            raise ValueError(unknown("compression", compression, CODECS))
        budget = whole_number("buffer_bytes", buffer_bytes, 1)
        endless = flush_interval == math.inf
        self._interval = math.inf if endless else positive_number("flush_interval", flush_interval)
        self._compression = compression and str.__str__(compression)
        self._logs: dict[str, Any] = {}
        self._lock = threading.RLock()
        self._staging_lock = threading.Lock()
        self._staging: Staging | None = None
        self._closed = False
        self._ring = Ring(lifetime.shared_link(), Path(path).resolve(), budget)
        catalog, notes = self._ring.open(self._dt, str.__str__(mode), rewind, self._interval)
        self._registry = Registry(self._ring, catalog)
        self._attrs = self._attributes("")
        lifetime.open_loggers.add(self)
        for note in notes:
            warnings.warn(note, stacklevel=2)

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        return self._attrs

    def __getitem__(self, name: str) -> Any:
        """What `create_*` returned for this name."""
        name = name.removeprefix("/")
        if name in self._logs:
            return self._logs[name]
        if self._registry.resumable(name):
            raise KeyError(f"{name!r} is stored: continue it by creating it with its settings")
        raise KeyError(unknown("array", name, self._logs))

    def __contains__(self, name: str) -> bool:
        return name.removeprefix("/") in self._logs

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
    ) -> ArrayLog:
        """An array whose n-th row given is step n, at time t0 + n dt.

        It keeps the steps divisible by `every` with start < t <= stop, and of each the columns
        whose ids are in `select`, reduced by "mean", "sum" or weights.
        """
        name = clean_name(name)
        spec, chosen = settings.plan_array(
            name,
            shape,
            dtype,
            self._compression_of(name),
            dt=self._dt if dt is None else dt,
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
        )
        return self._create(ArrayLog, spec, chosen)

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
    ) -> SpikeLog:
        """Takes each neuron's spike count for every step, and stores events."""
        name = clean_name(name)
        size = whole_number(f"{name}: size", size, 1)
        chosen = choose(name, (size,), np.dtype(bool), ids, select)
        clock = settings.make_clock(name, self._dt if dt is None else dt, t0, 1, start, stop)
        dtype = event_dtype(chosen.width)
        spec = SpikeSpec(name, dtype, clock=clock, given_shape=(size,), columns=chosen.width)
        return self._create(SpikeLog, spec, chosen)

    def create_table(self, name: str, dtype: DTypeLike) -> TableLog:
        """Takes one structured record for every step."""
        name, dtype = clean_name(name), np.dtype(dtype)
        spec = TableSpec(name, record_dtype(name, dtype), clock=Clock(self._dt))
        return self._create(TableLog, spec, Selection((), dtype))

    def create_ragged(self, name: str, dtype: DTypeLike) -> RaggedLog:
        """Takes one vector of any length for every step."""
        name = clean_name(name)
        dtype = numeric_dtype(f"{name}: dtype", dtype)
        group = RaggedSpec(name, dtype, clock=Clock(self._dt))
        parts = [
            RaggedValuesSpec(f"{name}/values", dtype),
            RaggedOffsetsSpec(f"{name}/offsets", np.dtype(np.int64)),
        ]
        with self._lock:
            self._ring.check(name)
            specs = [group, *(self._complete(part, part.dtype) for part in parts)]
            channels = self._registry.create(specs, [part.dtype for part in parts])
            attrs = self._attributes(name)
            values, offsets = (
                ArrayLog(
                    self._ring, channel, Selection((), channel.dtype), attrs, self._staging_for
                )
                for channel in channels
            )
            log = self._logs[name] = RaggedLog(name, values, offsets)
        return log

    def write(self, name: str, array: ArrayLike | Mapping[str, Any]) -> None:
        """Stores a fixed array, or a nested dict of them. It is committed on return."""
        name = clean_name(name)
        self._write(name, list(fixed_items(name, array, self._compression)))

    def flush(self) -> None:
        """Returns when every earlier row is safe from any process's death, and can be read."""
        self._ring.check("flush")
        if self._staging:
            self._staging.drain()
        with self._lock:
            self._ring.check("flush")
            self._ring.request("commit")

    def close(self) -> None:
        """Returns when every row is on disk, in a plain HDF5 file."""
        if self._closed:
            return
        with self._lock:
            if self._closed:
                return
            self._ring.refuse("is closed")
            for log in self._logs.values():
                log._wait_for_appends()
            if self._staging:
                self._staging.close()
                self._staging = None
            self._closed = True
            lifetime.open_loggers.discard(self)
            try:
                self._ring.request("close")
                self._ring.raise_failure()
            finally:
                for log in self._logs.values():
                    log._release()
                self._ring.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _disown(self) -> None:
        """In a forked child, where another thread may have held any lock."""
        self._closed = True
        self._ring.refuse("belongs to the process that this one was forked from")
        for owner in (self, *self._logs.values()):
            owner._lock = threading.RLock()

    def _create_private(self, name: str, width: int, **options: Any) -> ArrayLog:
        """Under a name that is closed to users."""
        planned = settings.plan_array(name, width, "float64", None, dt=self._dt, **options)
        return self._create(ArrayLog, *planned)

    def _write(self, name: str, items: list[Item]) -> None:
        with self._lock:
            self._ring.check(name)
            self._registry.write(name, items)

    def _attributes(self, name: str) -> Attributes:
        return Attributes(self._ring, name, self._registry.catalog.attrs.setdefault(name, {}))

    def _compression_of(self, name: str) -> str | None:
        stored = self._registry.resumable(name)
        return self._compression or (stored.spec.compression if stored else None)

    def _complete(self, spec: Spec, given: np.dtype) -> Spec:
        """Fills in the compression and the chunks: the stored ones, or ones that fit the buffer."""
        stored = self._registry.resumable(spec.name)
        most_rows = max(4096, 16 * spec.columns if isinstance(spec, SpikeSpec) else 0)
        chunk = spec.chunk or (stored and stored.spec.chunk)
        chunk = chunk or choose_chunk(
            spec.shape, given.itemsize, self._ring.fair_band_bytes(), most_rows
        )
        return replace(spec, chunk=chunk, compression=self._compression_of(spec.name))

    def _create(self, kind: type[ArrayLog], spec: Spec, chosen: Selection) -> Any:
        vectors: list[Item] = []

        def named(values: np.ndarray | None) -> str | None:
            if values is not None:
                vectors.append(vector_item(values))
            return None if values is None else vectors[-1][0].spec.name

        if chosen.reduce and isinstance(spec, TraceSpec):
            stored = named(chosen.ids), named(chosen.weights)
            spec = replace(spec, reduction=Reduction(chosen.reduce, chosen.width, *stored))
        else:
            spec = replace(spec, ids=named(chosen.ids))
        in_ring = spec.dtype if kind is SpikeLog else chosen.kept_dtype
        with self._lock:
            self._ring.check(spec.name)
            (channel,) = self._registry.create([self._complete(spec, in_ring)], [in_ring], vectors)
            attrs = self._attributes(spec.name)
            self._logs[spec.name] = kind(self._ring, channel, chosen, attrs, self._staging_for)
            return self._logs[spec.name]

    def _staging_for(self, name: str, rows: DeviceArray, stream: int) -> Staging:
        with self._staging_lock:
            if self._staging:
                self._staging.require_own(name, rows)
            context = self._staging.context if self._staging else Context.owning(rows.pointer)
            with context:
                refuse_capture(stream, name)  # before anything is allocated
            if self._staging is None:
                # The writer takes up to an interval of its own on top.
                self._staging = Staging(self._ring, context, self._interval / 2)
                lifetime.close_first_at_exit()
            return self._staging
