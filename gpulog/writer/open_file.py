"""The writer's end of one logger: moves rows from the shared memory into its store."""

import contextlib
import errno
import functools
import mmap
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpulog import native
from gpulog.errors import DamageError
from gpulog.format.bands import Band, layout_of
from gpulog.format.catalog import Node
from gpulog.format.clock import Clock
from gpulog.format.kinds import RaggedOffsetsSpec, stored_gaps, stored_members
from gpulog.format.locks import SILENCE
from gpulog.format.marker import process_name
from gpulog.format.provenance import PROVENANCE, Facts
from gpulog.format.sources import NodeSource
from gpulog.format.spec import VECTORS
from gpulog.writer import messages, resuming, windows
from gpulog.writer.attendance import Attendance, blank
from gpulog.writer.checkpoints import CheckpointWriter
from gpulog.writer.lookout import Lookout
from gpulog.writer.messages import Answer, Done, News, Refused, Request
from gpulog.writer.notes import Notes, PendingTrials
from gpulog.writer.opening import claim, open_store
from gpulog.writer.step_counter import StepCounter, WindowCounter
from gpulog.writer.store import Options

_PULSE = SILENCE / 6  # seconds between two signs of life


@dataclass
class _Channel:
    node: Node
    layout: native.BandLayout
    counter: StepCounter | WindowCounter
    attendance: Attendance | None = None  # of a batch


