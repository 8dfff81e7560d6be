"""One file of a run, from its opening to its end."""

import contextlib
import os
import time
from pathlib import Path
from typing import Any

from gpulog.format.journal import journal_path
from gpulog.format.loading import current_opening
from gpulog.format.locks import SILENCE, holds_journal, is_from_afar, is_locked
from gpulog.format.marker import is_at
from gpulog.reading.reader import FileReader
from gpulog.reading.stored import StoredArray
from gpulog.watching.journal_tracker import JournalTracker

LIVE, CLOSED, ORPHANED, CRASHED = "live", "closed", "orphaned", "crashed"


class WatchedFile:
    def __init__(self, path: Path) -> None:
        self.path, self.state, self.size = path, LIVE, 0
        self.arrays: dict[str, StoredArray] = {}
        self.attrs: dict[str, Any] = {}
        self.is_standard = False  # SONATA or NWB, where nothing was logged in advance
        self._handles = contextlib.ExitStack()
        self._file = self._handles.enter_context(path.open("rb", buffering=0))
        self._tracker: JournalTracker | None = None

    def close(self) -> None:
        if self._tracker:
            self._tracker.close()
        self._handles.close()

    @property
    def is_replaced(self) -> bool:
        return not is_at(self._file, self.path)

    def refresh(self) -> None:
        status = os.fstat(self._file.fileno())
        if not status.st_size and time.time() < status.st_mtime + 2:
            return  # its writer is about to take the lock, and must find that free
        while self.state == LIVE:
            is_written, opening = is_locked(self.path), current_opening(self._file)
            try:
                if opening and not opening[1]:
                    return self._follow_journal(is_written)
                return None if is_written else self._read_closed()  # or it is opening or closing
            except (OSError, ValueError):
                if current_opening(self._file) == opening:
                    raise

    def _follow_journal(self, is_written: bool) -> None:
        if not journal_path(self.path).exists():
            raise OSError(f"{self.path} was not closed, and its journal is missing")
        if self._tracker and self._tracker.is_replaced:
            self._tracker.close()
            self._tracker = None
        tracker = self._tracker = self._tracker or JournalTracker(self._file, self.path)
        try:
            tracker.catch_up()
        except ValueError:
            if is_written:
                raise OSError(f"{journal_path(self.path)} is damaged") from None
        self.arrays, self.attrs, self.size = tracker.arrays(), tracker.attrs, tracker.size
        if not (is_written or self._shows_life(tracker)):
            self.state = CRASHED

    def _shows_life(self, tracker: JournalTracker) -> bool:
        """For a writer whose lock does not show here."""
        if is_from_afar(tracker.opening):
            return time.time() < tracker.changed_at + SILENCE
        is_held = holds_journal(tracker.opening, self.path)
        return is_held or tracker.is_replaced  # by its writer, just now

    def _read_closed(self) -> None:
        snapshot = self._handles.enter_context(FileReader(self.path)).snapshot
        self.arrays, self.attrs = snapshot.arrays(), snapshot.attrs
        self.is_standard = snapshot.is_standard
        self.size = self.path.stat().st_size
        self.state = ORPHANED if snapshot.is_orphaned else CLOSED
