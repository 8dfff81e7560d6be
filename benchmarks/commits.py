"""What a commit costs: its wait for the disk, and its growth with what the file holds."""

import functools
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gpulog
from benchmarks.drivers import sample_of
from benchmarks.harness import Bench, output_of, require
from benchmarks.writer import with_gpulog, writers_time

_MANY_ARRAYS = """
import sys, gpulog
with gpulog.Logger(sys.argv[1], 1e-4) as log:
    for number in range(int(sys.argv[2])):
        array = log.create_array(f"{number}/V", 4, ids=range(number, number + 4))
        array.attrs["number"] = number
        array.append([1.0, 2.0, 3.0, 4.0])
"""


def _speed(bench: Bench, sample: np.ndarray, steps: int, **options: bool) -> float:
    cost = with_gpulog(bench.fresh("log"), sample, steps, **options)
    return 1e-9 * steps * sample[0].nbytes / cost.seconds


def throughput(bench: Bench) -> None:
    """Long enough for several commits. Both end with `close`, which always waits for the disk."""
    for width in (100_000, 1000):
        sample, steps = sample_of(width), bench.size(500_000_000 // width, 10)
        speed = functools.partial(_speed, bench, sample, steps)
        contenders = {"the default": speed, "sync=False": functools.partial(speed, sync=False)}
        title = f"{steps:,} rows of {width:,} float64, flat out"
        synced, unsynced = bench.race(title, "GB/s", contenders, 2 * bench.rounds).values()
        bench.verdict(f"rows of {width:,}, the default against sync=False", synced / unsynced, 0.95)


def _flushing(bench: Bench, steps: int, **options: bool) -> float:
    with gpulog.Logger(bench.fresh("log"), 1e-4, **options) as log:
        array, began = log.create_array("V", 4), time.perf_counter()
        for _ in range(steps):
            array.append(np.ones(4))
            log.flush()
        return 1e3 * (time.perf_counter() - began) / steps


def syncs(bench: Bench) -> None:
    flush = functools.partial(_flushing, bench, bench.size(500, 2))
    contenders = {"the default": flush, "sync=False": functools.partial(flush, sync=False)}
    bench.race("A flush after one short row", "ms", contenders)
    shim, tally, count = bench.folder / "count.so", bench.folder / "syncs", bench.size(1000, 5)
    source = Path(__file__).with_name("count_syncs.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
    tally.write_bytes(b"")
    path = bench.fresh("arrays")
    output_of(
        sys.executable, "-c", _MANY_ARRAYS, path, count, LD_PRELOAD=str(shim), SYNC_COUNT=str(tally)
    )
    with gpulog.open(path) as recording:
        require(len(list(recording)) == count and tally.stat().st_size, "arrays or syncs")
    print(f"\nA driver that makes {count:,} arrays, each with its own ids and an attribute")
    bench.verdict("syncs from its start to its end", tally.stat().st_size, most=50)


def _beside_written_arrays(log: gpulog.Logger, count: int) -> float:
    array = log.create_array("V", 1)
    log.write("old", {f"array_{number}": np.ones(1) for number in range(count)})
    log.flush()
    began = writers_time()
    for _ in range(500):
        array.append(np.ones(1))
        log.flush()
    return writers_time() - began


def _checkpoints(log: gpulog.Logger, count: int) -> float:
    cells, began = gpulog.HodgkinHuxley(2, 1e-4, device="cpu"), writers_time()
    cells.record(log, "soma", ["V"])
    for number in range(count):
        cells.run(1, 10.0)
        cells.save(log, f"checkpoints/{number}")
    log.close()
    return writers_time() - began


def _growing_arrays(log: gpulog.Logger, count: int) -> float:
    began = writers_time()
    for number in range(count):
        log.create_array(f"array_{number}", 4).append(np.ones(4))
    log.close()
    return writers_time() - began


def _in_new_file(bench: Bench, work: Callable[[gpulog.Logger, int], float], count: int) -> float:
    with gpulog.Logger(bench.fresh("log"), 1e-4) as log:
        return work(log, count)


def growth(bench: Bench) -> None:
    cases = [
        ("500 commits beside written arrays", _beside_written_arrays, 300, 1.5),
        ("a run with checkpoints", _checkpoints, 200, 11),
        ("making and closing growing arrays", _growing_arrays, 1000, 11),
    ]
    for title, work, count, most in cases:
        counts = bench.size(count, 1), bench.size(10 * count, 2)
        contenders = {f"{n:,}": functools.partial(_in_new_file, bench, work, n) for n in counts}
        few, many = bench.race(f"The writer's processor time: {title}", "s", contenders, 3).values()
        bench.verdict(f"{title}, at ten times as many", many / few, most=most)
