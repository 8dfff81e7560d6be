"""One execution of a standalone project: Python's part at the start and the end of each run."""

import contextlib
import errno
import functools
from pathlib import Path
from typing import Any

import brian2
import numpy as np

from gpulog.brian2.internals import is_asked_to_stop
from gpulog.brian2.library import Library, State, Told
from gpulog.brian2.timing import begin_run, end_run
from gpulog.brian2.track import Track, next_tick, pairs_of
from gpulog.cuda.context import Context
from gpulog.errors import WriteError

# The tracks of one network and one logger: whether each is active, and its dt.
PlannedRun = dict[Track, tuple[bool, float]]


def _told_pairs(synapses: Any, told: Told) -> dict[str, np.ndarray]:
    """The project's memory, which is there while it pauses."""
    shape = (told.size,)
    return pairs_of(synapses, *(np.ctypeslib.as_array(end, shape) for end in (told.pre, told.post)))


class Execution:
    def __init__(self, tracks: list[Track], runs: list[PlannedRun], gpu: int | None) -> None:
        self._tracks, self._runs = tracks, runs
        self._context = None if gpu is None else Context.primary(gpu)
        self._library = Library()
        self._shifts: dict[int, float] = {}  # by run
        self.has_results = False  # of Brian2's own, in the project's folder

    def run(self, command: list[str], stdout: Any) -> None:
        library = self._library
        try:
            with library.running(command, len(self._tracks), stdout, self._in_context()):
                while (state := library.wait()) < State.FINISHED and not is_asked_to_stop():
                    self._attend(state)
        finally:
            self.has_results = library.has_results
        self._raise_failure(stdout)

    def _in_context(self) -> contextlib.AbstractContextManager[Any]:
        return self._context or contextlib.nullcontext()

    def _attend(self, state: State) -> None:
        if state is State.RUNNING:
            for recorder in {track.recorder for track in self._tracks}:
                recorder.connection.report_news()  # such as a value that is not finite
            return
        number, now = self._library.place
        for track, (is_active, dt) in (planned := self._runs[number]).items():
            told = self._library.told[self._tracks.index(track)]
            has_pairs = isinstance(track.group, brian2.Synapses) and told.size
            pairs = functools.partial(_told_pairs, track.group, told) if has_pairs else None
            track.expect(is_active, dt, told.size, pairs)
            track.lateness = told.tick - next_tick(now, dt)
        if state is State.AT_START:
            self._begin(number, now)
        else:
            end_run(list(planned), now + self._shifts[number])
        self._library.resume()

    def _begin(self, number: int, now: float) -> None:
        tracks = list(self._runs[number])
        for track in tracks:
            track.require_same_columns()
        self._shifts[number] = begin_run(tracks, now)
        for track in tracks:
            if track.is_active:
                array = track.log[track.path]
                if self._context:
                    with self._context:
                        array.prepare_device()
                told = self._library.told[self._tracks.index(track)]
                told.handle, told.passes_over = array.handle, track.repeats

    def _raise_failure(self, stdout: Any) -> None:
        refused, reason = self._library.failure
        if refused is not None:
            recorder = (track := self._tracks[refused]).recorder
            recorder.connection.check(track.path)
            recorder.connection.report_news()
            raise WriteError(errno.EINVAL, reason, str(recorder.path))
        if reason:
            said = Path(stdout.name).read_text(errors="replace")[-2000:] if stdout else ""
            message = f"Project run failed: {reason}. The rows until then are recorded.\n{said}"
            raise RuntimeError(message.strip())
        if not self.has_results:  # it was stopped before its first run
            raise KeyboardInterrupt
