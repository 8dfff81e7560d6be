"""The CPU kernels beside other simulators, and how a whole run scales."""

import os
import shutil
import sys
import time
from pathlib import Path

import numpy as np

import gpulog
from benchmarks.harness import FIND_PEAK, Bench, Contender, output_of, require

_PEERS = Path(__file__).parent / "peers"
_RATE_AT_10 = 68.32  # Hz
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


def _soma_cost(seconds: float, spikes: float, size: int, duration: float) -> float:
    require(abs(spikes / size - _RATE_AT_10 * duration) < 1.5, f"{spikes / size} spikes a neuron")
    return 1e9 * seconds / size / (duration / 25e-6)


def soma(bench: Bench) -> None:
    size, duration = bench.size(4096, 32), 0.2

    def ours(dtype: str, threads: int) -> float:
        os.environ["GPULOG_THREADS"] = str(threads)
        timed, counted = (
            gpulog.HodgkinHuxley(n, 1e-4, device="cpu", dtype=dtype) for n in (size, 1)
        )
        del os.environ["GPULOG_THREADS"]
        began = time.perf_counter()
        timed.run(round(duration / 1e-4), 10.0)
        seconds = time.perf_counter() - began
        with gpulog.Logger(path := bench.fresh("soma"), 1e-4) as log:
            counted.record(log, "a", "spikes")
            counted.run(round(duration / 1e-4), 10.0)
        require((timed["V"] == counted["V"]).all(), "voltages")
        with gpulog.open(path) as recording:
            return _soma_cost(seconds, len(recording["a/spikes"]) * size, size, duration)

    def peer(name: str) -> Contender:
        command = (bench.peers, _PEERS / f"{name}_soma.py", size, duration, bench.folder / name)
        return lambda: _soma_cost(*map(float, output_of(*command).split()), size, duration)

    contenders = {
        "gpulog float64": lambda: ours("float64", 1),
        "gpulog float32": lambda: ours("float32", 1),
        "gpulog float64, two threads": lambda: ours("float64", 2),
    }
    if bench.peers:
        contenders |= {name: peer(name.lower()) for name in ("Arbor", "Brian2", "NEURON")}
    title = f"{size:,} Hodgkin-Huxley somas at 0.025 ms, one thread"
    costs = bench.race(title, "ns/substep", contenders, warm=False)
    base = costs["gpulog float64"]
    for name in list(costs)[3:]:
        bench.verdict(f"soma, against {name}", costs[name] / base, 6 * (name == "Arbor"))
    bench.verdict("soma, float32 against float64", base / costs["gpulog float32"], 1.8)
    bench.verdict("soma, two threads against one", base / costs["gpulog float64, two threads"])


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
