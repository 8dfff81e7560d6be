"""The soma's kernel beside other simulators, with noise, and through `load_model`.

AVX2 lags, with half the lanes and no reciprocal of float64 for Newton's method, which is untried on
AMD's AVX-512. Merging divisions, reordering or taking more neurons at once gains under a tenth.
"""

import os
import time
from pathlib import Path

import gpulog
from benchmarks.harness import Bench, Contender, output_of, require
from gpulog import native
from gpulog.neurons.header import MODEL_FOLDER

_PEERS = Path(__file__).parent / "peers"
_RATE_AT_10 = 68.32  # Hz
_DURATION = 0.2  # s
_NAMES = {"base": "no AVX2", "avx2": "AVX2", "avx512": "AVX-512"}


def _builds() -> list[str]:
    """The best comes last."""
    return native.instruction_sets()[1:] or ["base"]


def _cost(seconds: float, spikes: float, size: int) -> float:
    require(abs(spikes / size - _RATE_AT_10 * _DURATION) < 1.5, f"{spikes / size} spikes a neuron")
    return 1e9 * seconds / size / (_DURATION / 25e-6)


def _ours(bench: Bench, build: str, model=None, threads: int = 1, **options) -> Contender:
    model = model or gpulog.HodgkinHuxley
    size, steps, repeats = bench.size(4096, 32), round(_DURATION / 1e-4), bench.size(5, 1)

    def run() -> float:
        native.use_instruction_set(build)
        os.environ["GPULOG_THREADS"] = str(threads)
        timed = [model(size, 1e-4, device="cpu", **options) for _ in range(repeats)]
        counted = model(1, 1e-4, device="cpu", **options)
        del os.environ["GPULOG_THREADS"]
        native.use_instruction_set(_builds()[-1])
        began = time.perf_counter()
        for cells in timed:  # for nearly as long as a peer takes, so that it meets as much drift
            cells.run(steps, 10.0)
        seconds = (time.perf_counter() - began) / repeats
        with gpulog.Logger(path := bench.fresh("soma"), 1e-4) as log:
            counted.record(log, "a", "spikes")
            counted.run(steps, 10.0)
        same = timed[-1]["V"] == counted["V"]
        require(same.sum() == (1 if "noise" in options else size), "voltages")
        with gpulog.open(path) as recording:
            return _cost(seconds, len(recording["a/spikes"]) * size, size)

    return run


def peers(bench: Bench) -> None:
    size, best = bench.size(4096, 32), _builds()[-1]

    def peer(name: str) -> Contender:
        command = (bench.peers, _PEERS / f"{name}_soma.py", size, _DURATION, bench.folder / name)
        return lambda: _cost(*map(float, output_of(*command).split()), size)

    ours = {f"gpulog float64, {_NAMES[build]}": _ours(bench, build) for build in _builds()}
    others = {name: peer(name.lower()) for name in ("Arbor", "Brian2", "NEURON") if bench.peers}
    variants = {
        "gpulog float32": _ours(bench, best, dtype="float32"),
        "gpulog float64, two threads": _ours(bench, best, threads=2),
    }
    title = f"{size:,} Hodgkin-Huxley somas at 0.025 ms, one thread"
    costs = bench.race(title, "ns/substep", ours | others | variants, warm=False)
    rounds, base = bench.costs[f"{title} (ns/substep)"], costs[list(ours)[-1]]
    for name in ours if others else ():
        ratios = [arbor / own for arbor, own in zip(rounds["Arbor"], rounds[name], strict=True)]
        bench.verdict(f"soma against Arbor in the worst round, {name}", min(ratios), 9)
    for name in others:
        bench.verdict(f"soma, against {name}", costs[name] / base)
    bench.verdict("soma, float32 against float64", base / costs["gpulog float32"], 1.8)
    bench.verdict("soma, two threads against one", base / costs["gpulog float64, two threads"])


def variants(bench: Bench) -> None:
    loaded = gpulog.load_model(MODEL_FOLDER / "hodgkin_huxley.h")
    for build in _builds():
        contenders = {
            "built in": _ours(bench, build),
            "with noise": _ours(bench, build, noise=0.1),
            "through load_model": _ours(bench, build, loaded),
        }
        title = f"The soma in float64, {_NAMES[build]}"
        plain, noisy, through = bench.race(title, "ns/substep", contenders, warm=False).values()
        bench.verdict(f"time with noise, {_NAMES[build]}", noisy / plain, most=2)
        bench.verdict(f"time through load_model, {_NAMES[build]}", through / plain, most=1.1)
