"""Prints the seconds that `bin` and pynapple's `count` take, in turn."""

import json
import sys

import numpy as np

import gpulog
from benchmarks.analysis import BIN, seconds_of
from benchmarks.harness import require


def ours() -> np.ndarray:
    with gpulog.open(sys.argv[1]) as recording:
        return recording["spikes"].bin(BIN)


with gpulog.open(sys.argv[1]) as recording:
    group = recording.to_pynapple()["spikes"]
require(np.array_equal(ours(), group.count(BIN).values), "the counts")  # which also compiles it
rounds = [(seconds_of(ours), seconds_of(lambda: group.count(BIN))) for _ in range(int(sys.argv[2]))]
print(json.dumps(dict(zip(["bin", "pynapple's count"], zip(*rounds, strict=True), strict=True))))
