"""`trains` and `bin`, which read the file, against others that have the spikes in memory."""

import json
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpulog
from benchmarks.harness import Bench, output_of, require

NEURONS, BIN = 1000, 0.1


def seconds_of(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def peak_of(work: Callable[[], Any]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _recording(bench: Bench) -> tuple[Path, str]:
    """Each neuron fires at 10 Hz."""
    count, random = bench.size(10_000_000, 10_000), np.random.default_rng(0)
    with gpulog.Logger(path := bench.fresh("spikes"), 1e-4) as log:
        times, neurons = (
            random.integers(1, count, count) * 1e-4,
            random.integers(NEURONS, size=count),
        )
        log.create_spikes("spikes", NEURONS).extend_events(times, neurons, until=count * 1e-4)
    return path, f"{count:,} spikes of {NEURONS:,} neurons"


def trains(bench: Bench) -> None:
    path, title = _recording(bench)
    with gpulog.open(path) as recording:
        times, columns = recording["spikes"].times, recording["spikes"].columns

    def ours() -> list[np.ndarray]:
        with gpulog.open(path) as recording:
            return list(recording["spikes"].trains().values())

    def theirs() -> list[np.ndarray]:
        ends = np.cumsum(np.bincount(columns, minlength=NEURONS))
        return np.split(times[np.argsort(columns, kind="stable")], ends[:-1])

    require(all(map(np.array_equal, ours(), theirs())), "the trains")
    ways = {"trains": lambda: seconds_of(ours), "argsort and split": lambda: seconds_of(theirs)}
    mine, other = bench.race(f"The trains of {title}", "s", ways).values()
    bench.verdict("trains, time against NumPy's argsort and split", mine / other, most=1)
    bench.verdict("trains, peak memory over the result's", peak_of(ours) / times.nbytes, most=2)


def bins(bench: Bench) -> None:
    path, title = _recording(bench)
    with gpulog.open(path) as recording:
        size = recording["spikes"].bin(BIN).nbytes
    with gpulog.open(path) as recording:
        peak = peak_of(lambda: recording["spikes"].bin(BIN))
    print(f"\n{title}, in bins of {BIN} s", flush=True)
    bench.verdict("bin, peak memory over the result's", peak / size, most=2)
    if not bench.frameworks:
        print("  pynapple is left out, since --frameworks names no Python")
        return
    program = "benchmarks.frameworks.pynapple_run"
    costs = json.loads(
        output_of(bench.frameworks, "-m", program, path, bench.size(bench.rounds, 1))
    )
    mine, other = bench.report(f"The counts of {title}", "s", costs).values()
    bench.verdict("bin, time against pynapple's count", mine / other, most=1)
