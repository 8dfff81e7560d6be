"""The CUDA path. Its figures mean something only on a real GPU."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
import tables
from pycuda import driver, gpuarray
from pycuda.compiler import SourceModule

import gpulog
from benchmarks.harness import Bench, require
from gpulog import native
from gpulog.format.bands import Band, layout_of
from gpulog.format.kinds import TraceSpec
from gpulog.format.spec import choose_chunk
from gpulog.logger.device_buffer import PIN_BYTES
from gpulog.logger.logger import recorder_of

_MODULE = SourceModule(Path(__file__).with_name("neurokernel_way.cu").read_text())
_OWN_STEP = _MODULE.get_function("own_step").prepare("iiPP")
_TRANSDUCE = _MODULE.get_function("transduce").prepare("idPPP")
_FIRE = _MODULE.get_function("fire").prepare("iPPPPPP")


def launch(kernel: Any, stream: Any, size: int, *arguments: Any) -> None:
    kernel.prepared_async_call(((size + 127) // 128, 1), (128, 1, 1), stream, size, *arguments)


def _own_driver(bench: Bench, size: int, steps: int, work: int, way: str) -> float:
    """Microseconds a step, until every row is committed. The first steps only warm up."""
    path, stream = bench.fresh("own"), driver.Stream()
    vectors = {name: gpuarray.to_gpu(np.zeros(size)) for name in "IV"}
    pointers = [vector.ptr for vector in vectors.values()]
    with tables.open_file(path, "w") if way == "get" else gpulog.Logger(path, 1e-4) as file:
        if way == "get":
            arrays = [file.create_earray("/", n, tables.Float64Atom(), (0, size)) for n in vectors]
        else:
            arrays = [file.create_array(name, size) for name in vectors]
        logged = list(zip(arrays, vectors.values(), strict=True)) if way == "get" else []
        probe = file.probe(vectors) if way == "gpulog" else None
        for count in (steps // 4, steps):
            began = time.perf_counter()
            for _ in range(count):
                launch(_OWN_STEP, stream, size, work, *pointers)
                if probe:
                    probe.sample(stream)
                for array, vector in logged:
                    array.append(vector.get()[None])
            stream.synchronize()
            file.flush()
            seconds = time.perf_counter() - began
    with gpulog.open(path) as recording:
        expected = 1 + np.arange(steps + steps // 4 if way != "none" else 0)
        require(np.array_equal(recording["V"][:, -1], expected), f"V, logged by {way}")
    return 1e6 * seconds / steps


def own_kernel(bench: Bench) -> None:
    size, steps = bench.size(10_000, 200), bench.size(4000, 8)
    ways = {"gpulog": "gpulog", ".get() and EArray.append": "get"}
    contenders = {
        name: lambda way=way: _own_driver(bench, size, steps, 1, way) for name, way in ways.items()
    }
    ours, theirs = bench.race(
        f"A driver's kernel, two vectors of {size:,}", "us/step", contenders
    ).values()
    bench.verdict("own kernel, against .get() and append", theirs / ours, 10)


def slow_step(bench: Bench) -> None:
    size, steps, trial = bench.size(4000, 200), bench.size(20_000, 8), bench.size(20_000, 10)
    work = max(1, int(trial * 100 / _own_driver(bench, size, bench.size(200, 4), trial, "none")))
    ways = {"not logging": "none", "with a probe": "gpulog"}
    contenders = {
        name: lambda way=way: _own_driver(bench, size, steps, work, way)
        for name, way in ways.items()
    }
    bare, logged = bench.race(
        f"A step of about 100 us, two vectors of {size:,}", "us/step", contenders
    ).values()
    bench.verdict("GPU driver, logging against not", logged / bare, most=1.03)


def transfer(bench: Bench) -> None:
    """A default band of 10,000 neurons, by the logger's own way and by a plain copy."""
    width = bench.size(10_000, 2000)
    spec = TraceSpec("V", np.dtype(float), (width,), choose_chunk((width,), 8))
    values = np.arange(spec.height * width, dtype=float).reshape(-1, width)
    source, repeats, stream = gpuarray.to_gpu(values), bench.size(200, 2), driver.Stream()
    pinned = driver.pagelocked_empty_like(values)

    def timed(copy: Any, target: np.ndarray, rows: Any) -> float:
        target[:] = 0
        began = time.perf_counter()
        for _ in range(repeats):
            copy()
        seconds = time.perf_counter() - began
        require(np.array_equal(rows[:], values), "the copy")
        return 1e6 * seconds / repeats

    def plain() -> None:
        driver.memcpy_dtoh_async(pinned, source.ptr, stream)
        stream.synchronize()

    with gpulog.Logger(bench.fresh("shared"), 1e-4) as log:
        buffer, layout, slot = recorder_of(log).buffer, layout_of(spec), native.HEADER_BYTES
        memory = np.frombuffer(buffer.memory, np.uint8, layout.nbytes, slot)
        downloader = native.Downloader(buffer.slots, PIN_BYTES)
        band = Band(spec, layout, memory, len(values))

        def ours() -> None:
            downloader.to_band(source.ptr, layout, memory)

        contenders = {
            "to its chunks in shared memory": lambda: timed(ours, memory, band),
            "plain pinned copy": lambda: timed(plain, pinned, pinned),
        }
        mine, theirs = bench.race(
            f"A transfer of {values.nbytes:,} bytes", "us", contenders
        ).values()
        print(f"  the shared memory could be pinned: {downloader.is_all_pinned()}")
        downloader.close()
    bench.verdict("device to shared memory, against a pinned copy", theirs / mine, 0.9)


