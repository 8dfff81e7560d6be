"""The monitor for GeNN, against GeNN's own way: a pull after each step, a list, and a save."""

import importlib.util
import json
import sys

import numpy as np

from benchmarks.harness import Bench, output_of, require

_WAYS = {"ours": "Monitor", "theirs": "GeNN's pull and a list"}


def _run(bench: Bench, way: str, steps: int, *buffer_bytes: int) -> dict:
    program = sys.executable, "-m", "benchmarks.frameworks.genn_run"
    return json.loads(output_of(*program, way, steps, bench.fresh("run"), *buffer_bytes))


def on_the_cpu(bench: Bench) -> None:
    if not importlib.util.find_spec("pygenn"):
        print("\nGeNN on the CPU is left out, since GeNN is not installed.")
        return
    steps = bench.size(20_000, 30)
    title = f"V and spikes of 4,000 neurons over {steps:,} steps in GeNN on the CPU"
    print(f"\n{title}", flush=True)
    rounds = [
        {name: _run(bench, way, steps) for way, name in _WAYS.items()}
        for _ in range(bench.size(bench.rounds, 1))
    ]
    runs = {name: [own[name] for own in rounds] for name in _WAYS.values()}
    found = [run["found"] for own in runs.values() for run in own]
    require(found[0][1] and np.array_equal(found, [found[0]] * len(found)), f"V and spikes {found}")
    for end in ("on disk", "saved"):
        costs = {f"{name}, {end}": [1e6 * run[end] / steps for run in runs[name]] for name in runs}
        ours, theirs = bench.report(f"{title}, {end}", "us/step", costs).values()
        bench.verdict(f"GeNN on the CPU, time until {end} against its pull", ours / theirs, most=1)
    peaks = {f"{name}, peak": [run["peak"] for run in runs[name]] for name in runs}
    # How much of a large buffer is ever used depends on the disk's longest stall.
    for times in (1, 10):
        run = _run(bench, "ours", times * steps, 16 << 20)
        peaks[f"a buffer of 16 MiB, {times}x the steps"] = [run["peak"]]
    *_, short, long = bench.report(f"{title}, memory", "MiB", peaks).values()
    bench.verdict("GeNN on the CPU, memory for ten times the steps", long / short, most=1.1)
