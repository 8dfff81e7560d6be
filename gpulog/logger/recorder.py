"""What stands behind a `Logger`. gpulog's other packages log through this."""

import contextlib
import errno
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gpulog import native
from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.context import Context
from gpulog.cuda.driver import CudaError
from gpulog.errors import WriteError, unknown
from gpulog.format.checkpoints import STATES
from gpulog.format.kinds import (
    CheckpointsSpec,
    RaggedOffsetsSpec,
    RaggedSpec,
    RaggedValuesSpec,
    Reduction,
    SpikeSpec,
    TableSpec,
    TraceSpec,
)
from gpulog.format.spec import CHUNK_BYTES, PRIVATE, Spec, choose_chunk
from gpulog.format.states import unpack_state
from gpulog.format.windows import pack_windows
from gpulog.interrupts import noting_ctrl_c
from gpulog.logger import checkpoints, lifetime, settings
from gpulog.logger.appenders import Appender, TableAppender
from gpulog.logger.attributes import Attributes
from gpulog.logger.captures import Captures
from gpulog.logger.connection import Connection
from gpulog.logger.device_buffer import DeviceBuffer
from gpulog.logger.fixed import Item, record_dtype, vector_item
from gpulog.logger.handles import Handles
from gpulog.logger.health import Health
from gpulog.logger.host_buffer import HostBuffer
from gpulog.logger.probes import make_probe
from gpulog.logger.ragged import RaggedAppender
from gpulog.logger.registry import Registry
from gpulog.logger.selection import Selection, numeric_dtype, storable_dtype
from gpulog.logger.spikes import SpikeAppender
from gpulog.logger.timekeeper import Timekeeper
from gpulog.logger.trials import Trials
from gpulog.logger.windows import WindowAppender, open_windows_of
from gpulog.writer.messages import Checkpoint, Commit, Open

AppenderT = TypeVar("AppenderT", bound=Appender)
_REMEMBERED = f"{PRIVATE}/remembered"  # in a checkpoint's state


def _uncaught_error() -> int | None:
    """Tells the last one that Python has printed from others, without keeping it alive."""
    return id(sys.last_value) if hasattr(sys, "last_value") else None


