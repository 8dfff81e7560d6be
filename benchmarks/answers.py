"""`per_trial` and `around`, which read the file, against pynapple, which has it all in memory."""

import json
from pathlib import Path
from typing import Any

import numpy as np

import gpulog
from benchmarks.analysis import peak_of
from benchmarks.harness import Bench, output_of

DT, BIN, REACH = 1e-4, 0.1, 0.01  # in seconds; REACH is to each side of an event


def counted(path: Path) -> Any:
    with gpulog.open(path) as recording:
        return recording["spikes"].per_trial(BIN)


def cut_around(path: Path, times: np.ndarray) -> Any:
    with gpulog.open(path) as recording:
        return recording["V"].around(times, REACH, REACH)


def _against_pynapple(bench: Bench, way: str, title: str, case: str, path: Path) -> None:
    if not bench.frameworks:
        print("  pynapple is left out, since --frameworks names no Python")
        return
    command = "-m", "benchmarks.frameworks.answers_run", way, path, bench.size(bench.rounds, 1)
    costs = json.loads(output_of(bench.frameworks, *command))
    mine, other = bench.report(title, "s", costs).values()
    bench.verdict(f"{case}, time against {list(costs)[1]}", mine / other, most=1)


def per_trial(bench: Bench) -> None:
    """1,000 neurons fire at 10 Hz, in trials of 1 s."""
    trials, each, random = bench.size(1000, 3), 10_000, np.random.default_rng(0)
    with gpulog.Logger(path := bench.fresh("trials"), DT) as log:
        spikes = log.create_spikes("spikes", 1000)
        for number in range(trials):
            times = number + random.integers(1, each + 1, each) * DT
            with log.trial(dose=number % 10):
                spikes.extend_events(times, random.integers(1000, size=each), until=number + 1)
    title = f"{trials * each:,} spikes of 1,000 neurons in {trials:,} trials, in bins of {BIN} s"
    print(f"\n{title}", flush=True)
    size = counted(path).nbytes
    peak = peak_of(lambda: counted(path))
    bench.verdict("per_trial, peak memory over the result's", peak / size, most=2)
    _against_pynapple(bench, "per_trial", title, "per_trial", path)


def _around(bench: Bench, neurons: int) -> None:
    rows, events = bench.size(1_000_000, 5000), bench.size(10_000, 50)
    random = np.random.default_rng(0)
    times = np.sort(random.choice(np.arange(200, rows - 200), events, replace=False)) * DT
    with gpulog.Logger(path := bench.fresh("trace"), DT) as log:
        log.create_array("V", neurons).extend(random.random((rows, neurons)))
        log.write("events", times)
    title = f"{REACH} s to each side of {events:,} events, in {rows:,} rows of {neurons} neurons"
    print(f"\n{title}", flush=True)
    case, size = f"around with {neurons} neurons", cut_around(path, times).nbytes
    peak = peak_of(lambda: cut_around(path, times))
    bench.verdict(f"{case}, peak memory over the result's", peak / size, most=2)
    _against_pynapple(bench, "around", title, case, path)


def around(bench: Bench) -> None:
    _around(bench, 2)
    _around(bench, 32)
