"""Trials with pauses between them, and the steps and times that each array must have."""

import numpy as np
from support import DT, logger

TRIALS = [(0, 8), (8, 16), (30, 38), (51, 59)]  # the steps before each, and after it
STRETCHES = [(0, 16), (30, 38), (51, 59)]
_RANDOM = np.random.default_rng(1)
V, ODOUR = _RANDOM.normal(0, 30, (59, 2)), _RANDOM.random((59, 1))
COUNTS = np.c_[np.ones(59, int), _RANDOM.integers(0, 3, 59)]
IN_TRIALS = np.concatenate([np.arange(*ends) for ends in TRIALS])


def times(rows, stamp, t0=0.0):
    """Of the steps that these rows of V or COUNTS were given in."""
    return t0 + (np.asarray(rows) + (stamp == "end")) * DT


def kept(rows, stamp, every):
    return np.array([row for row in rows if (row + (stamp == "end")) % every == 0])


def train(rows, column, stamp, t0=0.0):
    return times(rows, stamp, t0).repeat(COUNTS[rows, column])


def write(path, stamp, spike_stamp=None, every=1, t0=0.0, pauses=("V", "spikes")):
    """I is logged ahead, and what `pauses` names is recorded in the trials only."""
    with logger(path) as log:
        log.attrs["subject"] = {"species": "Drosophila melanogaster"}
        log.create_array("a/I", 1, stamp=stamp, t0=t0, ahead=True).extend(ODOUR)
        arrays = {
            "V": (log.create_array("a/V", 2, stamp=stamp, t0=t0, every=every, units="mV"), V),
            "spikes": (log.create_spikes("a/spikes", 2, stamp=spike_stamp or stamp, t0=t0), COUNTS),
        }
        for number, (first, last) in enumerate(TRIALS):
            for name, (array, rows) in arrays.items():
                if name in pauses:
                    array.skip_to(t0 + first * DT)
                else:
                    array.extend(rows[array.steps : first])
            with log.trial(number=number):
                for array, rows in arrays.values():
                    array.extend(rows[first:last])
    return path