class Recorder:
    """Its names have been checked, so they may be ones that are closed to users."""

    def __init__(self, request: Open, compression: str | None, budget: int) -> None:
        self.path, self.dt, self.compression = request.path, request.dt, compression
        self.appenders: dict[str, Appender | RaggedAppender] = {}
        self._interval = request.flush_interval
        self.is_resumed, self._checks_values = request.mode == "resume", request.checks_values
        self._earlier_error = _uncaught_error()
        self._lock, self._device_lock = threading.RLock(), threading.RLock()
        self._device_buffer: DeviceBuffer | None = None
        self._states: Appender | None = None  # of the checkpoints
        self._captures, self._reports = Captures(), list[str]()
        self.source_checks: list[Callable[[], None]] = []  # each raises if its rows were wrong
        self.is_closed = False
        lifetime.vacate(request.path)
        self.connection = connection = Connection(lifetime.shared_writer(), request.path)
        letter = None
        try:
            self.buffer = HostBuffer(connection, budget)
            opened = connection.wait_for(letter := connection.post(request, self.buffer.files))
        except BaseException as error:
            if letter and letter.answer:  # until then, its files may still have to be sent
                self.buffer.release()
            self._give_up(error)
            raise
        assert opened.catalog is not None
        self.warnings, self.catalog = opened.warnings, opened.catalog
        self.restored = None if opened.state is None else unpack_state(opened.state)
        self._earlier: dict[str, Any] = self.restored.pop(_REMEMBERED, {}) if self.restored else {}
        self._remembered: dict[str, Any] = {}
        self._stored_windows = opened.windows  # of arrays that have not been continued
        self.registry = Registry(connection, self.buffer, self.catalog, self.is_resumed)
        self.timekeeper = Timekeeper(connection, self.buffer, self.appenders, self.catalog)
        self.trials = Trials(connection, self.buffer, self.appenders, self.timekeeper, opened.trial)
        self.health = Health(connection, self.buffer, self.appenders, request.checks_values)
        self.handles = Handles(connection, self.buffer, self.timekeeper)
        lifetime.open_recorders.add(self)

    def _give_up(self, error: BaseException) -> None:
        self.connection.post_close()  # if this was interrupted, the writer may yet open the file
        self.connection.withdraw()
        is_busy = isinstance(error, OSError) and error.errno == errno.EBUSY
        if is_busy and any(other.path == self.path for other in list(lifetime.open_recorders)):
            reason = "in use by another Logger of this process; call its close(), or restart Python"
            raise OSError(errno.EBUSY, reason, str(self.path)) from None

    def attributes(self, name: str, lease: lifetime.Lease) -> Attributes:
        return Attributes(self.connection, name, self.catalog.attrs.setdefault(name, {}), lease)

    @property
    def time(self) -> float:
        return self.timekeeper.axis.time

    def remember(self, key: str, value: Any) -> Any:
        """Gives `value` back or, once after a resume, the one that it got before the checkpoint."""
        self._remembered[key] = self._earlier.pop(key, value)
        return self._remembered[key]

    def _with_times(self, name: str, options: dict[str, Any]) -> dict[str, Any]:
        """Fills in `dt`, and the `t0` of a stored array, which a resumed script cannot know."""
        stored = self.registry.resumable(name)
        dt, t0 = options.get("dt"), options.get("t0")
        if stored and stored.spec.clock and (t0 is None or self.is_resumed):
            t0 = stored.spec.clock.t0
        return options | {"dt": self.dt if dt is None else dt, "t0": t0}

    def _placed(self, spec: Spec, has_t0: bool) -> Spec:
        assert spec.clock is not None
        stored = self.registry.resumable(spec.name)
        if stored and (own := stored.spec.clock):
            return replace(spec, clock=replace(spec.clock, origin=own.origin, late=own.late))
        return replace(spec, clock=self.timekeeper.axis.placed(spec.clock, has_t0))

    def create_array(self, name: str, shape: Any, dtype: Any, **options: Any) -> Appender:
        compression, timed = self._compression_of(name), self._with_times(name, options)
        spec, chosen = settings.plan_array(name, shape, dtype, compression, **timed)
        kind: type[Appender] = WindowAppender if chosen.over else Appender
        return self._create(kind, spec, chosen, options.get("t0") is not None)

    def create_spikes(self, name: str, size: Any, **options: Any) -> SpikeAppender:
        spec, chosen = settings.plan_spikes(name, size, **self._with_times(name, options))
        return self._create(SpikeAppender, spec, chosen, options.get("t0") is not None)

    def create_table(self, name: str, dtype: np.dtype, **options: Any) -> TableAppender:
        clock = settings.make_clock(name, self._with_times(name, options))
        spec = TableSpec(name, record_dtype(name, dtype), clock=clock)
        return self._create(
            TableAppender, spec, Selection((), dtype), options.get("t0") is not None
        )

    def create_ragged(self, name: str, dtype: Any, **options: Any) -> RaggedAppender:
        dtype, has_t0 = numeric_dtype(f"{name}: dtype", dtype), options.get("t0") is not None
        clock = settings.make_clock(name, self._with_times(name, options))
        group = self._placed(RaggedSpec(name, storable_dtype(dtype), clock=clock), has_t0)
        values = RaggedValuesSpec(group.holders[0], group.dtype)
        offsets = RaggedOffsetsSpec(group.holders[1], np.dtype(np.int64))
        with self._lock:
            self.connection.check(name)
            specs = [self._complete(values), self._complete(offsets)]
            channels = self.registry.create([group, *specs])
            parts = [
                Appender(self.connection, spec, channel, Selection((), given), self._on_device)
                for spec, channel, given in zip(
                    specs, channels, (dtype, offsets.dtype), strict=True
                )
            ]
            appender = RaggedAppender(name, group.clock or clock, *parts)
            self.timekeeper.enrol(appender, has_t0)
            self.appenders[name] = appender
        return appender

    def fixed_size_array(self, name: str, user: str) -> Appender:
        if name not in self.appenders:
            raise KeyError(
                unknown("array", name, self.appenders) + f"; create it before the {user}"
            )
        if not isinstance(appender := self.appenders[name], Appender):
            raise TypeError(f"{name} is ragged, but a {user}'s sources keep their size")
        return appender

    def probe(self, sources: Mapping[str, Any]) -> native.Probe:
        self.connection.check("probe")
        found = {self.fixed_size_array(name, "probe"): source for name, source in sources.items()}
        return make_probe(found, self._captures)

    def write(self, name: str, items: Sequence[Item], syncs: bool = True) -> None:
        """Without `syncs`, they reach the disk with the next commit."""
        with self._lock:
            self.connection.check(name)
            self.registry.write(name, items, syncs)
        self.health.look_at(items)

    @contextlib.contextmanager
    def _with_all_rows(self, who: str) -> Iterator[None]:
        """Goes around a commit. By then every earlier row is in the shared memory."""
        self.connection.check(who)
        began = time.monotonic()
        try:
            for appender in list(self.appenders.values()):
                appender.finish_step()
            self.handles.catch_up()
            if device_buffer := self._device_buffer:
                device_buffer.drain()
                self._collect_reports(device_buffer)
            with self._lock:
                self.connection.check(who)
                yield
        finally:
            self.health.flush_seconds += time.monotonic() - began

    def flush(self) -> None:
        with self._with_all_rows("flush"):
            self.connection.request(Commit())
        self._raise_unreported()
        self.health.report()

    def checkpoint(self, state: Any, time: float | None = None) -> None:
        """`time` is for a simulation that knows its own, though it may record nothing."""
        self.connection.check("checkpoint")
        self.timekeeper.refuse_replay("checkpoint")
        if isinstance(state, Mapping) and (own := self._earlier | self._remembered):
            state = {**state, _REMEMBERED: own}
        pieces = checkpoints.packed(state)
        if self._checks_values:
            self.flush()  # which may raise, and so keeps a broken state from being stored
        self.handles.catch_up()
        windows = self._stored_windows | open_windows_of(list(self.appenders.values()))
        with self._with_all_rows("checkpoint"):
            self._raise_unreported()
            steps = {name: array.steps for name, array in list(self.appenders.items())}
            time, trial = self.time if time is None else time, self.trials.for_checkpoint()
            states = self._states or self._open_states()
            windows_place = checkpoints.log_state(states, pack_windows(windows))
            place = checkpoints.log_state(states, pieces)
            self.connection.request(Checkpoint(time, place, steps, trial, windows_place))

    def _open_states(self) -> Appender:
        stored, band_bytes = self.registry.resumable(STATES), self.buffer.fair_band_bytes()
        chunk = choose_chunk((), 1, band_bytes, CHUNK_BYTES)
        spec = stored.spec if stored else CheckpointsSpec(STATES, chunk=chunk, full_height=chunk[0])
        chosen = Selection((), spec.dtype)
        with noting_ctrl_c() as pressed:  # or its name could be taken, and no checkpoint work
            (channel,) = self.registry.create([spec])
            self._states = Appender(self.connection, spec, channel, chosen, self._on_device)
        if pressed:
            raise KeyboardInterrupt
        return self._states

    def close(self) -> None:
        """The run has finished, unless an exception is under way or has ended it."""
        is_new = _uncaught_error() != self._earlier_error
        self.close_after(getattr(sys, "last_value", None) if is_new else sys.exception())

    def close_after(self, error: BaseException | None) -> None:
        """Every step can be done again, so a call that was interrupted is finished by the next."""
        if self.is_closed:
            return
        self._stop_appending()  # without the lock, which a thread in a replay may ask for
        with self._lock:
            if self.is_closed:
                return
            self.health.stop_clock()
            if self._device_buffer:
                self._device_buffer.close()
                self._collect_reports(self._device_buffer)
                self._captures.release()
            is_finished = error is None or (isinstance(error, SystemExit) and not error.code)
            closing = self.connection.post_close(
                is_finished, open_windows_of(self.appenders.values())
            )
            self.timekeeper.axis.freeze()
            for appender in self.appenders.values():
                appender.release()
            self.buffer.release()  # which takes a while, so beside the writer's work
            closing.wait()
            self.connection.withdraw()
            lifetime.open_recorders.discard(self)
            self.is_closed = True
            self.handles.close()
            self.connection.wait_for(closing)
            self.connection.raise_failure()
            self._raise_unreported()
            self.health.warn_of_waiting()
            self.health.report()

    def _stop_appending(self) -> None:
        for appender in list(self.appenders.values()) if self.connection.is_usable else ():
            with contextlib.suppress(WriteError):  # which closing raises in the end
                appender.finish_step()
        self.connection.refuse("is closed")
        with self._device_lock:  # a call in another thread has to end first
            pass
        for appender in list(self.appenders.values()):
            appender.wait_for_other_calls()
        self.handles.catch_up()
        self._captures.end_replays()

    def _collect_reports(self, buffer: DeviceBuffer) -> None:
        """Of the faults that cost no other array a row."""
        self._reports += iter(buffer.take_report, "")
        with contextlib.suppress(CudaError):  # a context that has failed launches nothing
            self._reports += filter(None, [self._captures.find_faults(buffer.context)])

    def _raise_unreported(self) -> None:
        for check in self.source_checks:
            check()
        if self._reports:
            reasons, self._reports = "; ".join(self._reports), []
            raise WriteError(errno.EINVAL, reasons, str(self.path))

    def disown(self) -> None:
        """In a forked child, where another thread may have held any lock."""
        self.is_closed, self._lock = True, threading.RLock()
        self.connection.refuse("belongs to the process that this one was forked from")
        for appender in self.appenders.values():
            if isinstance(appender, RaggedAppender):
                appender.lock = threading.RLock()

    def _compression_of(self, name: str) -> str | None:
        stored = self.registry.resumable(name)
        return self.compression or (stored.spec.compression if stored else None)

    def _complete(self, spec: Spec) -> Spec:
        """Fills in the compression and the chunks: the stored ones, or ones that fit the buffer."""
        spec = replace(spec, compression=spec.codec_for(self._compression_of(spec.name)))
        if stored := self.registry.resumable(spec.name):
            fitted = (stored.rows, *stored.spec.chunk[1:]) if stored.spec.full_height else ()
            return replace(spec, chunk=stored.spec.chunk) if spec.chunk in ((), fitted) else spec
        if spec.chunk:
            return spec
        neurons = spec.columns * (spec.batch or 1) if isinstance(spec, SpikeSpec) else 0
        most_rows = max(4096, 16 * neurons)
        band_bytes, itemsize = self.buffer.fair_band_bytes(), spec.dtype.itemsize
        chunk = choose_chunk(spec.shape, itemsize, band_bytes, most_rows, spec.compression)
        return replace(spec, chunk=chunk, full_height=chunk[0])

    def _create(
        self, kind: type[AppenderT], spec: Spec, chosen: Selection, has_t0: bool
    ) -> AppenderT:
        vectors: list[Item] = []

        def named(values: np.ndarray | None) -> str | None:
            if values is not None:
                vectors.append(vector_item(values))
            return None if values is None else vectors[-1][0].spec.name

        if chosen.reduce and isinstance(spec, TraceSpec):
            stored = named(chosen.ids), named(chosen.weights)
            reduction = Reduction(chosen.reduce, chosen.width, *stored, chosen.electrodes)
            spec = replace(spec, reduction=reduction)
        else:
            spec = replace(spec, ids=named(chosen.ids))
        if coords := chosen.coords:
            spec = replace(spec, coords={key: str(named(own)) for key, own in coords.items()})
            chosen = replace(chosen, coords=None)  # or the appender would keep them in memory
        with self._lock:
            self.connection.check(spec.name)
            spec = self._placed(self._complete(spec), has_t0)
            (channel,) = self.registry.create([spec], vectors)
            appender = kind(self.connection, spec, channel, chosen, self._on_device)
            if isinstance(appender, WindowAppender):
                appender.go_on_from(self._stored_windows.get(spec.name))
            self.timekeeper.enrol(appender, has_t0)
            self.trials.tell_members(appender)
            self.appenders[spec.name] = appender
            self._stored_windows.pop(spec.name, None)
            self.trials.cut_windows_at_start([spec.name])
        return appender

    def _on_device(self, name: str, rows: DeviceArray, stream: int) -> DeviceBuffer:
        self.connection.check(name)
        with self._device_lock:
            self.connection.check(name)
            buffer = self._device_buffer
            context = buffer.context if buffer else Context.owning(rows.pointer)
            context.require_own(rows.pointer, f"{name}: the row", "the logger's first device row")
            with context:
                if native.is_capturing(stream):  # before anything is allocated
                    raise RuntimeError(f"{name}: {native.CAPTURE_ADVICE}")
            if buffer is None:
                lifetime.close_first_at_exit()
                # The writer takes up to an interval of its own on top.
                buffer = DeviceBuffer(self.connection, self.buffer, context, self._interval / 2)
                self._device_buffer = buffer
            if self.is_closed:  # by a signal handler
                buffer.close()
                self.connection.check(name)
            buffer.start()
            return buffer
