"""`gpulog.open_many`: the files of a sweep as one xarray Dataset."""

import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from gpulog.errors import import_extra
from gpulog.reading.many.paths import paths_of


def open_many(
    paths_or_pattern: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    group: str | None = None,
) -> Any:
    """Returns one LPU of many recordings as a lazy `xarray.Dataset`, with the dimension `run`.

    `paths_or_pattern` is a list of files, or a pattern such as "sweep/*.h5". `group` names the
    LPU, and may be left out if there is only one. The attributes that differ between the files are
    coordinates of `run`. Rows are lined up by their times and columns by their ids, and what a
    run did not record is NaN.

        runs = gpulog.open_many("sweep/*.h5")
        curve = runs.V.mean(["time", "neuron"]).groupby("dose").mean().compute()
    """
    if not isinstance(group, str | None):
        raise TypeError(f"group must be the name of an LPU, not {group!r:.80}")
    for module in ("xarray", "dask.array"):
        import_extra(module, "xarray")
    from gpulog.reading.many.dataset import dataset_of
    from gpulog.reading.many.runs import read_runs
    from gpulog.reading.xarray_arrays import close_readers, new_token

    dataset = dataset_of(read_runs(paths_of(paths_or_pattern), group, token := new_token()))
    dataset.set_close(partial(close_readers, token))
    return dataset
