"""Whole runs of receptors on the CPU: beside Brian2, and how they scale."""

import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np

import gpulog
from benchmarks.harness import FIND_PEAK, Bench, output_of, require

_PEERS = Path(__file__).parent / "peers"
_RECEPTORS = f"""
import sys, numpy as np, gpulog
size, steps, mebibytes = map(int, sys.argv[2:])
cells = gpulog.OlfactoryReceptor(size, 1e-4, device="cpu", binding_rate=np.linspace(0, 1, size))
with gpulog.Logger(sys.argv[1], 1e-4, buffer_bytes=mebibytes << 20) as log:
    cells.record(log, "a", ["I_drive", "V"])
    cells.run(steps, 50.0)
{FIND_PEAK}
print(peak)
"""


def _whole_process(
    bench: Bench, size: int, steps: int, buffer: int = 256, **environment: str
) -> tuple[float, float, np.ndarray]:
    """Seconds, the peak MiB, and the last currents."""
    path = bench.fresh("receptors")
    began = time.perf_counter()
    memory = output_of(sys.executable, "-c", _RECEPTORS, path, size, steps, buffer, **environment)
    seconds = time.perf_counter() - began
    with gpulog.open(path) as recording:
        require(recording["a/V"].shape == (steps, size), "rows are missing")
        return seconds, float(memory), recording["a/I_drive"][-1]


def receptors(bench: Bench) -> None:
    size, steps, currents = bench.size(10_000, 30), bench.size(10_000, 100), []

    def ours(**environment: str) -> float:
        seconds, _, last = _whole_process(bench, size, steps, **environment)
        currents.append(last)
        return seconds

    def brian2() -> float:
        bench.fresh("receptors")
        folder = bench.folder / "brian2_receptors"
        seconds = output_of(bench.peers, _PEERS / "brian2_receptors.py", size, steps, folder)
        require(
            np.allclose(np.load(folder / "last.npy"), currents[0], rtol=0.01, atol=0.05), "I_drive"
        )
        shutil.rmtree(folder / "results")
        return float(seconds)

    contenders = {"gpulog": ours, "gpulog, one thread": lambda: ours(GPULOG_THREADS="1")}
    contenders |= {"Brian2 standalone, two threads": brian2} if bench.peers else {}
    title = f"{size:,} receptors for {steps / 1e4:g} s, I_drive and V on disk, whole process"
    costs = list(bench.race(title, "s", contenders, rounds=3, warm=False).values())
    bench.verdict("receptors, two threads against one", costs[1] / costs[0])
    if bench.peers:
        bench.verdict("receptors, against Brian2", costs[2] / costs[0], 10)


def scaling(bench: Bench) -> None:
    size, steps = bench.size(2000, 4), bench.size(10_000, 10)
    shapes = {
        "base": (size, steps),
        "10x steps": (size, 10 * steps),
        "10x neurons": (10 * size, steps),
    }
    memory = {}

    def run(name: str) -> float:
        seconds, memory[name], _ = _whole_process(bench, *shapes[name])
        return seconds

    contenders = {name: lambda name=name: run(name) for name in shapes}
    costs = bench.race(
        f"Scaling from {size:,} receptors and {steps:,} steps", "s", contenders, 3, warm=False
    )
    for name in list(shapes)[1:]:
        bench.verdict(f"time at {name}", costs[name] / costs["base"], most=11)
    print(f"  peak MiB: {memory['base']:.0f}, and {memory['10x steps']:.0f} at 10x steps")
    # Any stall of the disk touches more of the buffer. One that is soon full shows what else grows.
    short, long = (_whole_process(bench, size, count, 16)[1] for count in (steps, 10 * steps))
    what = f"memory at 10x steps with a 16 MiB buffer, {long:.0f} against {short:.0f} MiB"
    bench.verdict(what, long / short, most=1.1)


def ranks(bench: Bench) -> None:
    """Weak scaling: each rank has the same work, and one thread."""
    mpiexec = shutil.which(
        "mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    )
    if not mpiexec:
        print("\nWeak scaling is left out: there is no mpiexec")
        return
    size = bench.size(10_000, 4)

    def run(count: int) -> float:
        path, experiment = bench.fresh("ranks"), bench.folder / "ranks.yaml"
        record = "{spikes: , V: {select: {stride: 100}}}"
        lpu = f"model: OlfactoryReceptor, size: {count * size}, stimulus: 50, record: {record}"
        experiment.write_text(f"duration: {bench.size(1000, 1)} ms\nlpus: {{a: {{{lpu}}}}}")
        command = (sys.executable, "-m", "gpulog", "run", experiment, "--device", "cpu", "-o", path)
        began = time.perf_counter()
        output_of(mpiexec, "-n", count, *command, GPULOG_THREADS="1")
        seconds = time.perf_counter() - began
        with gpulog.open(path) as recording:
            require(len(recording["a/spikes"].ids) == count * size, "neurons are missing")
        return seconds

    contenders = {"1 rank": lambda: run(1), "2 ranks": lambda: run(2)}
    one, two = bench.race(
        f"{size:,} receptors a rank, whole job", "s", contenders, 3, warm=False
    ).values()
    bench.verdict("weak scaling efficiency at 2 ranks", one / two)
