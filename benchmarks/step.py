"""What one step costs the driver's thread."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np

import gpulog
from benchmarks.harness import Bench, Contender, require
from gpulog.neurokernel import Olfactory_receptor

ROOT = Path(__file__).parent.parent
OPTIONS: dict[str, dict[str, Any] | None] = {
    "plain": {},
    "every=10": {"every": 10},
    "select of 10%": {"select": range(0, 1000, 10)},
    "reduce": {"reduce": "mean"},
    "spikes, 1% firing": None,
}


def create(log: gpulog.Logger, name: str, size: int, options: dict[str, Any] | None) -> Any:
    if options is None:
        return log.create_spikes(name, size, t0=0)
    return log.create_array(name, size, t0=0, **options)


def sample_rows(size: int, options: dict[str, Any] | None) -> np.ndarray:
    values = np.random.default_rng(0).random((20, size))
    return values < 0.01 if options is None else values


def check_stored(stored: Any, rows: np.ndarray, steps: int, options: dict[str, Any] | None) -> None:
    """`rows` went round and round."""
    require(stored.steps == steps, "steps are missing")
    if options is None:
        return require(len(stored) == rows.sum() * steps // len(rows), "spikes are missing")
    last = rows[-1][options.get("select", slice(None))]
    expected = last.mean() if "reduce" in options else last.astype(stored.dtype)
    require(np.allclose(stored[-1], expected, 1e-12, 0), "the last row")


def microseconds(call: Callable[..., object], arguments: list[Any]) -> float:
    """Of this thread's processor time, for each call."""
    began = time.thread_time()
    for argument in arguments:
        call(argument)
    return 1e6 * (time.thread_time() - began) / len(arguments)


def _appending(
    bench: Bench, size: int, options: dict[str, Any] | None, is_warm: bool = True
) -> Contender:
    """Bursts with a flush after each. The first ones pay for touching the buffer's pages."""

    def contender() -> float:
        rows, costs = sample_rows(size, options), []
        given = list(rows) * bench.size(250, 1)
        with gpulog.Logger(path := bench.fresh("step"), 1e-4) as log:
            array = create(log, "x", size, options)
            for _ in range(20 if is_warm else 1):
                costs.append(microseconds(array.append, given))
                log.flush()
        with gpulog.open(path) as recording:
            check_stored(recording["x"], rows, len(costs) * len(given), options)
        return float(np.mean(costs[len(costs) // 2 :]))

    return contender


def copying(bench: Bench, size: int, options: dict[str, Any] | None) -> Contender:
    def contender() -> float:
        rows = list(sample_rows(size, options)) * bench.size(2500, 1)
        target, copy = np.empty_like(rows[0]), np.copyto
        began = time.thread_time()
        for row in rows:
            copy(target, row)
        return 1e6 * (time.thread_time() - began) / len(rows)

    return contender


def host_rows(bench: Bench) -> None:
    contenders = {"a row of 100": _appending(bench, 100, {})}
    contenders |= {name: _appending(bench, 1000, options) for name, options in OPTIONS.items()}
    contenders["plain, into a new buffer"] = _appending(bench, 1000, {}, is_warm=False)
    contenders["numpy.copyto, float64"] = copying(bench, 1000, {})
    contenders["numpy.copyto, bool"] = copying(bench, 1000, None)
    costs = bench.race("Appending a host row, of 1,000 unless said", "us", contenders)
    bench.verdict("a host row of 100, us", costs["a row of 100"], most=1)
    for name, options in OPTIONS.items():
        unit = costs[f"numpy.copyto, {'bool' if options is None else 'float64'}"]
        bench.verdict(f"{name}, against numpy.copyto", costs[name] / unit, most=3)


def receptors(size: int, spikes: Any, debug: bool) -> Olfactory_receptor:
    n_dict: dict[str, Any] = dict.fromkeys(("V", "V_prev", "X_1", "X_2", "X_3"), 0.0)
    return Olfactory_receptor(n_dict | {"id": range(size)}, spikes, 1e-4, debug, "step")


def neurons(bench: Bench) -> None:
    steps = [None] * bench.size(20_000, 5)

    def debugging() -> float:
        """The difference is small beside the kernel's time, so short stretches alternate."""
        with chdir(bench.fresh("debug").parent):
            plain, debug = (receptors(355, np.zeros(355, "i4"), own) for own in (False, True))
            stretch, pairs = steps[:200], max(1, len(steps) // 200)
            added = [
                microseconds(debug.eval, stretch) - microseconds(plain.eval, stretch)
                for _ in range(pairs)
            ]
            debug.post_run()
            with gpulog.open("step_V.h5") as recording:
                require(np.array_equal(recording["array"][-1], debug.V), "the debug file")
        return float(np.median(added))

    def running(stimulus: Any) -> float:
        cells = gpulog.HodgkinHuxley(100, 1e-4, device="cpu")
        with gpulog.Logger(path := bench.fresh("run"), 1e-4) as log:
            cells.record(log, "soma", ["V", "spikes"])
            cost = microseconds(lambda _: cells.run(1, stimulus), steps)
        with gpulog.open(path) as recording:
            require(np.array_equal(recording["soma/V"][len(steps) - 1], cells["V"]), "the last V")
        return cost

    contenders = {
        "what debug adds to eval of 355": debugging,
        "run(1) of 100 somas, a scalar": lambda: running(10.0),
        "run(1) of 100 somas, a vector": lambda: running(np.full(100, 10.0)),
    }
    costs = bench.race("The built-in neurons on the CPU, recorded", "us", contenders)
    for (name, cost), target in zip(costs.items(), (6, 40, 40), strict=True):
        bench.verdict(f"{name}, us", cost, most=target)


def on_the_standin(*arguments: object, **environment: str) -> None:
    """Runs Python with these arguments on the stand-in driver."""
    command = [sys.executable, "-m", "standin", sys.executable, *map(str, arguments)]
    environment["PYTHONPATH"] = str(ROOT / "tests")
    if subprocess.run(command, env=os.environ | environment, cwd=ROOT).returncode:
        sys.exit("that failed on the stand-in driver, which needs PyCUDA and the CUDA toolkit")


def device_rows(bench: Bench) -> None:
    """`gpu_steps.calls`, on the stand-in driver."""
    figures = bench.folder / "device.json"
    options = ["--json", figures, "--folder", bench.folder, "--rounds", bench.rounds]
    on_the_standin("-m", "benchmarks", "gpu_steps.calls", *options, *["--small"] * bench.small)
    found = json.loads(figures.read_text())
    bench.costs |= found["costs"]
    for result in found["ratios"]:
        bench.keep(**result)
