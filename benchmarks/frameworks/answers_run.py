"""Prints the seconds that `per_trial` or `around` and pynapple's equivalent take, in turn.

Usage: python -m benchmarks.frameworks.answers_run per_trial|around PATH ROUNDS
"""

import functools
import json
import sys
from pathlib import Path

import numpy as np
import pynapple

import gpulog
from benchmarks.analysis import seconds_of
from benchmarks.answers import BIN, DT, REACH, counted, cut_around
from benchmarks.harness import require

way, path, rounds = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
with gpulog.open(path) as recording:
    data = recording.to_pynapple()
    if way == "per_trial":
        ours, their_axes = functools.partial(counted, path), (1, 2, 0)
        theirs = functools.partial(pynapple.build_tensor, data["spikes"], data["trials"], BIN)
    else:
        times = recording["events"][:]
        ours, their_axes = functools.partial(cut_around, path, times), (1, 0, 2)
        reach = REACH + DT / 2  # or rounding may cost it the row at each end
        theirs = functools.partial(pynapple.compute_perievent, data["V"], pynapple.Ts(times), reach)

require(np.array_equal(ours(), np.asarray(theirs()).transpose(their_axes)), way)  # and compile it
costs = zip(*((seconds_of(ours), seconds_of(theirs)) for _ in range(rounds)), strict=True)
print(json.dumps(dict(zip([way, f"pynapple's {theirs.func.__name__}"], costs, strict=True))))
