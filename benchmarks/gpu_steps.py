"""What the calls that log a step on a GPU cost the driver's thread."""

import ctypes
import itertools
import os
import time
from collections.abc import Callable
from contextlib import chdir
from typing import Any

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
from pycuda import driver, gpuarray

import gpulog
from benchmarks.harness import Bench, Contender, require
from benchmarks.step import OPTIONS, check_stored, create, receptors, sample_rows
from gpulog import native
from gpulog.cuda.compiler import Kernel
from gpulog.cuda.context import Context

_CUDA = ctypes.CDLL("libcuda.so.1")
_IS_STANDIN = "GPULOG_STANDIN" in os.environ
_BURST = 200  # calls; few enough that the CUDA driver's queue never fills


def _standin_seconds() -> float:
    if not _IS_STANDIN:
        return 0
    _CUDA.standin_count.restype = ctypes.c_longlong
    return _CUDA.standin_count(b"own_nanoseconds") / 1e9


def _microseconds(bench: Bench, call: Callable[[], object], settle: Callable[[], object]) -> float:
    """The median over bursts, after one that warms up. The stand-in's own work is left out."""
    costs, burst = [], range(_BURST)
    for _ in range(1 + bench.size(20, 1)):
        if _IS_STANDIN:
            _CUDA.standin_set(b"held", 1)  # or it would run the kernels on another core meanwhile
        began = time.perf_counter() - _standin_seconds()
        for _ in burst:
            call()
        costs.append(time.perf_counter() - _standin_seconds() - began)
        if _IS_STANDIN:
            _CUDA.standin_set(b"held", 0)
        settle()
    return 1e6 * float(np.median(costs[1:])) / _BURST


def _logging(bench: Bench, arrays: dict[str, Any], with_probe: bool) -> Contender:
    def contender() -> float:
        rows = {name: sample_rows(1000, options)[:1] for name, options in arrays.items()}
        sources, stream = (
            {name: gpuarray.to_gpu(row[0]) for name, row in rows.items()},
            driver.Stream(),
        )
        with gpulog.Logger(path := bench.fresh("calls"), 1e-4) as log:
            for name, options in arrays.items():
                (array := create(log, name, 1000, options)).append(source := sources[name], stream)
                array.extend(np.repeat(rows[name], 9, axis=0))
            probe = log.probe(sources)
            call = (
                (lambda: probe.sample(stream))
                if with_probe
                else lambda: array.append(source, stream)
            )
            cost = _microseconds(bench, call, log.flush)
        with gpulog.open(path) as recording:
            for name, options in arrays.items():
                check_stored(recording[name], rows[name], array.steps, options)
        return cost

    return contender


def _another_array_each_time(bench: Bench) -> float:
    """The logger has to check where each one is, and to keep it alive."""
    rows, stream = sample_rows(1000, {}), driver.Stream()
    sources = itertools.cycle([gpuarray.to_gpu(row) for row in rows])
    with gpulog.Logger(path := bench.fresh("calls"), 1e-4) as log:
        (array := log.create_array("x", 1000)).extend(gpuarray.to_gpu(rows))
        cost = _microseconds(bench, lambda: array.append(next(sources), stream), log.flush)
    with gpulog.open(path) as recording:
        check_stored(recording["x"], rows, array.steps, {})
    return cost


def calls(bench: Bench) -> None:
    stream = driver.Stream()
    kernel, empty = Kernel(Context(), "device/synapses.cu", "sum_inputs").handle, bytes(72)

    def bare_launch() -> float:
        handle = stream.handle
        return _microseconds(
            bench, lambda: native.launch(kernel, 1, 32, handle, empty), stream.synchronize
        )

    def evaluating(debug: bool) -> float:
        with chdir(bench.fresh("debug").parent):
            lpu = receptors(32, gpuarray.to_gpu(np.zeros(32, "i4")), debug)
            logs = [log for log in (lpu.I_file, lpu.V_file) if log]
            cost = _microseconds(
                bench,
                lambda: lpu.eval(stream),
                lambda: [stream.synchronize(), *(log.flush() for log in logs)],
            )
            lpu.post_run()
        return cost

    def running() -> float:
        cells = gpulog.HodgkinHuxley(100, 1e-4, device="cuda")
        with gpulog.Logger(path := bench.fresh("run"), 1e-4) as log:
            cells.record(log, "soma", ["V", "spikes"])
            cells.run(1, 10.0, stream=stream)
            cost = _microseconds(bench, lambda: cells.run(1, 10.0, stream=stream), log.flush)
        with gpulog.open(path) as recording:
            require(np.array_equal(recording["soma/V"][-1], cells["V"]), "the last V")
        return cost

    options = OPTIONS | {"store_as": {"store_as": "float32"}}
    appends = {
        f"append, {name}": _logging(bench, {"x": own}, False) for name, own in options.items()
    }
    appends["append, another array each time"] = lambda: _another_array_each_time(bench)
    three = {"I": {}, "V": OPTIONS["select of 10%"], "spikes": None}
    others = {
        "sample of three arrays": _logging(bench, three, True),
        "a bare launch": bare_launch,
        "eval": lambda: evaluating(False),
        "eval with debug": lambda: evaluating(True),
        "run(1) of 100 somas, recorded": running,
    }
    where = "the stand-in driver, without its own work" if _IS_STANDIN else "a GPU"
    costs = bench.race(
        f"Calls with PyCUDA arrays of 1,000, on {where}", "us", appends | others, warm=False
    )
    for name in appends:
        bench.verdict(f"device {name}, us", costs[name], most=8)
    sample, bare, plain, debug, run = (costs[name] for name in others)
    bench.verdict("sample of three device arrays, us", sample, most=max(5, round(2 * bare, 1)))
    bench.verdict("what debug adds to eval on the device, us", debug - plain, most=6)
    bench.verdict("run(1) on the device, us", run, most=40)
