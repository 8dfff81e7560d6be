"""Brian2's standalone mode and Brian2CUDA, with gpulog's monitor and with their own."""

import functools
import json
import sys

import numpy as np

from benchmarks.harness import Bench, output_of, require

NAMES = {"ours": "gpulog's monitor", "theirs": "Brian2's monitors", "none": "no monitor"}


def _run(
    bench: Bench, python: str, device: str, neurons: int, way: str, steps: int, *buffer_bytes: int
) -> dict:
    program = "benchmarks.frameworks.brian2_project"
    arguments = device, way, neurons, steps, bench.folder, *buffer_bytes
    return json.loads(output_of(python, "-m", program, *arguments))


def _race(bench: Bench, title: str, run: functools.partial, ways: list[str], steps: int) -> list:
    """Returns each way's microseconds a step, and judges the memory."""
    print(f"\n{title}", flush=True)
    runs: dict[str, list[dict]] = {way: [] for way in ways}
    for _ in range(bench.size(bench.rounds, 1)):
        for way, own in runs.items():
            own.append(run(way, steps))
    found = [own["found"] for way in ("ours", "theirs") for own in runs[way]]
    require(found[0][1] and np.allclose(found, found[0], rtol=1e-9), f"V and spikes {found}")
    costs = {NAMES[way]: [1e6 * own["seconds"] / steps for own in runs[way]] for way in ways}
    medians = bench.report(f"{title}, until on disk", "us/step", costs)
    peaks = {f"{NAMES[way]}, peak": [own["peak"] for own in runs[way]] for way in ways[:2]}
    for way in ways[: bench.size(2, 0)]:
        peaks[f"{NAMES[way]}, 10x the steps"] = [run(way, 10 * steps)["peak"]]
    # Memory grows until the buffer has been full once, which a small one soon has.
    for times in (1, 10):
        peak = run("ours", times * steps, 32 << 20)["peak"]
        peaks[f"a buffer of 32 MiB, {times}x the steps"] = [peak]
    *_, short, long = bench.report(f"{title}, memory", "MiB", peaks).values()
    bench.verdict(f"{title}, memory for ten times the steps", long / short, most=1.1)
    return list(medians.values())


def standalone(bench: Bench) -> None:
    if not bench.frameworks:
        return print("\nBrian2 standalone is left out, since --frameworks names no Python.")
    neurons, steps = bench.size(4000, 100), bench.size(10_000, 300)
    run = functools.partial(_run, bench, bench.frameworks, "cpp_standalone", neurons)
    title = f"Brian2 standalone, V and spikes of {neurons:,} neurons"
    ours, theirs = _race(bench, title, run, ["ours", "theirs"], steps)
    bench.verdict("Brian2 standalone, time against its own monitors", ours / theirs, most=1)


def cuda(bench: Bench) -> None:
    neurons, steps = bench.size(100_000, 100), bench.size(50_000, 300)
    run = functools.partial(
        _run, bench, bench.frameworks or sys.executable, "cuda_standalone", neurons
    )
    title = f"Brian2CUDA, spikes and 1% of V of {neurons:,} neurons"
    ours, theirs, bare = _race(bench, title, run, ["ours", "theirs", "none"], steps)
    bench.verdict("Brian2CUDA, speed against its own monitors", theirs / ours, 1.5)
    bench.verdict("Brian2CUDA, time against no monitor", ours / bare, most=1.15)
