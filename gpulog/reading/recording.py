"""`gpulog.open`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from gpulog.errors import DamageError, import_extra, positive_number, unknown
from gpulog.format.kinds import GroupSpec, RaggedSpec, SpikeSpec
from gpulog.format.sources import Cache, Places
from gpulog.format.spec import PRIVATE
from gpulog.reading.arrays import Array, Ragged
from gpulog.reading.batches import batches
from gpulog.reading.contents import Contents
from gpulog.reading.entry import Entry
from gpulog.reading.spikes import Spikes

T = TypeVar("T")


class Group(Mapping[str, Any]):
    """An LPU or a written dict: a mapping of what lies directly in it."""

    def __init__(self, recording: "Recording", name: str) -> None:
        self._recording, self._prefix = recording, f"{name}/"

    def __getitem__(self, key: str) -> Any:
        return self._recording[self._prefix + key]

    def __iter__(self) -> Iterator[str]:
        names = (
            name for name in self._recording._contents.entries if name.startswith(self._prefix)
        )
        return iter(dict.fromkeys(name.removeprefix(self._prefix).split("/")[0] for name in names))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"<gpulog group {self._prefix[:-1]}: {', '.join(self)}>"


class Recording:
    """A file's arrays by name, as they were when it was opened or last refreshed."""

    def __init__(self, path: Path, dt: float | None = None, cache: Cache | None = None) -> None:
        self._path, self._given_dt, self._cache = path, dt, cache or Cache()
        self._open: Contents | None = self._look()

    def _look(self) -> Contents:
        cache = self._cache
        return Contents(
            self._path, self._given_dt, cache, lambda part: Recording(part, None, cache)
        )

    @property
    def _contents(self) -> Contents:
        if self._open is None:
            raise ValueError(f"the recording {self._path} is closed")
        return self._open

    @property
    def dt(self) -> float | None:
        return self._contents.dt

    @property
    def attrs(self) -> dict[str, Any]:
        return self._contents.attrs

    def refresh(self) -> None:
        """Catches up with a writer. Arrays that were already taken from here grow too."""
        old, self._open = self._contents, self._look()
        old.close()

    def close(self) -> None:
        if self._open is not None:
            self._open.close()
            self._open, self._cache = None, Cache()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        entries = self._contents.entries.items()
        shown = (name for name, entry in entries if entry.spec.is_listed)
        return iter([name for name in shown if not name.startswith(f"{PRIVATE}/")])

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str):
            return False
        name, entries = name.strip("/"), self._contents.entries
        return name in entries or any(other.startswith(f"{name}/") for other in entries)

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(f"{self._path.name}: {unknown('array', name, self)}")
        name = name.strip("/")
        entry = self._contents.entries.get(name)
        kinds = {GroupSpec: Group, SpikeSpec: Spikes, RaggedSpec: Ragged}
        return kinds.get(type(entry.spec) if entry else GroupSpec, Array)(self, name)

    def __repr__(self) -> str:
        return f"<gpulog recording {self._path}>"

    def to_xarray(self, group: str | None = None) -> Any:
        """The group's traces as a lazy `xarray.Dataset`."""
        xarray = import_extra("xarray", "xarray")
        from gpulog.reading.xarray_backend import GpulogBackend

        return xarray.open_dataset(self._path, engine=GpulogBackend, group=group, dt=self._given_dt)

    def batches(
        self,
        names: Sequence[str],
        length: int,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
    ) -> Iterator[dict[str, np.ndarray]]:
        """Dicts of arrays of shape (batch, length, *row), cut from the same times of each name."""
        return batches(self, names, length, batch_size, shuffle, seed)

    def _entry(self, name: str) -> Entry:
        try:
            return self._contents.entries[name]
        except KeyError:
            raise KeyError(f"{name} is no longer in {self._path}") from None

    def _guarded(self, read: Callable[[], T]) -> T:
        """A writer that continues the file moves its last chunks, so such a read starts again."""
        while True:
            try:
                result = read()
                if not self._contents.is_stale():
                    return result
            except DamageError:
                if not self._contents.is_stale(strictly=True):
                    raise
            self.refresh()

    def _take(self, name: str, places: Sequence[Places]) -> np.ndarray:
        def read() -> np.ndarray:
            source = self._entry(name).source
            if len(places[0]) and places[0][-1] >= source.shape[0]:
                raise IndexError(f"{name} has been cut back to {source.shape[0]} rows")
            return source.take(places)

        return self._guarded(read)


def open(path: str | os.PathLike[str], *, dt: float | None = None) -> Recording:
    """Opens a closed, live or crashed recording, or a Neurokernel, Neurodriver or HDF5 file.

    `dt` is for files that store none.
    """
    return Recording(Path(path).resolve(), None if dt is None else positive_number("dt", dt))
