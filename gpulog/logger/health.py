"""How a run is going: its waits, its bytes, and the first value that is not finite."""

import functools
import sys
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpulog.errors import printable
from gpulog.format import findings
from gpulog.format.kinds import default_ids
from gpulog.format.spec import Spec
from gpulog.logger.appenders import Appender
from gpulog.logger.connection import Connection
from gpulog.logger.fixed import Item
from gpulog.logger.host_buffer import HostBuffer
from gpulog.logger.ragged import RaggedAppender
from gpulog.sizes import size_text
from gpulog.writer.messages import News


def _warn_the_caller(message: str, category: type[Warning]) -> None:
    """At the line that called gpulog."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("gpulog."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def _raise(message: str) -> None:
    raise FloatingPointError(message)


_REACTIONS: dict[str, Callable[[str], None]] = {
    "ignore": lambda message: None,
    "warn": lambda message: _warn_the_caller(message, RuntimeWarning),
    "raise": _raise,
}


def _advice_on_codecs(spec: Spec) -> str:
    """For the largest array."""
    if spec.codec_for("delta") != "delta":
        return "Their codec may be slower than the disk. " if spec.compression else ""
    lacks_tolerance = spec.dtype.kind == "f" and spec.tolerance is None
    if spec.compression == "delta":
        return "A tolerance lets the codec shrink floats far more. " if lacks_tolerance else ""
    rounding = " and a tolerance" if lacks_tolerance else ""
    return f'Traces are written fastest with compression="delta"{rounding}. '


def reaction_to(what: str, name: str) -> Callable[[str], None]:
    if not isinstance(name, str) or name not in _REACTIONS:
        raise ValueError(f'{what} must be "ignore", "warn" or "raise", not {name!r}')
    return _REACTIONS[name]


class Health:
    def __init__(
        self,
        connection: Connection,
        buffer: HostBuffer,
        arrays: Mapping[str, Appender | RaggedAppender],
        checks_values: bool,
    ) -> None:
        self._checks_values = checks_values
        self.react, self.flush_seconds = _REACTIONS["ignore"], 0.0
        self._path, self._buffer, self._arrays = connection.path, buffer, arrays
        self._began, self._ended = time.monotonic(), 0.0
        self._written_bytes, self._finding = 0, ""
        connection.on_news, connection.report_news = self._hear, self.report

    def _hear(self, news: News) -> None:
        """In the thread that listens to the writer."""
        self._written_bytes = news.written_bytes
        if news.not_finite:
            self._note(news.not_finite)

    def _note(self, finding: str) -> None:
        if not self._finding:
            self._finding = f"{self._path}: {finding}"
            self._buffer.slots.announce_news(printable(self._finding) * (self.react is _raise))

    def look_at(self, written: Sequence[Item]) -> None:
        """The writer looks only at the arrays that grow."""
        for node, rows in written if self._checks_values and not self._finding else ():
            values = node.tail[:] if rows is None else rows
            ids = functools.partial(default_ids, node.spec, node.rows)
            if found := findings.first_not_finite(node.spec, values, [0], ids, None):
                self._note(findings.sentence_for(found))
        self.report()

    def report(self) -> None:
        if self._buffer.slots.take_news():
            self.react(self._finding)

    def stop_clock(self) -> None:
        self._ended = self._ended or time.monotonic()

    def stats(self) -> dict[str, Any]:
        slots, arrays = self._buffer.slots, list(self._arrays.items())
        sizes = {name: sum(part.logged_bytes for part in array.parts) for name, array in arrays}
        return {
            "seconds": (self._ended or time.monotonic()) - self._began,
            "waited_seconds": slots.waited_for_writer,
            "gpu_waited_seconds": slots.waited_for_gpu,
            "flush_seconds": self.flush_seconds,
            "buffer_bytes": self._buffer.budget,
            "peak_buffer_bytes": slots.peak_bytes,
            "logged_bytes": sum(sizes.values()),
            "written_bytes": self._written_bytes,
            "array_bytes": dict(sorted(sizes.items(), key=lambda pair: -pair[1])),
        }

    def warn_of_waiting(self) -> None:
        stats = self.stats()
        waited, seconds = stats["waited_seconds"], stats["seconds"]
        if waited < max(1, seconds / 10):
            return
        largest = list(stats["array_bytes"].items())[:3]
        named = ", ".join(f"{name} ({size_text(size)})" for name, size in largest)
        coding = _advice_on_codecs(self._arrays[largest[0][0]].parts[0].spec) if largest else ""
        _warn_the_caller(
            f"{self._path}: the run waited {waited:.1f} s of its {seconds:.1f} s for the writer. "
            f"The largest arrays are {named}. {coding}Record less of them, with select, every, "
            "reduce or store_as; gpulog tune measures the disk. If the rows come in bursts, "
            "a larger buffer_bytes helps too",
            UserWarning,
        )
