"""What gaps and checkpoints cost, and that neither costs more after many others."""

import functools
import os
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import gpulog
from benchmarks.harness import Bench, require

DT, ROWS, PERIOD = 1e-4, np.ones((10, 4)), 25  # each period has a gap, and then those rows


def _median(call: Callable[[Any], object], arguments: Iterable[Any]) -> float:
    """Of the seconds that each call takes."""
    costs = []
    for argument in arguments:
        began = time.perf_counter()
        call(argument)
        costs.append(time.perf_counter() - began)
    return statistics.median(costs)


def _logging_gaps(path: Path, count: int) -> float:
    """Microseconds for each of the last ten, with its rows."""
    with gpulog.Logger(path, DT, mode="w") as log:
        warming, array = log.create_array("warming", 4), log.create_array("V", 4)

        def log_period(number: int, target: Any = array) -> None:
            target.skip_to(((number + 1) * PERIOD - len(ROWS)) * DT)
            target.extend(ROWS)

        for number in range(count - 10):
            log_period(number)
        for number in range(100):
            log_period(number, warming)
        return 1e6 * _median(log_period, range(count - 10, count))


def _selecting(path: Path, count: int) -> float:
    _logging_gaps(path, count)
    with gpulog.open(path) as recording:
        array = recording["V"]
        require(len(array.gaps) == count, "the gaps")

        def select(number: int) -> None:
            chosen = array.sel(start=number * PERIOD * DT, stop=(number + 1) * PERIOD * DT)
            require(len(chosen.gaps) == 1 and len(chosen[:]) == len(ROWS), "a period's rows")
            require(round(chosen.times[-1] / DT) == (number + 1) * PERIOD, "a period's times")

        return 1e6 * _median(select, np.random.default_rng(0).integers(count, size=2000).tolist())


def gaps(bench: Bench) -> None:
    most = bench.size(10_000, 20)
    for what, cost in {"logging": _logging_gaps, "selecting": _selecting}.items():
        ways = {f"among {n:,}": functools.partial(cost, bench.fresh("gaps"), n) for n in (10, most)}
        title = f"{what.capitalize()} ten rows after a gap"
        few, many = bench.race(title, "us", ways, 3 * bench.rounds).values()
        bench.verdict(f"{what}, among {most:,} gaps and among 10", many / few, most=1.1)


def _plain_write(bench: Bench, values: np.ndarray) -> Callable[[], None]:
    """The bytes at the end of a file of their own, and on the disk."""

    def write() -> None:
        with (bench.folder / "plain.h5").open("ab", buffering=0) as file:
            file.write(values.data)
            os.fsync(file.fileno())

    return write


def _committing(bench: Bench, size: int, earlier: int, way: str) -> float:
    """Milliseconds for a row and its commit, after `earlier` small checkpoints."""
    values, repeats = np.ones(size, np.uint8), bench.size(300 if size < 1e6 else 8, 2)
    with gpulog.Logger(path := bench.fresh("log"), DT, mode="resume", sync=False) as log:
        array = log.create_array("V", 4)
        for _ in range(earlier):
            array.append(ROWS[0])
            log.checkpoint({"values": values[:100]})
    with gpulog.Logger(path, DT, mode="resume") as log:
        array, write = log.create_array("V", 4), _plain_write(bench, values)

        def commit(_: int) -> None:
            array.append(ROWS[0])
            log.checkpoint({"values": values}) if way == "checkpoint" else log.flush()
            if way == "flush and plain write":
                write()

        return 1e3 * _median(commit, range(repeats))


def checkpoints(bench: Bench) -> None:
    most = bench.size(10_000, 20)
    ways = {
        "flush": functools.partial(_committing, bench, 100, 10, "flush"),
        "checkpoint after 10": functools.partial(_committing, bench, 100, 10, "checkpoint"),
        f"checkpoint after {most:,}": functools.partial(
            _committing, bench, 100, most, "checkpoint"
        ),
    }
    flush, few, many = bench.race("A row and a state of 100 bytes", "ms", ways).values()
    bench.verdict("a small checkpoint against a flush", few / flush, most=1.1)
    bench.verdict(f"a checkpoint after {most:,} others and after 10", many / few, most=1.1)
    for size in (100_000, bench.size(10_000_000, 1000), bench.size(100_000_000, 2000)):
        names = "flush and plain write", "checkpoint"
        ways = {way: functools.partial(_committing, bench, size, 10, way) for way in names}
        plain, own = bench.race(f"A row and a state of {size:,} bytes", "ms", ways).values()
        bench.verdict(f"a checkpoint of {size:,} bytes against those two", own / plain, most=1.1)
