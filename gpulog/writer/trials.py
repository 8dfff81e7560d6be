"""Holds back each trial until all its rows are committed, so that no crash leaves half of one."""

import contextlib
import json
import mmap
import os
from collections import deque

from gpulog.format.catalog import Catalog
from gpulog.format.trials import Trial


class PendingTrials:
    """The driver leaves its notes behind the shared memory, where they outlive it."""

    def __init__(self, memory: int, mapped_bytes: int) -> None:
        self._memory, self._offset = memory, mapped_bytes
        self._freed = mapped_bytes + -mapped_bytes % mmap.PAGESIZE  # the end of the freed pages
        self._pending: deque[tuple[dict[str, int], Trial]] = deque()

    def _read_notes(self) -> None:
        unread = os.fstat(self._memory).st_size - self._offset
        for note in os.pread(self._memory, unread, self._offset).split(b"\n")[:-1]:
            needs, trial = json.loads(note)
            self._pending.append((needs, Trial(**trial)))
            self._offset += len(note) + 1
        self._free_read_notes()

    def _free_read_notes(self) -> None:
        size = self._offset - self._offset % mmap.PAGESIZE - self._freed
        if size > 0 and hasattr(mmap, "MADV_REMOVE"):  # elsewhere the notes lie on a disk
            with (
                contextlib.suppress(OSError),
                mmap.mmap(self._memory, size, offset=self._freed) as pages,
            ):
                pages.madvise(mmap.MADV_REMOVE)
            self._freed += size

    def take_whole(self, catalog: Catalog, is_last: bool) -> list[Trial]:
        """In their order. At the last call, those whose rows never came are dropped."""
        self._read_notes()
        whole = []
        while self._pending:
            needs, trial = self._pending[0]
            if all(catalog.nodes[name].steps >= steps for name, steps in needs.items()):
                whole.append(trial)
            elif not is_last:
                break
            self._pending.popleft()
        return whole
