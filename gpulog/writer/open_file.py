"""The writer's end of one logger: moves rows from the shared memory into its store."""

import contextlib
import functools
import mmap
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from gpulog import native
from gpulog.format.bands import Band, layout_of
from gpulog.format.catalog import Catalog, Node
from gpulog.format.marker import process_name
from gpulog.format.spec import VECTORS
from gpulog.writer import messages
from gpulog.writer.lookout import Lookout
from gpulog.writer.messages import Answer, Done, News, Refused, Request
from gpulog.writer.opening import claim, open_store
from gpulog.writer.store import Options
from gpulog.writer.trials import PendingTrials


@dataclass
class _Channel:
    node: Node
    layout: native.BandLayout


class OpenFile:
    def __init__(
        self, request: messages.Open, memory: int, driver: int, tell: Callable[[News], None]
    ) -> None:
        try:
            mapping = mmap.mmap(memory, 0)
        except OSError as error:
            raise MemoryError(f"the writer has no room for buffer_bytes: {error}") from None
        self._memory, self._buffer = np.frombuffer(mapping, np.uint8), native.BufferReader(mapping)
        options = Options(request.sync, mapping, process_name(driver))
        self._file = claim(request.path, request.mode)
        with contextlib.ExitStack() as undo:
            undo.callback(self._file.close)
            self._store = open_store(request.path, self._file, request.dt, request.rewind, options)
            undo.pop_all()
        self._trials = PendingTrials(memory, len(mapping))
        self._tell, self._told_bytes, self._earlier_bytes = tell, 0, 0
        self._lookout, self._checks_values = Lookout(), request.checks_values
        self._channels: dict[int, _Channel] = {}
        self._numbers: dict[str, int] = {}
        self._staged: dict[str, Node] = {}
        self._stage_number = 0
        self._interval = request.flush_interval
        self.due = time.monotonic() + self._interval

    @property
    def is_writing(self) -> bool:
        return self._store.chunks.is_busy

    def describe(self) -> Catalog:
        catalog = self._store.catalog
        nodes = {name: Node(n.spec, n.rows, n.steps) for name, n in catalog.nodes.items()}
        return replace(catalog, nodes=nodes)

    def handle(self, request: Request | None) -> Answer:
        """An exception means that the file has failed."""
        match request:
            case None if time.monotonic() < self.due:
                self._write_what_has_come()
                if self._lookout.bad_rows:  # another array's tail may hold an earlier one
                    self._commit()
            case None | messages.Commit():
                self._commit()
            case messages.Stage(number, nodes):
                self._stage_number = number
                return self._stage(nodes)
            case messages.StageRows(self._stage_number, name, rows) if name in self._staged:
                self._store.chunks.write_rows(self._staged[name], rows)
            case messages.Publish(self._stage_number, channels):
                self._publish(channels)
            case messages.Publish():
                return Refused(InterruptedError())
            case messages.SetAttribute(name, key, value):
                self._prepare_journal()
                self._store.set_attr(name, key, value)
            case messages.RemoveAttribute(name, key):
                self._prepare_journal()
                self._store.set_attr(name, key)
            case messages.Close(is_orphaned):
                if is_orphaned:
                    self._store.announce_closing()
                self._commit(is_last=True)
                self._store.catalog.is_orphaned = is_orphaned
                self._store.close()
                self._send_news()
                self._file.close()
        return Done()

    def abandon(self) -> None:
        self._store.abandon()
        self._file.close()

    def _band(self, channel: _Channel, slot: int, rows: int) -> Band:
        memory = self._memory[slot : slot + channel.layout.nbytes]
        return Band(channel.node.spec, channel.layout, memory, rows)

    def _write_full_bands(self, number: int, rows: int) -> None:
        channel = self._channels[number]
        release = functools.partial(self._buffer.release_band, number)
        while (slot := self._buffer.take_band(number, rows)) >= 0:
            band = self._band(channel, slot, channel.node.spec.height)
            self._lookout.look(band)
            self._store.chunks.write_band(channel.node, band, release)

    def _write_what_has_come(self) -> None:
        numbers = self._buffer.with_full_bands()
        for number in numbers:
            self._write_full_bands(number, self._buffer.counts(number)[0])
        if not numbers:
            self._store.chunks.finish_oldest()

    def _commit(self, is_last: bool = False) -> None:
        self.due = time.monotonic() + self._interval
        for number, channel in self._channels.items():
            node, (rows, *steps) = channel.node, self._buffer.counts(number)
            counts = rows, node.spec.whole_steps(rows, *steps)
            if counts != (node.rows, node.steps):
                self._write_full_bands(number, rows)
                node.rows, node.steps, node.tail = *counts, np.empty(0)
                if extra := rows % node.spec.height:
                    node.tail = self._band(channel, self._buffer.next_slot(number), extra)
                    self._lookout.look(node.tail)
        self._store.commit()
        if trials := self._trials.take_whole(self._store.catalog, is_last):
            self._store.add_trials(trials)
            self._store.commit()
        self._send_news()

    def _send_news(self) -> None:
        tails = sum(channel.node.tail.nbytes for channel in self._channels.values())
        news = News(max(0, self._store.chunks.written_bytes + tails - self._earlier_bytes))
        if self._lookout.bad_rows:
            news.not_finite = self._lookout.conclude(self._store.catalog, self._file)
            self._checks_values = False
        if news != News(self._told_bytes):
            self._told_bytes = news.written_bytes
            self._tell(news)

    def _prepare_journal(self, nodes: Iterable[Node] = ()) -> None:
        """A new one needs the tails as they are now, which only a commit finds."""
        store = self._store
        if store.has_moved() or store.version_with(nodes) > store.catalog.version:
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

    def _publish(self, channels: dict[str, int]) -> None:
        self._prepare_journal(self._staged.values())
        self._store.publish(list(self._staged.values()))
        self._staged = {}
        for name, number in channels.items():
            node = self._store.catalog.nodes[name]
            if name in self._numbers:  # by a call that Ctrl-C cut short
                self._buffer.detach(self._numbers[name])
                del self._channels[self._numbers[name]]
            else:
                self._earlier_bytes += node.tail.nbytes
            if self._checks_values:
                self._lookout.follow(node)
            channel = _Channel(node, layout_of(node.spec))
            self._channels[number], self._numbers[name] = channel, number
            self._buffer.attach(number, channel.layout)
            if len(node.tail):
                band = self._band(channel, self._buffer.next_slot(number), 0)
                band.fill(node.tail[:])
                node.tail = band
