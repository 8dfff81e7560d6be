"""`xarray.open_dataset(path, engine="gpulog", group=...)`."""

import functools
import os
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import xarray
from xarray.backends import BackendArray, BackendEntrypoint
from xarray.core import indexing

from gpulog.reading.indexing import along
from gpulog.reading.lpus import choose_lpu
from gpulog.reading.reader import FileReader
from gpulog.reading.views import ArrayView

_opening = threading.Lock()


@functools.lru_cache(maxsize=4)
def _shared(path: Path, dt: float | None, token: str, process: int) -> FileReader:
    """One recording for each opened dataset and process, whichever task asks."""
    return FileReader(path, dt)


class _LazyArray(BackendArray):
    """Holds names only, so that it can be sent to Dask's worker processes."""

    def __init__(self, opened: tuple[Path, float | None, str], array: ArrayView) -> None:
        self._opened, self._name = opened, array.name
        self._identity = array.reader.identity
        self.shape, self.dtype = array.shape, array.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> np.ndarray:
        with _opening:
            reader = _shared(*self._opened, os.getpid())
        if reader.identity != self._identity:
            raise OSError(f"{self._opened[0]} has been replaced since the dataset was opened")
        axes = enumerate(zip(key, self.shape, strict=True))
        places, then = zip(
            *(
                along(k if isinstance(k, slice) else np.asarray(k), n, axis)
                for axis, (k, n) in axes
            ),
            strict=True,
        )
        values = ArrayView(reader, self._name).take(places)
        for axis in reversed(range(len(then))):
            values = values[(slice(None),) * axis + (then[axis],)]
        return np.asarray(values)


def _dimension(coords: dict[str, Any], base: str, owner: str, values: np.ndarray) -> str:
    """The first array's labels get the plain name, and other labels that of their array."""
    for name, known in coords.items():
        if name.split("_")[0] == base and np.array_equal(known[1], values):
            return name
    name = f"{base}_{owner}" if base in coords else base
    coords[name] = (name, values, {"units": "s"} if base == "time" else {})
    return name


def _trials(array: ArrayView) -> np.ndarray:
    """The trial of each row, or -1."""
    numbers, rows_after = np.full(len(array), -1), array.clock.rows_after
    for number, trial in enumerate(array.reader.trials()):
        numbers[slice(*map(rows_after, trial.steps.get(array.name, (0, 0))))] = number
    return numbers


class GpulogBackend(BackendEntrypoint):
    description = "Open gpulog recordings: closed, live or crashed"
    open_dataset_parameters = ("filename_or_obj", "drop_variables", "group", "dt")

    def open_dataset(
        self,
        filename_or_obj: Any,
        *,
        drop_variables: str | Iterable[str] | None = None,
        group: str | None = None,
        dt: float | None = None,
    ) -> xarray.Dataset:
        opened = (Path(filename_or_obj).resolve(), dt, os.urandom(8).hex())
        reader = _shared(*opened, os.getpid())
        lpu = choose_lpu(reader, group)
        dropped = {drop_variables} if isinstance(drop_variables, str) else set(drop_variables or ())
        coords: dict[str, Any] = {}
        variables = {}
        for leaf, array in lpu.traces.items():
            if leaf in dropped:
                continue
            timed = array.spec.clock is not None
            rows = array.times if timed else np.arange(len(array))
            dims = [_dimension(coords, "time" if timed else "row", leaf, rows)]
            if timed and reader.trials():
                coords.setdefault(dims[0].replace("time", "trial", 1), (dims[0], _trials(array)))
            if array.batch:
                dims.append(_dimension(coords, "batch", leaf, np.arange(array.batch)))
            if array.member_shape:
                dims.append(_dimension(coords, "neuron", leaf, array.ids))
            dims += [f"{leaf}_axis_{axis}" for axis in range(len(dims), array.ndim)]
            lazy = indexing.LazilyIndexedArray(_LazyArray(opened, array))
            attrs = array.attrs | ({"units": array.units} if array.units else {})
            variables[leaf] = xarray.Variable(dims, lazy, attrs)
            # One task for each stored chunk would be too small to pay for itself.
            height, *sizes = array.stored.source.chunk
            variables[leaf].encoding["preferred_chunks"] = dict(
                zip(dims, (32 * height, *sizes), strict=True)
            )
        coords = {k: v for k, v in coords.items() if k not in variables or k == v[0]}
        return xarray.Dataset(variables, coords, reader.snapshot.attrs)
