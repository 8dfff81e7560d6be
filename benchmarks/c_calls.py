"""What a call of the C interface costs its thread."""

import ctypes
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import gpulog
from benchmarks.harness import Bench, Contender, require
from benchmarks.step import check_stored, sample_rows


def _bursts(bench: Bench, burst: Callable[[Any, np.ndarray, int], None]) -> Contender:
    """With a flush after each. The first ones pay for touching the buffer's pages."""

    def contender() -> float:
        rows, steps, costs = sample_rows(100, {}), bench.size(5000, 20), []
        with gpulog.Logger(path := bench.fresh("c"), 1e-4) as log:
            array = log.create_array("x", 100)
            for _ in range(20):
                began = time.thread_time()
                burst(array, rows, steps)
                costs.append(1e6 * (time.thread_time() - began) / steps)
                log.flush()
        with gpulog.open(path) as recording:
            check_stored(recording["x"], rows, 20 * steps, {})
        return float(np.median(costs))

    return contender


def append(bench: Bench) -> None:
    library, source = bench.folder / "c_calls.so", Path(__file__).with_suffix(".c")
    compiler = ["cc", "-O2", "-shared", "-fPIC", f"-I{gpulog.get_include()}"]
    subprocess.run([*compiler, source, "-o", library], check=True)
    append_rows = ctypes.CDLL(library).append_rows

    def from_c(array: Any, rows: np.ndarray, steps: int) -> None:
        arguments = array.handle, rows.ctypes.data, rows[0].nbytes, len(rows), steps
        require(not append_rows(*map(ctypes.c_int64, arguments)), "a call failed")

    def from_python(array: Any, rows: np.ndarray, steps: int) -> None:
        for row in list(rows) * (steps // len(rows)):
            array.append(row)

    contenders = {"gpulog_append": _bursts(bench, from_c), "append": _bursts(bench, from_python)}
    costs = bench.race("One row of 100 float64, from C and from Python", "us", contenders)
    bench.verdict("gpulog_append of 100 float64, in us", costs["gpulog_append"], most=0.3)
    bench.verdict("gpulog_append over Python's append", costs["gpulog_append"] / costs["append"])
