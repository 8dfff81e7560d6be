"""What the programs beside this share. Each runs one way, in a process of its own.

Usage: python -m benchmarks.frameworks.NAME_run WAY STEPS PATH [BUFFER_BYTES]
"""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gpulog
from gpulog.logger.lifetime import shared_writer

SIZE, DT = 1000, 1e-4
DRIVE = np.linspace(0.9, 1.5, SIZE, dtype="float32")  # V leaks towards this, and fires at 1


def peak_mib(process: object) -> float:
    return int(Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def save(path: Path, **arrays: object) -> None:
    for name, values in arrays.items():
        np.save(path.with_suffix(f".{name}.npy"), values)


def _timed(run: Callable[..., None], is_ours: bool, steps: int, path: Path) -> dict[str, float]:
    began = time.perf_counter()
    if is_ours:
        options = {"buffer_bytes": int(sys.argv[4])} if sys.argv[4:] else {}
        with gpulog.Logger(path, DT, **options) as log:
            run(steps, log)
            log.flush()
            saved = time.perf_counter()
    else:
        run(steps, path)
        saved = time.perf_counter()
        for file in path.parent.glob("*.npy"):
            with file.open("rb") as opened:
                os.fsync(opened.fileno())
    return {"saved": saved - began, "on disk": time.perf_counter() - began}


def _fingerprint(is_ours: bool, path: Path) -> list[float]:
    """The sum of the last V, and the number of spikes. It removes the files."""
    if is_ours:
        with gpulog.open(path) as recording:
            (trace,) = set(recording) - {"a/spikes"}
            last, count = recording[trace][-1], len(recording["a/spikes"])
    else:
        V, spikes = (np.load(path.with_suffix(f".{name}.npy"), "r") for name in ("V", "spikes"))
        last, count = V[-1], np.count_nonzero(spikes)
    for file in path.parent.glob(f"{path.stem}.*"):
        file.unlink()
    return [float(last.sum(dtype=float)), int(count)]


def main(**ways: Callable[..., None]) -> None:
    """A short run comes first, which compiles and starts whatever the way needs."""
    way, steps, path = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
    is_ours = way in ("ours", "callback")
    for count in (min(steps, 100), steps):
        figures = _timed(ways[way], is_ours, count, path)
        peak = peak_mib("self") + (peak_mib(shared_writer().process.pid) if is_ours else 0)
        found = _fingerprint(is_ours, path)
    print(json.dumps(figures | {"peak": peak, "found": found}))
