"""`open_many` against `xarray.open_mfdataset`, on the same recordings and on netCDF copies."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
import xarray

import gpulog
from benchmarks.analysis import seconds_of
from benchmarks.harness import Bench, require

STEPS, NEURONS = 1000, 20


def _sweep(folder: Path, count: int) -> list[Path]:
    """Each file has a trace, spikes, ids, and a dose and a seed of its own."""
    paths = [folder / f"run{number}.h5" for number in range(count)]
    for number, path in enumerate(paths):
        V = np.random.default_rng(number).random((STEPS, NEURONS), "float32")
        ids = 100 + np.arange(NEURONS)
        with gpulog.Logger(path, 1e-4, sync=False, buffer_bytes=4 << 20) as log:
            log.attrs.update(dose=number % 10, seed=number, model="random")
            log.create_array("a/V", NEURONS, "float32", units="mV", ids=ids).extend(V)
            log.create_spikes("a/spikes", NEURONS, ids=ids).extend(V > 0.99)
    return paths


def _as_netcdf(path: Path) -> Path:
    with gpulog.open(path) as recording:
        recording.to_xarray().to_netcdf(copy := path.with_suffix(".nc"), engine="scipy")
    return copy


def _by_xarray(paths: list[Path], engine: str) -> Any:
    return xarray.open_mfdataset(paths, engine=engine, combine="nested", concat_dim="run")


def opening(bench: Bench) -> None:
    few, folder = bench.size(200, 2), bench.folder / "sweep"
    paths = _sweep(folder, 10 * few)
    some, copies = paths[:few], [_as_netcdf(path) for path in paths[:few]]
    ours, theirs = gpulog.open_many(some), _by_xarray(copies, "scipy")
    require(all(np.array_equal(ours[name], theirs[name]) for name in ours), "the runs' values")
    require((gpulog.open_many(folder / "*.h5").seed == range(10 * few)).all(), "their order")
    ways = {
        f"open_many, {few}": lambda: gpulog.open_many(some),
        f"open_many, {10 * few:,}": lambda: gpulog.open_many(folder / "*.h5"),
        f"open_mfdataset, {few}": lambda: _by_xarray(some, "gpulog"),
        f"open_mfdataset, {few} in netCDF": lambda: _by_xarray(copies, "scipy"),
    }
    timed = {name: lambda way=way: seconds_of(way) for name, way in ways.items()}
    costs = bench.race("Opening the files of a sweep", "s", timed, min(bench.rounds, 3), warm=False)
    short, long, same, netcdf = costs.values()
    for files, other in (("the same files", same), ("netCDF copies", netcdf)):
        bench.verdict(f"open_many, time against open_mfdataset on {files}", short / other, most=1)
    bench.verdict("ten times as many files, against open_mfdataset's time", long / same, most=10)
    bench.figure("ten times as many files, against its time on the copies", long / netcdf)
    bench.figure("ten times as many files, against open_many's own time", long / short)
    shutil.rmtree(folder)
