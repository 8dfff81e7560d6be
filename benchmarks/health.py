"""What it costs a run to be watched, and to be searched for NaN."""

import subprocess
import sys
import time

import gpulog
from benchmarks.drivers import sample_of
from benchmarks.harness import Bench, require
from benchmarks.writer import processor_time, with_gpulog


def nonfinite(bench: Bench) -> None:
    sample, steps = sample_of(100_000), bench.size(2000, 10)

    def cost(reaction: str) -> float:
        used = with_gpulog(bench.fresh("log"), sample, steps, on_nonfinite=reaction).writer
        return used / (1e-9 * steps * sample[0].nbytes)

    ways = {name: lambda name=name: cost(name) for name in ("ignore", "raise")}
    title = f"The writer's processor time for {steps:,} rows of 100,000 float64, by on_nonfinite"
    plain, looking = bench.race(title, "s/GB", ways).values()
    bench.verdict("what on_nonfinite adds, processor s/GB", looking - plain, most=0.15)


def watch(bench: Bench) -> None:
    size, steps, shares = bench.size(10_000, 10), bench.size(40_000, 100), []

    def run(is_watched: bool) -> float:
        cells = gpulog.OlfactoryReceptor(size, 1e-4, device="cpu")
        with gpulog.Logger(path := bench.fresh("run"), 1e-4) as log:
            cells.record(log, "antenna", ["V", "spikes"], every=2)
            if is_watched:
                command = [sys.executable, "-m", "gpulog", "watch", path]
                watcher = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
                watcher.stdout.readline()  # it has started, which it does once however long the run
                used = processor_time(watcher.pid)
            began = time.perf_counter()
            cells.run(steps, 100.0)
            log.flush()
            seconds = time.perf_counter() - began
            if is_watched:
                shares.append((processor_time(watcher.pid) - used) / seconds)
        if is_watched:
            last = watcher.communicate()[0].splitlines()[-1]
            require(last == f"the run closed at t = {steps * 1e-4:g} s", last)
        return seconds

    ways = {"alone": lambda: run(False), "watched": lambda: run(True)}
    title = f"{size:,} receptors on all cores for {steps:,} steps, with V and spikes recorded"
    alone, watched = bench.race(title, "s", ways, warm=False).values()
    bench.verdict("a watched run's time, against one alone", watched / alone, most=1.02)
    (share,) = bench.report(title, "cores", {"gpulog watch": shares}).values()
    bench.verdict("the share of one core that watch takes", share, most=0.02)
