"""Where the time goes when `gpulog run` gives a circuit of 355 receptors a staircase of odours."""

import os
import sys
import time
from pathlib import Path

import h5py
import networkx
import numpy as np

import gpulog
from benchmarks.harness import Bench, output_of, require

PORTS, IDS = 71, np.arange(71, 426)
DT, STEPS = 1e-4, 250_000
ODOURS = np.array([20.0, 50, 100, 200, 300, 150, 75, 10, 0, 40])  # uM, for equal times
STAIRCASE = np.repeat(ODOURS, STEPS // len(ODOURS))[:, None]


def write_inputs(folder: Path) -> None:
    """They have the sizes and the layout of Neurokernel's antenna and its stimulus."""
    circuit = networkx.MultiDiGraph()
    circuit.add_nodes_from(range(PORTS), model="port_in_gpot", extern=False)
    start = {"V": 0.0, "V_prev": 0.0, "X_1": 0.0, "X_2": 0.0, "X_3": 0.0}
    circuit.add_nodes_from(IDS.tolist(), model="Olfactory_receptor", extern=True, **start)
    networkx.write_gexf(circuit, folder / "antenna.gexf")
    with h5py.File(folder / "odour_staircase.h5", "w") as file:
        file["array"] = STAIRCASE


def parts(bench: Bench) -> None:
    steps, inputs = bench.size(STEPS, 10), bench.folder / "inputs"
    inputs.mkdir()
    write_inputs(inputs)

    def command(steps: int) -> float:
        path = bench.fresh("main_job")
        given = [inputs / "antenna.gexf", "--input", inputs / "odour_staircase.h5"]
        options = ["--duration", f"{steps}e-4", "--device", "cpu", "-o", path]
        began = time.perf_counter()
        output_of(sys.executable, "-m", "gpulog", "run", *given, *options)
        seconds = time.perf_counter() - began
        with gpulog.open(path) as recording:
            require(recording["antenna/V"].shape == (steps, len(IDS)), "rows are missing")
        return seconds

    def kernel() -> float:
        cells = gpulog.OlfactoryReceptor(len(IDS), DT, device="cpu")
        began = time.perf_counter()
        cells.run(steps, STAIRCASE)
        return time.perf_counter() - began

    def disk() -> float:
        block = np.random.default_rng(0).random((1000, 2 * len(IDS)))
        with bench.fresh("raw").open("wb", buffering=0) as file:
            began = time.perf_counter()
            for _ in range(steps // len(block)):
                file.write(block)
            os.fsync(file.fileno())
            return time.perf_counter() - began

    contenders = {
        "the whole command": lambda: command(steps),
        "the command for one step": lambda: command(1),
        "the kernel, recording nothing": kernel,
        "raw write and fsync of as many bytes": disk,
    }
    title = f"The main job: {len(IDS)} receptors for {steps * DT:g} s"
    whole, start, computing, _ = bench.race(title, "s", contenders, warm=False).values()
    bench.verdict("the main job's share that is start-up", start / whole)
    bench.verdict("the main job's share that is the kernel", computing / whole)
