"""What the *_rows.py programs share. Their arguments: FOLDER SAMPLE.npy STEPS HEIGHT COLUMNS.

Each stores STEPS rows that go round the sample, in chunks of HEIGHT by COLUMNS, and checks them.
It prints the seconds and the processor seconds from its first row to the end of the sync.
"""

import contextlib
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

folder, sample = Path(sys.argv[1]), np.load(sys.argv[2])
steps, height, columns = map(int, sys.argv[3:])
width = sample.shape[1]


@contextlib.contextmanager
def timed_rows() -> Iterator[Iterator[np.ndarray]]:
    began, used = time.perf_counter(), time.process_time()
    yield itertools.islice(itertools.cycle(list(sample)), steps)
    for path in [*folder.rglob("*"), folder]:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)
    print(time.perf_counter() - began, time.process_time() - used)


def check(count: int, read_row: Callable[[int], np.ndarray]) -> None:
    np.testing.assert_equal(count, steps)
    for step in np.linspace(0, steps - 1, 20).astype(int).tolist():
        np.testing.assert_array_equal(np.ravel(read_row(step)), sample[step % len(sample)])
