"""Holds back each trial until all its rows are committed, so that no crash leaves half of one."""

import json
import os
from collections import deque

from gpulog.format.catalog import Catalog
from gpulog.format.trials import Trial


class PendingTrials:
    """The driver leaves its notes behind the shared memory, where they outlive it."""

    def __init__(self, memory: int, mapped_bytes: int) -> None:
        self._memory, self._offset = memory, mapped_bytes
        self._pending: deque[tuple[dict[str, int], Trial]] = deque()

    def _read_notes(self) -> None:
        unread = os.fstat(self._memory).st_size - self._offset
        for note in os.pread(self._memory, unread, self._offset).split(b"\n")[:-1]:
            needs, trial = json.loads(note)
            self._pending.append((needs, Trial(**trial)))
            self._offset += len(note) + 1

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
