"""Notes which steps each array is given in a trial, and leaves the note for the writer."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from typing import Any

from gpulog.format.catalog import Catalog
from gpulog.format.trials import Trial, span_of
from gpulog.logger.appenders import Appender
from gpulog.logger.attributes import storable
from gpulog.logger.connection import Connection
from gpulog.logger.host_buffer import HostBuffer
from gpulog.logger.ragged import RaggedAppender


class Trials:
    def __init__(
        self,
        connection: Connection,
        buffer: HostBuffer,
        arrays: Mapping[str, Appender | RaggedAppender],
        catalog: Catalog,
    ) -> None:
        self._connection, self._buffer, self._arrays = connection, buffer, arrays
        self._catalog, self.is_open = catalog, False
        self.steps_before: dict[str, int] = {}  # of each array, when the last trial began

    @contextlib.contextmanager
    def trial(self, labels: dict[str, Any]) -> Iterator[None]:
        self._connection.check("trial")
        if self.is_open:
            raise RuntimeError("a trial cannot begin inside another trial: end that one first")
        if taken := labels.keys() & {"start", "stop"}:
            raise ValueError(f"a label cannot be called {min(taken)!r}: each trial has that time")
        labels = {key: storable(f"label {key!r}", value) for key, value in labels.items()}
        self._refuse_replay()
        captured = self._captured_samples()
        before = self.steps_before = {n: array.steps for n, array in list(self._arrays.items())}
        try:
            self.is_open = True
            yield
        finally:
            self.is_open = False
        self._connection.check("trial")
        self._refuse_replay()
        is_empty = all(
            a.steps == before.get(n, a.earlier_steps) for n, a in list(self._arrays.items())
        )
        if is_empty and self._captured_samples() > captured:
            raise RuntimeError(
                "a trial's samples were only captured, and are no steps yet; "
                "put `with log.trial():` around `with probe.replay():`"
            )
        self._end(labels, before)

    def _fixed_size_arrays(self) -> list[Appender]:
        return [array for array in list(self._arrays.values()) if isinstance(array, Appender)]

    def _captured_samples(self) -> int:
        return sum(array.captured_samples for array in self._fixed_size_arrays())

    def _refuse_replay(self) -> None:
        if any(array.is_replaying for array in self._fixed_size_arrays()):
            raise RuntimeError(
                "a trial cannot begin or end inside `replay`, whose steps count only at its end; "
                "put `with log.trial():` around `with probe.replay():`"
            )

    def add(self, labels: dict[str, Any], steps: int) -> None:
        """The last `steps` of every array were a trial, which an earlier process may have begun."""
        self._connection.check("trial")
        if self._arrays:
            self._end(labels, {name: array.steps - steps for name, array in self._arrays.items()})

    def _end(self, labels: dict[str, Any], before: dict[str, int]) -> None:
        arrays = dict(self._arrays)
        steps = {
            n: (before.get(n, array.earlier_steps), array.steps) for n, array in arrays.items()
        }
        given = {name: span for name, span in steps.items() if span[1] > span[0]}
        timed = [(arrays[name].clock, *span) for name, span in (given or steps).items()]
        if not timed:  # a continued file has a time before any array is made again
            nodes = self._catalog.nodes.values()
            timed = [(n.spec.clock, n.steps, n.steps) for n in nodes if n.spec.clock]
        trial = Trial(*(span_of(timed) if timed else (0.0, 0.0)), labels, dict(given))
        # The writer stores the trial once these nodes have committed these steps.
        needs = {part.name: part.steps for name in given for part in arrays[name].parts}
        self._buffer.leave_note(json.dumps([needs, vars(trial)]))
