"""A seeded protocol with pauses, and plain lists of what it logged, for the tests of readers."""

import itertools
from typing import NamedTuple

import numpy as np
from support import DT, logger

STAMPS = list(itertools.product(["end", "start"], repeat=2))  # of V, and of the spikes


class Step(NamedTuple):
    number: int
    time: float
    trial: int  # -1 between trials
    row: np.ndarray


def write(path, stamps, every=1, seed=0, t0=0.0):
    """I is logged ahead. V is recorded in trials only, and V and the spikes also pause in them.

    Returns each array's recorded steps, and V's kept ones as "kept".
    """
    random, steps, now = np.random.default_rng(seed), {"I": [], "V": [], "spikes": []}, 0
    stamp_of = dict(zip(steps, (stamps[0], *stamps), strict=True))
    stimulus = random.random((2000, 1))

    def run(count, trial, names):
        nonlocal now
        rows = {
            "I": stimulus[now : now + count],
            "V": random.random((count, 2)),
            "spikes": np.c_[np.ones(count, int), random.integers(0, 3, count)],
        }
        for name in ("I", *names):
            for number, row in enumerate(rows[name], now + 1):
                time = t0 + (number - (stamp_of[name] == "start")) * DT
                steps[name].append(Step(number, time, trial, row))
        for name in names:
            if count and has_paused.pop(name, False):
                arrays[name].skip_to(t0 + now * DT)
            arrays[name].extend(rows[name])
        has_paused.update({name: True for name in arrays if count and name not in names})
        ticks.extend(np.zeros(count, int))
        now += count

    with logger(path) as log:
        log.create_array("a/I", 1, stamp=stamps[0], ahead=True, t0=t0).extend(stimulus)
        arrays = {
            "V": log.create_array("a/V", 2, stamp=stamps[0], every=every, t0=t0),
            "spikes": log.create_spikes("a/spikes", 2, stamp=stamps[1], t0=t0),
        }
        ticks, has_paused = log.create_array("ticks/n", (), int, t0=t0), {}
        for trial in range(6):
            with log.trial(number=trial):
                has_paused.pop("V", None)  # the trial moves it on
                run(random.integers(8, 30), trial, ["V", "spikes"])
                run(
                    random.integers(1, 9) * (trial % 3 > 0), trial, ["V" if trial % 2 else "spikes"]
                )
                run(random.integers(8, 30), trial, ["V", "spikes"])
            run(random.integers(1, 40) * (trial % 2), -1, ["spikes"] if trial < 3 else [])
    skipped = [(step.number - (stamps[0] == "start")) % every for step in steps["V"]]
    return steps | {
        "kept": [step for step, rest in zip(steps["V"], skipped, strict=True) if not rest]
    }


def runs(steps):
    """Those that follow each other without a gap."""
    groups = itertools.groupby(enumerate(steps), lambda pair: pair[1].number - pair[0])
    return [[step for _, step in group] for _, group in groups]


def gaps(steps):
    """In seconds from t0."""
    numbers = [0, *(step.number for step in steps)]
    return np.array([(a, b - 1) for a, b in itertools.pairwise(numbers) if b > a + 1]) * DT


def of_trial(steps, trial):
    return [step for step in steps if step.trial == trial]


def times(steps):
    return np.array([step.time for step in steps])


def rows(steps):
    return np.array([step.row for step in steps])
