"""Counting the spikes of a SONATA file, against reading all of them with h5py and NumPy."""

import functools
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np

import gpulog
from benchmarks.harness import Bench, require

_NODES, _SECONDS = 1000, 100


def _with_gpulog(path: Path) -> np.ndarray:
    with gpulog.open(path) as recording:
        return recording["spikes/net"].bin(1.0)


def _with_numpy(path: Path) -> np.ndarray:
    with h5py.File(path) as file:
        times, nodes = file["spikes/net/timestamps"][:], file["spikes/net/node_ids"][:]
    ids, columns = np.unique(nodes, return_inverse=True)
    return np.bincount((times // 1e3).astype(int) * len(ids) + columns).reshape(-1, len(ids))


def _seconds(count: Callable[[], np.ndarray]) -> float:
    start = time.process_time()
    count()
    return time.process_time() - start


def _write(path: Path, count: int, is_sorted: bool) -> None:
    random = np.random.default_rng(0)
    times = random.random(count) * _SECONDS * 1e3
    times[-1] = _SECONDS * 1e3 - 0.5  # so that the last bin is whole
    nodes = np.r_[random.integers(0, _NODES, count - 1), _NODES - 1].astype(np.uint64)
    with h5py.File(path, "w") as file:
        file["spikes/net/timestamps"] = np.sort(times) if is_sorted else times
        file["spikes/net/node_ids"] = nodes


def spikes(bench: Bench) -> None:
    count = bench.size(10_000_000, 20_000)
    for order in ("in the order of time", "in no order"):
        _write(path := bench.fresh("sonata"), count, order != "in no order")
        ways = {"gpulog": _with_gpulog, "h5py and NumPy": _with_numpy}
        peaks, counts = {}, []
        for name, way in ways.items():
            tracemalloc.start()
            counts.append(way(path))
            peaks[name] = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        require(np.array_equal(*counts), "the counts of spikes")
        timed = {
            name: functools.partial(_seconds, functools.partial(way, path))
            for name, way in ways.items()
        }
        title = f"Opening and binning {count:,} SONATA spikes {order}"
        costs = bench.race(title, "s", timed, rounds=2, warm=False)
        bench.verdict("processor time over NumPy's", costs["gpulog"] / costs["h5py and NumPy"])
        bench.verdict("memory, likewise", peaks["gpulog"] / peaks["h5py and NumPy"], most=0.25)
