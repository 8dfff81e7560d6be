"""What gaps and checkpoints cost, and that neither costs more after many others."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpulog
from benchmarks.harness import Bench, require

DT, ROWS, PERIOD = 1e-4, np.ones((10, 4)), 25  # each period has a gap, and then those rows
Call = Callable[[], object]


def _in_turns(bench: Bench, title: str, calls: dict[str, Call], turns: int) -> list[float]:
    """The median microseconds of each. They alternate, since the machine's speed drifts."""
    costs: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(bench.size(turns, 2)):
        for name in list(calls)[:: -1 if turn % 2 else 1]:
            began = time.perf_counter()
            calls[name]()
            costs[name].append(1e6 * (time.perf_counter() - began))
    print(f"\n{title}")
    return list(bench.report(title, "us", costs).values())


def _log_period(array: Any) -> None:
    array.skip_to((array.steps + PERIOD - len(ROWS)) * DT)
    array.extend(ROWS)


def _with_gaps(log: gpulog.Logger, name: str, count: int) -> Any:
    array = log.create_array(name, ROWS.shape[1], t0=0)
    for _ in range(count):
        _log_period(array)
    return array


def _select(array: Any, numbers: Iterator[int]) -> None:
    number = next(numbers)
    chosen = array.sel(start=number * PERIOD * DT, stop=(number + 1) * PERIOD * DT)
    require(len(chosen.gaps) == 1 and len(chosen[:]) == len(ROWS), "a period's rows")
    require(round(chosen.times[-1] / DT) == (number + 1) * PERIOD, "a period's times")


def gaps(bench: Bench) -> None:
    most, path = bench.size(10_000, 20), bench.fresh("gaps")
    with gpulog.Logger(path, DT) as log, gpulog.Logger(path.with_name("few.h5"), DT) as other:
        # Each takes ten more, so that none has more than twenty.
        shorts = [_with_gaps(other, f"V{number}", 10) for number in range(bench.size(50, 1))]
        turns = (array for array in shorts for _ in range(10))
        calls: dict[str, Call] = {
            "among 10": lambda: _log_period(next(turns)),
            f"among {most:,}": functools.partial(_log_period, _with_gaps(log, "many", most)),
        }
        _with_gaps(log, "few", 10)
        few, many = _in_turns(bench, "Logging a gap and ten rows", calls, 500)
    bench.verdict(f"logging, among {most:,} gaps and among 10", many / few, most=1.1)
    with gpulog.open(path) as recording:
        for name, count in (("few", 10), ("many", most)):
            numbers = iter(np.random.default_rng(0).integers(count, size=5000).tolist())
            calls[f"among {count:,}"] = functools.partial(_select, recording[name], numbers)
        few, many = _in_turns(bench, "Selecting a gap and ten rows", calls, 5000)
    bench.verdict(f"selecting, among {most:,} gaps and among 10", many / few, most=1.1)


def _after_checkpoints(path: Path, count: int) -> gpulog.Logger:
    with gpulog.Logger(path, DT, mode="resume", sync=False) as log:
        array = log.create_array("V", ROWS.shape[1])
        for number in range(count):
            array.append(ROWS[0])
            log.checkpoint({"number": number})
    log = gpulog.Logger(path, DT, mode="resume")
    log.create_array("V", ROWS.shape[1])
    return log


def _checkpoint(log: gpulog.Logger, values: np.ndarray) -> None:
    log["V"].append(ROWS[0])
    log.checkpoint({"values": values})


def _flush(log: gpulog.Logger) -> None:
    log["V"].append(ROWS[0])
    log.flush()


def _flush_and_write(log: gpulog.Logger, values: np.ndarray, folder: Path) -> None:
    _flush(log)
    with (folder / "plain.h5").open("ab", buffering=0) as file:
        file.write(values.data)
        os.fsync(file.fileno())


def checkpoints(bench: Bench) -> None:
    most, folder = bench.size(10_000, 20), bench.fresh("log").parent
    with contextlib.ExitStack() as stack:
        flushed, short, long = (
            stack.enter_context(_after_checkpoints(folder / f"{number}.h5", count))
            for number, count in enumerate((10, 10, most))
        )
        small = np.ones(100, np.uint8)
        calls: dict[str, Call] = {
            "flush": functools.partial(_flush, flushed),
            "checkpoint after 10": functools.partial(_checkpoint, short, small),
            f"checkpoint after {most:,}": functools.partial(_checkpoint, long, small),
        }
        flush, few, many = _in_turns(bench, "A row and a state of 100 bytes", calls, 200)
        bench.verdict("a small checkpoint against a flush", few / flush, most=1.1)
        bench.verdict(f"a checkpoint after {most:,} others and after 10", many / few, most=1.1)
        for size, turns in ((10**5, 200), (10**7, 30), (10**8, 8)):
            values = np.ones(bench.size(size, 1000), np.uint8)
            calls = {
                "flush and plain write": functools.partial(
                    _flush_and_write, flushed, values, folder
                ),
                "checkpoint": functools.partial(_checkpoint, short, values),
            }
            plain, own = _in_turns(bench, f"A row and a state of {size:,} bytes", calls, turns)
            bench.verdict(f"a checkpoint of {size:,} bytes against those", own / plain, most=1.1)
