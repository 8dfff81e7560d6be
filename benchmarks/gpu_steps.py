"""What a step costs with rows on a GPU: the driver thread's calls, and a graph's speed."""

import ctypes
import itertools
import os
import time
from collections.abc import Callable
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from pycuda import driver, gpuarray
from pycuda.compiler import SourceModule

import gpulog
from benchmarks.gpu import launch
from benchmarks.harness import Bench, Contender, require
from benchmarks.step import OPTIONS, check_stored, create, receptors, sample_rows
from gpulog import native
from gpulog.cuda.compiler import Kernel
from gpulog.cuda.context import Context

_CUDA = ctypes.CDLL("libcuda.so.1")
_IS_STANDIN = "GPULOG_STANDIN" in os.environ
_MODULE = SourceModule(Path(__file__).with_name("graph_steps.cu").read_text())
_SPIKING_STEP = _MODULE.get_function("spiking_step").prepare("iiPP")
_KEEP_ROWS = _MODULE.get_function("keep_rows").prepare("iiPPPPP")
_COUNT_LAUNCH = _MODULE.get_function("count_launch").prepare("iP")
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


def _captured(stream: Any, steps: int, step: Callable[[int], object]) -> Callable[[], None]:
    """What launches a graph of these steps."""
    handle, graph, runnable = ctypes.c_void_p(stream.handle), ctypes.c_void_p(), ctypes.c_void_p()
    _CUDA.cuStreamBeginCapture_v2(handle, 2)  # relaxed, since Python may free an earlier array
    for number in range(steps):
        step(number)
    failed = _CUDA.cuStreamEndCapture(handle, ctypes.byref(graph))
    failed |= _CUDA.cuGraphInstantiateWithFlags(ctypes.byref(runnable), graph, ctypes.c_uint64())
    require(not failed, "the capture")
    return lambda: require(not _CUDA.cuGraphLaunch(runnable, handle), "the graph's launch")


def _graph_run(bench: Bench, size: int, launches: int, work: int, way: str) -> float:
    """Microseconds a step: until the rows are "committed", or else until the GPU is idle."""
    has_probe = way in ("probe", "committed")
    length, stream = bench.size(100, 10), driver.Stream(1)
    steps, columns = (1 + launches) * length, size // 100
    V, fired = gpuarray.to_gpu(np.arange(size) % 1000.0), gpuarray.to_gpu(np.zeros(size, bool))
    height = steps if way == "tensor" else 1
    kept_V, kept_fired = (
        gpuarray.empty((height, columns), float),
        gpuarray.empty((height, size), bool),
    )
    done = gpuarray.to_gpu(np.zeros(1, "i4"))
    driver.Context.synchronize()
    with gpulog.Logger(path := bench.fresh("graph"), 1e-4) as log:
        log.create_array("V", size, select=range(0, size, 100))
        log.create_spikes("spikes", size)
        probe = log.probe({"V": V, "spikes": fired})

        def step(number: int) -> None:
            launch(_SPIKING_STEP, stream, size, work, V.ptr, fired.ptr)
            if has_probe:
                probe.sample(stream)
            if way == "tensor":
                launch(
                    _KEEP_ROWS,
                    stream,
                    size,
                    number,
                    done.ptr,
                    V.ptr,
                    fired.ptr,
                    kept_V.ptr,
                    kept_fired.ptr,
                )
            if way == "tensor" and number == length - 1:
                _COUNT_LAUNCH.prepared_async_call((1, 1), (1, 1, 1), stream, length, done.ptr)

        launch_graph = _captured(stream, length, step)
        for count in (1, launches):
            began = time.perf_counter()
            for _ in range(count):
                with probe.replay(stream) if has_probe else nullcontext():
                    launch_graph()
            log.flush() if way == "committed" else stream.synchronize()
            seconds = time.perf_counter() - began
    with gpulog.open(path) as recording:
        if way != "none":
            stored = recording["V"][:] if has_probe else kept_V.get()
            spikes = len(recording["spikes"]) if has_probe else kept_fired.get().sum()
            require(
                np.array_equal(
                    stored, (np.arange(1, steps + 1)[:, None] + np.arange(0, size, 100)) % 1000
                ),
                f"V, kept by {way}",
            )
            require(spikes == steps * size // 1000, f"the spikes, kept by {way}")
    return 1e6 * seconds / (launches * length)


def graph(bench: Bench) -> None:
    """Each neuron fires at 10 Hz."""
    size, launches, work = bench.size(100_000, 1000), bench.size(200, 2), 100
    for _ in range(bench.size(4, 0)):
        work = max(1, round(work * 10 / _graph_run(bench, size, 20, work, "none")))
    ways = {
        "not logging": "none",
        "with a probe": "committed",
        "into a preallocated tensor": "tensor",
    }
    contenders = {
        name: lambda way=way: _graph_run(bench, size, launches, work, way)
        for name, way in ways.items()
    }
    few = bench.size(20, 2)  # so that their rows fit the buffer, and the disk plays no part
    contenders["the GPU's part with a probe"] = lambda: _graph_run(bench, size, few, work, "probe")
    title = f"A graph of steps of about 10 us, spikes and 1% of V of {size:,} neurons"
    bare, probed, tensor, _ = bench.race(title, "us/step", contenders).values()
    bench.verdict("a graph with a probe, against not logging", probed / bare, most=1.25)
    bench.verdict("a graph with a probe, against a preallocated tensor", probed / tensor, most=1)
