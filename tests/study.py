"""A recording with a batch and with trials, whose every value is known."""

import numpy as np
from support import DT, logger

_RANDOM = np.random.default_rng(4)
IDS = [71, 9, 300, 4]
V, COUNTS = _RANDOM.normal(0, 30, (60, 3, 4)), _RANDOM.poisson(0.3, (60, 3, 4))
ODOUR = _RANDOM.random((60, 1))
# The steps before each trial, the steps after it, and its labels.
TRIALS = [
    (0, 14, {"odour": "cineole", "dose": 5, "blank": False}),
    (14, 30, {"odour": "=1+1", "dose": 0.5, "blank": True, "id": [1, "a"]}),
    (36, 60, {"odour": "cineole", "blank": False}),
]
LISTED = [{"start": first * DT, "stop": last * DT} | labels for first, last, labels in TRIALS]


def write(path, steps=range(60), columns=slice(None), lpu="a", trials=TRIALS):
    """Some of the study, as one of several runs or ranks would record it."""
    ids, t0 = np.array(IDS)[columns], steps.start * DT
    with logger(path) as log:
        arrays = [
            (log.create_array(f"{lpu}/V", len(ids), ids=ids, t0=t0, batch=3), V[..., columns]),
            (
                log.create_spikes(f"{lpu}/spikes", len(ids), ids=ids, t0=t0, batch=3),
                COUNTS[..., columns],
            ),
        ]
        if ids[0] == IDS[0]:
            arrays.append((log.create_array(f"{lpu}/I", 1, t0=t0), ODOUR))

        def give_until(step):
            for array, rows in arrays:
                array.extend(rows[steps.start + array.steps : step])

        for first, last, labels in trials:
            if first in steps:
                give_until(first)
                with log.trial(**labels):
                    give_until(last)
        give_until(steps.stop)
    return path
