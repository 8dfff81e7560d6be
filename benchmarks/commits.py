"""What a commit costs: its wait for the disk, and its growth with what the file holds."""

import contextlib
import functools
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np

import gpulog
from benchmarks.drivers import sample_of
from benchmarks.harness import Bench, require
from benchmarks.writer import with_gpulog, writers_time
from gpulog.logger import lifetime


@contextlib.contextmanager
def _timing_syncs(bench: Bench) -> Iterator[Callable[[], np.ndarray]]:
    """With a writer of its own. Gives the seconds of each of its syncs since the last call."""
    shim, times = bench.folder / "time_syncs.so", bench.folder / "sync_times"
    source = Path(__file__).with_name("time_syncs.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", shim, "-ldl"], check=True)
    times.write_bytes(b"")

    def take() -> np.ndarray:
        seconds = np.fromfile(times)
        times.write_bytes(b"")
        require(seconds.size, "no sync was seen")
        return seconds

    lifetime.close_all()
    with mock.patch.dict(os.environ, LD_PRELOAD=str(shim), SYNC_TIMES=str(times)):
        lifetime.shared_writer()
    yield take
    lifetime.close_all()


def _flat_out(bench: Bench, width: int, take_syncs: Callable[[], np.ndarray]) -> None:
    """Long enough for several commits. Both end with `close`, which always waits for the disk."""
    sample, steps = sample_of(width), bench.size(500_000_000 // width, 10)
    ways = {"the default": {}, "sync=False": {"sync": False}}
    speeds, shares = {way: [] for way in ways}, {way: [] for way in ways}
    for number in range(bench.size(4 * bench.rounds, 1)):
        for way in list(ways)[:: -1 if number % 2 else 1]:  # so that neither always goes first
            seconds = with_gpulog(bench.fresh("log"), sample, steps, **ways[way]).seconds
            speeds[way].append(1e-9 * steps * sample[0].nbytes / seconds)
            shares[way].append(100 * take_syncs().sum() / seconds)
    title = f"{steps:,} rows of {width:,} float64, flat out"
    print(f"\n{title}")
    synced, unsynced = bench.report(title, "GB/s", speeds).values()
    bench.verdict(f"rows of {width:,}, the default against sync=False", synced / unsynced, 0.95)
    print("The share of that time in which the writer waited for a sync")
    synced, unsynced = bench.report(title, "%", shares).values()
    bench.verdict(f"rows of {width:,}, further % of the time in syncs", synced - unsynced, most=5)


def throughput(bench: Bench) -> None:
    with _timing_syncs(bench) as take_syncs:
        for width in (100_000, 1000):
            _flat_out(bench, width, take_syncs)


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
    count = bench.size(1000, 5)
    with _timing_syncs(bench) as take_syncs, gpulog.Logger(bench.fresh("arrays"), 1e-4) as log:
        for number in range(count):
            array = log.create_array(f"{number}/V", 4, ids=range(number, number + 4))
            array.attrs["number"] = number
            array.append(np.ones(4))
        log.close()
        print(f"\nA driver that makes {count:,} arrays, each with its own ids and an attribute")
        bench.verdict("syncs from its start to its end", len(take_syncs()), most=50)


def _beside_written_arrays(log: gpulog.Logger, count: int) -> float:
    array = log.create_array("V", 1)
    log.write("old", {f"array_{number}": np.ones(1) for number in range(count)})
    log.flush()
    began = writers_time()
    for _ in range(500):
        array.append(np.ones(1))
        log.flush()
    return writers_time() - began


def _saved_populations(log: gpulog.Logger, count: int) -> float:
    cells, began = gpulog.HodgkinHuxley(2, 1e-4, device="cpu"), writers_time()
    cells.record(log, "soma", ["V"])
    for number in range(count):
        cells.run(1, 10.0)
        cells.save(log, f"saved/{number}")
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
        ("a run that saves its population", _saved_populations, 200, 11),
        ("making and closing growing arrays", _growing_arrays, 1000, 11),
    ]
    for title, work, count, most in cases:
        counts = bench.size(count, 1), bench.size(10 * count, 2)
        contenders = {f"{n:,}": functools.partial(_in_new_file, bench, work, n) for n in counts}
        few, many = bench.race(f"The writer's processor time: {title}", "s", contenders, 3).values()
        bench.verdict(f"{title}, at ten times as many", many / few, most=most)
