"""Drivers that need a process, and so a writer, of their own. Each prints its figures."""

import itertools
import os
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import gpulog
from gpulog.logger.lifetime import shared_writer


def sample_of(width: int) -> np.ndarray:
    return np.random.default_rng(0).uniform(-80, 40, (7, width))


def round_the(sample: np.ndarray, steps: int) -> Iterator[np.ndarray]:
    return itertools.islice(itertools.cycle(list(sample)), steps)


def until_flushed(path: str, width: int, steps: int, buffer_bytes: int) -> None:
    """Seconds. The file is left unclosed, because its chunks may never have been written."""
    rows = round_the(sample_of(width), steps)
    log = gpulog.Logger(path, 1e-4, buffer_bytes=buffer_bytes)
    array = log.create_array("V", width)
    log.flush()
    began = time.perf_counter()
    for row in rows:
        array.append(row)
    log.flush()
    print(time.perf_counter() - began, flush=True)
    writer = shared_writer().process
    writer.kill()
    writer.wait()
    os._exit(0)


def _resident(pid: int) -> tuple[int, int]:
    """A process's own bytes, and those in shared memory."""
    sizes = dict(re.findall(r"Rss(\w+):\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text()))
    return 1024 * (int(sizes["Anon"]) + int(sizes["File"])), 1024 * int(sizes["Shmem"])


def peak_memory(path: str, width: int, steps: int, buffer_bytes: int) -> None:
    """Bytes: of both processes' own, and shared. VmHWM cannot tell them apart, so this samples."""

    def drive() -> None:
        with gpulog.Logger(path, 1e-4, buffer_bytes=buffer_bytes) as log:
            array = log.create_array("V", width)
            for row in round_the(sample_of(width), steps):
                array.append(row)

    pids, samples = (os.getpid(), shared_writer().process.pid), []
    with ThreadPoolExecutor() as pool:
        driving = pool.submit(drive)
        while not driving.done():
            own, shared = zip(*map(_resident, pids), strict=True)
            samples.append((sum(own), max(shared)))
            time.sleep(0.002)
        driving.result()
    print(*np.max(samples, axis=0))


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], *map(int, sys.argv[3:]))