def million(bench: Bench) -> None:
    size, steps = bench.size(1_000_000, 200), bench.size(1000, 60)
    rates, totals = np.linspace(0, 1, size), []

    def agreed(seconds: float, spikes: int) -> float:
        totals.append(spikes)
        require(spikes > 0 and abs(spikes / totals[0] - 1) < 0.03, f"spike counts {totals}")
        return 1e6 * seconds / steps

    def ours() -> float:
        cells = gpulog.OlfactoryReceptor(size, 1e-4, device="cuda", binding_rate=rates)
        with gpulog.Logger(path := bench.fresh("million"), 1e-4) as log:
            cells.record(log, "a", "spikes")
            cells.record(log, "a", "V", select=range(0, size, 100))
            began = time.perf_counter()
            cells.run(steps, 50.0)
            log.flush()
            seconds = time.perf_counter() - began
        with gpulog.open(path) as recording:
            return agreed(seconds, len(recording["a/spikes"]))

    def theirs() -> float:
        state = np.zeros((size, 13))
        state[:, 4] = 1e-5
        soma = [np.full(size, value) for value in (0, 0.0, 0.317677, 0.052932, 0.596121)]
        on_device = list(
            map(gpuarray.to_gpu, [rates, state, soma[0] * 1.0, *soma[1:], np.zeros(size, "i4")])
        )
        pointers, voltage, spiked = [a.ptr for a in on_device], on_device[3], on_device[-1]
        with tables.open_file(bench.fresh("million"), "w") as file:
            voltages = file.create_earray("/", "V", tables.Float64Atom(), (0, size // 100))
            events = file.create_earray("/", "spikes", tables.Int64Atom(), (0,))
            began = time.perf_counter()
            for step in range(steps):
                launch(_TRANSDUCE, None, size, 50.0, *pointers[:3])
                launch(_FIRE, None, size, *pointers[2:])
                voltages.append(voltage.get()[None, ::100])
                events.append(step * size + np.flatnonzero(spiked.get()))
            file.flush()
            return agreed(time.perf_counter() - began, events.nrows)

    contenders = {"gpulog": ours, "Neurokernel's way": theirs}
    fast, slow = bench.race(
        f"{size:,} receptors, spikes and 1% of V", "us/step", contenders, 3
    ).values()
    bench.verdict("a million receptors, against Neurokernel's way", slow / fast, 20)