class OpenFile:
    def __init__(
        self, request: messages.Open, memory: int, driver: int, tell: Callable[[News], None]
    ) -> None:
        try:
            mapping = mmap.mmap(memory, 0)
        except OSError as error:
            if error.errno == errno.EMFILE:
                raise
            raise MemoryError(f"the writer has no room for buffer_bytes: {error}") from None
        self._memory, self._buffer = np.frombuffer(mapping, np.uint8), native.BufferReader(mapping)
        options = Options(request.sync, process_name(driver))
        self._file = claim(request)
        with contextlib.ExitStack() as undo:
            undo.callback(self._file.close)
            self._store, self._resumption, self._windows = open_store(request, self._file, options)
            undo.pop_all()
        self._notes, self._trials = Notes(memory, len(mapping)), PendingTrials()
        self._checkpoints = CheckpointWriter(self._store)
        self._tell, self._told_bytes = tell, 0
        self._tail_bytes = 0  # by which the tails have grown since the file was opened
        self._lookout, self._checks_values = Lookout(), request.checks_values
        self._channels: dict[int, _Channel] = {}
        self._with_cut_windows: set[int] = set()  # channels, since the last commit
        self._numbers: dict[str, int] = {}
        self._staged: dict[str, Node] = {}
        self._stage_number = 0
        self._interval = request.flush_interval
        self._commit_due = time.monotonic() + self._interval
        self._pulse_due = time.monotonic() + _PULSE

    @property
    def due(self) -> float:
        return min(self._commit_due, self._pulse_due)

    @property
    def is_writing(self) -> bool:
        return self._store.chunks.holds_bands

    def describe(self, warnings: list[str]) -> Done:
        """The answer to `Open`."""
        catalog, resumption, self._resumption = self._store.catalog, self._resumption, None
        nodes = {name: Node(n.spec, n.rows, n.steps) for name, n in catalog.nodes.items()}
        opened = Done(replace(catalog, nodes=nodes), warnings, windows=self._windows)
        if resumption and resumption.kept:
            opened.state, opened.trial = resumption.state, resumption.kept[-1].trial
        return opened

    def work(self, has_new_bands: bool) -> Answer:
        """Between requests. Looking for bands takes time for each array, so only when told."""
        numbers = self._buffer.with_full_bands() if has_new_bands else []
        for number in numbers:
            channel, counts = self._channels[number], self._buffer.counts(number)
            if channel.attendance:  # which must know the members and the steps of these rows
                self._read_notes()
                channel.counter.whole_steps(*counts)
                self._store_gaps(channel)
            self._write_full_bands(number, counts[0])
        if not numbers and self.is_writing:
            self._store.chunks.finish_oldest()
        if time.monotonic() >= self._pulse_due:
            self._store.show_life()
            self._pulse_due = time.monotonic() + _PULSE
        # After a bad row, another array's tail may hold an earlier one.
        if time.monotonic() >= self._commit_due or self._lookout.bad_rows:
            self._commit()
        return Done()

    def handle(self, request: Request) -> Answer:
        """An exception means that the file has failed."""
        match request:
            case messages.Commit():
                self._commit()
            case messages.Stage(number, nodes):
                self._stage_number = number
                return self._stage(nodes)
            case messages.StageRows(self._stage_number, name, rows) if name in self._staged:
                self._store.add_band(self._staged[name], rows)
            case messages.Publish(self._stage_number, channels, syncs):
                self._publish(channels)
                if syncs:
                    self._store.sync()
            case messages.Publish():
                return Refused(InterruptedError())
            case messages.SetAttribute(name, key, value):
                self._set_attr(name, key, value)
            case messages.RemoveAttribute(name, key):
                self._set_attr(name, key)
            case messages.AddFacts(facts):
                self._add_facts(facts)
            case messages.ReadRows(name, first, end):
                return self._read(name, first, end)
            case messages.Checkpoint():
                self._catch_up_all()
                self._checkpoints.add(request)
                self._commit()
            case messages.Close(is_orphaned, is_finished, open_windows):
                self._windows = self._windows | open_windows
                self._close(is_orphaned, is_finished)
        return Done()

    def _read(self, name: str, first: int, end: int) -> Answer:
        try:
            source = NodeSource(self._file, self._store.catalog.nodes[name])
            return Done(rows=source.rows(first, end))
        except DamageError as error:
            return Refused(error)

    def _close(self, is_orphaned: bool, is_finished: bool) -> None:
        if is_orphaned:
            self._store.announce_closing()
        self._commit(is_last=True)
        windows.store_open(self._store, windows.keep_or_cut(self._store, self._windows))
        self._store.catalog.is_orphaned = is_orphaned
        if is_finished:
            resuming.protect(self._store.catalog, resuming.FINISHED)
        self._tail_bytes -= sum(channel.node.tail.nbytes for channel in self._channels.values())
        self._store.close()
        self._send_news()
        self._file.close()

    def abandon(self) -> None:
        with contextlib.suppress(Exception), self._file:  # NFS repeats a failure at each close
            self._store.abandon()

    def _set_attr(self, name: str, key: str, *value: Any) -> None:
        """An array without a step is still being made, and reaches the disk with its first rows."""
        self._prepare_journal()
        self._store.set_attr(name, key, *value)
        self._checkpoints.note_attr(name, key)
        if not name or self._store.catalog.nodes[name].steps:
            self._store.sync()

    def _add_facts(self, facts: Facts) -> None:
        self._prepare_journal()
        *_, (key, known) = self._store.catalog.attrs[PROVENANCE].items()
        self._store.set_attr(PROVENANCE, key, known | facts)

    def _band(self, channel: _Channel, slot: int, rows: int) -> Band:
        memory = self._memory[slot : slot + channel.layout.nbytes]
        return Band(channel.node.spec, channel.layout, memory, rows)

    def _write_full_bands(self, number: int, rows: int) -> None:
        channel = self._channels[number]
        release = functools.partial(self._buffer.release_band, number)
        while (slot := self._buffer.take_band(number, rows)) >= 0:
            band = self._band(channel, slot, channel.node.spec.height)
            if self._look_and_blank(channel, band):
                done = release
            elif band.spec.compression == "delta":  # whose encoder spares the lookout its pass
                done = functools.partial(self._look_and_release, band, number)
            else:
                self._lookout.look(band)
                done = release
            self._store.chunks.write_band(channel.node, band, done)

    def _look_and_blank(self, channel: _Channel, band: Band) -> bool:
        """Only if its new rows lack members, whose NaN the lookout must not see."""
        if not channel.attendance or (absent := channel.attendance.absent_in(band)) is None:
            return False
        self._store.chunks.finish_encodings()
        self._lookout.look(band)
        blank(band, absent)
        return True

    def _look_and_release(self, band: Band, number: int) -> None:
        self._lookout.look(band)
        self._buffer.release_band(number)

    def _commit(self, is_last: bool = False) -> None:
        self._commit_due = time.monotonic() + self._interval
        self._catch_up_all(is_last)
        self._store.commit()
        self._send_news()

    def _catch_up_all(self, is_last: bool = False) -> None:
        """The notes are read after the counts, so that they have every gap among those steps."""
        counts = {number: self._buffer.counts(number) for number in self._buffer.take_changed()}
        self._read_notes()
        while self._with_cut_windows:
            node = self._channels[number := self._with_cut_windows.pop()].node
            counts.setdefault(number, (node.rows, node.steps, 0))
        for number, own in counts.items():
            self._catch_up(self._channels[number], number, *own)
        if trials := self._trials.take_whole(self._store.catalog, is_last):
            self._store.add_trials(trials)

    def _read_notes(self) -> None:
        for note in self._notes.take():
            match note:
                case ["gap", number, first, last]:
                    self._channels[number].counter.add_skip(first, last)
                    if first == last:  # it cuts a window, and changes no count
                        self._with_cut_windows.add(number)
                case ["members", number, step, count]:
                    if attendance := self._channels[number].attendance:
                        attendance.note_members(step, count)
                case ["clock", name, clock]:
                    self._store.set_clock(name, Clock(**clock))
                case ["trial", needs, trial]:
                    self._trials.add(needs, trial)

    def _store_gaps(self, channel: _Channel) -> None:
        spec, gaps = channel.node.spec, channel.counter.take_gaps()
        if gaps and isinstance(spec, RaggedOffsetsSpec):
            self._store.add_gaps(spec.name.rpartition("/")[0], np.subtract(gaps, 1))
        elif gaps:
            self._store.add_gaps(spec.name, gaps)
            if channel.attendance:
                channel.attendance.note_gaps(gaps)

    def _catch_up(self, channel: _Channel, number: int, rows: int, *steps: int) -> None:
        """Brings a node's counts, gaps and tail up to those of its channel."""
        node, counts = channel.node, (rows, channel.counter.whole_steps(rows, *steps))
        self._store_gaps(channel)
        if counts == (node.rows, node.steps):
            return
        self._write_full_bands(number, rows)
        self._tail_bytes -= node.tail.nbytes
        node.rows, node.steps, node.tail = *counts, np.empty(0)
        if extra := rows % node.spec.height:
            node.tail = self._band(channel, self._buffer.next_slot(number), extra)
            self._store.chunks.finish_encodings()  # the lookout takes a node's bands in order
            if not self._look_and_blank(channel, node.tail):
                self._lookout.look(node.tail)
        if channel.attendance and (changes := channel.attendance.take_changes(node.steps)):
            self._store.add_members(node.spec.name, changes)
        self._tail_bytes += node.tail.nbytes
        self._store.note_change(node)

    def _send_news(self) -> None:
        news = News(max(0, self._store.chunks.written_bytes + self._tail_bytes))
        if self._lookout.bad_rows:
            news.not_finite = self._lookout.conclude(self._store.catalog, self._file)
            self._checks_values = False
        if news != News(self._told_bytes):
            self._told_bytes = news.written_bytes
            self._tell(news)

    def _prepare_journal(self) -> None:
        """A new one needs the tails as they are now, which only a commit finds."""
        if self._store.has_moved():
            self._commit()

    def _stage(self, nodes: list[Node]) -> Answer:
        self._store.discard_unpublished()
        self._staged, stored = {}, self._store.catalog.nodes
        # Vectors of ids are named after their content, and shared.
        shared = {n.spec.name for n in nodes if n.spec.name.startswith(VECTORS)} & stored.keys()
        nodes = [node for node in nodes if node.spec.name not in shared]
        try:
            for node in nodes:
                self._store.check(node)
        except ValueError as error:
            return Refused(error)
        for node in nodes:
            self._store.add(node)
            self._staged[node.spec.name] = node
        return Done()

    def _counter_for(self, node: Node) -> StepCounter | WindowCounter:
        if not (node.spec.clock and node.spec.clock.over):
            return StepCounter(node)
        return WindowCounter(node, self._store.last_gap_end(node.spec.name))

    def _publish(self, channels: dict[str, int]) -> None:
        self._prepare_journal()
        self._store.publish(list(self._staged.values()))
        self._staged = {}
        for name, number in channels.items():
            node = self._store.catalog.nodes[name]
            if name in self._numbers:  # by a call that Ctrl-C cut short
                self._buffer.detach(self._numbers[name])
                del self._channels[self._numbers[name]]
            if self._checks_values:
                self._lookout.follow(node)
            channel = _Channel(node, layout_of(node.spec), self._counter_for(node))
            if node.spec.batch:
                stored = self._store.catalog, self._file, name
                channel.attendance = Attendance(node, stored_gaps(*stored), stored_members(*stored))
            self._channels[number], self._numbers[name] = channel, number
            self._buffer.attach(number, channel.layout)
            if len(node.tail):
                band = self._band(channel, self._buffer.next_slot(number), 0)
                band.fill(node.tail[:])
                node.tail = band
        if self._store.has_many_unchunked:
            self._commit()
