"""An open recording, as the rest of the package sees it."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from gpulog.errors import DamageError, position_among, unknown
from gpulog.format.sources import Cache, Places
from gpulog.format.spec import PRIVATE, Spec
from gpulog.format.trials import Trial
from gpulog.reading.snapshot import Snapshot
from gpulog.reading.stored import StoredArray

T = TypeVar("T")


def _is_shown(name: str, spec: Spec) -> bool:
    return spec.is_listed and not name.startswith(f"{PRIVATE}/")


class FileReader:
    """Holds the latest snapshot of a file, and takes a new one when a writer has moved chunks."""

    def __init__(self, path: Path, dt: float | None = None, cache: Cache | None = None) -> None:
        self.path, self.given_dt, self._cache = path, dt, cache or Cache()
        self._snapshot: Snapshot | None = self._look()
        self._run = self._snapshot.identity

    def __reduce__(self) -> tuple[Any, ...]:
        return _Unpickled, (self.path, self.given_dt, self._run)

    @property
    def is_closed(self) -> bool:
        return self._snapshot is None

    def _look(self) -> Snapshot:
        cache = self._cache
        return Snapshot(self.path, self.given_dt, cache, lambda part: FileReader(part, None, cache))

    @property
    def snapshot(self) -> Snapshot:
        if self._snapshot is None:
            raise ValueError(f"the recording {self.path} is closed")
        return self._snapshot

    @property
    def identity(self) -> str | None:
        """What tells this run from every other. It is None if gpulog did not write the file."""
        return self.snapshot.identity

    def refresh(self) -> None:
        old, self._snapshot = self.snapshot, self._look()
        self._run = self._snapshot.identity
        old.close()

    def close(self) -> None:
        if self._snapshot is not None:
            self._snapshot.close()
            self._snapshot, self._cache = None, Cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def names(self) -> list[str]:
        """The names of the user's arrays, without a look at any of the arrays."""
        return [name for name, spec in self.snapshot.specs().items() if _is_shown(name, spec)]

    def listed(self) -> dict[str, StoredArray]:
        """All of the user's arrays, by name."""
        arrays = self.snapshot.arrays().items()
        return {name: array for name, array in arrays if _is_shown(name, array.spec)}

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str):
            return False
        name = name.strip("/")
        return bool(name and (self.find(name) or self.snapshot.has_members(name)))

    def require(self, name: str) -> str:
        """The name of an array or a group, without outer slashes. Any other is a KeyError."""
        if name not in self:
            raise KeyError(f"{self.path.name}: {unknown('array', name, self.names())}")
        return name.strip("/")

    def find(self, name: str) -> StoredArray | None:
        return self.snapshot.find(name)

    def stored(self, name: str) -> StoredArray:
        """An array that is known to have been there."""
        if (array := self.find(name)) is None:
            raise KeyError(f"{name} is no longer in {self.path}")
        return array

    def trials(self) -> list[Trial]:
        return self.consistently(lambda: self.snapshot.trials)

    def trial(self, number: int) -> Trial:
        if not (trials := self.trials()):
            raise ValueError(f"there is no trial {number!r}: {self.path.name} has no trials")
        return trials[position_among("trial", number, len(trials))]

    def consistently(self, read: Callable[[], T]) -> T:
        """A writer that continues the file moves its last chunks, so such a read starts again."""
        while True:
            try:
                result = read()
                if not self.snapshot.is_stale():
                    return result
            except DamageError:
                if not self.snapshot.is_stale(strictly=True):
                    raise
            self.refresh()

    def take(self, name: str, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        """As `ArraySource.take`, and safe from a writer."""

        def read() -> np.ndarray:
            source = self.stored(name).source
            if len(places[0]) and places[0][-1] >= source.shape[0]:
                raise IndexError(f"{name} has been cut back to {source.shape[0]} rows")
            return source.take(places, keep)

        return self.consistently(read)


class UnownedReader(FileReader):
    """For where nobody could call `close`."""

    _snapshot: Snapshot | None = None  # if the opening fails

    def __del__(self) -> None:
        self.close()


class _Unpickled(UnownedReader):
    """Opens the file at its first use: an error in unpickling would hang a pool of workers."""

    def __init__(self, path: Path, dt: float | None, run: str | None) -> None:
        self.path, self.given_dt, self._cache, self._snapshot = path, dt, Cache(), None
        self._run, self._is_due, self._opening = run, True, threading.Lock()

    @property
    def is_closed(self) -> bool:
        return not self._is_due and super().is_closed

    @property
    def snapshot(self) -> Snapshot:
        if self._is_due:
            self._open()
        return super().snapshot

    def _open(self) -> None:
        with self._opening:
            if self._is_due:
                if (snapshot := self._look()).identity != self._run:
                    snapshot.close()
                    raise OSError(f"{self.path} has been replaced since it was pickled")
                self._snapshot, self._is_due = snapshot, False

    def close(self) -> None:
        self._is_due = False
        super().close()
