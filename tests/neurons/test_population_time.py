"""A population on its logger's time axis, and in its checkpoints."""

import contextlib

import numpy as np
import pytest
from support import DT, contents, copy_as_crashed, logger, read

import gpulog

equal = np.testing.assert_array_equal


def somas(device="cpu", **values):
    return gpulog.HodgkinHuxley(2, DT, device=device, noise=3, **values)


def steps_of(path, name):
    """Each row's time, in steps."""
    with gpulog.open(path) as recording:
        return np.round(recording[name].times / DT, 6).tolist()


def stretches(*pairs):
    return [step for first, last in pairs for step in range(first + 1, last + 1)]


def test_a_population_that_rests_between_trials_keeps_the_time_and_its_bits(backend, tmp_path):
    path, other = tmp_path / "a.h5", tmp_path / "other.h5"
    always, cells, alone = somas(seed=1), somas(backend.device), somas(backend.device)
    with logger(path) as log, logger(other) as second:
        always.record(log, "always", "V")
        cells.record(log, "cells", ["V", "spikes"])
        cells.record(second, "cells", "m", every=5)
        for trial in range(3):
            always.run(20, 0)
            cells["gK"] = 30 + trial
            with log.trial():
                always.run(30, 0)
                cells.run(30, 40)
            assert cells.time == pytest.approx(always.time) == pytest.approx(log.time)
        cells.record(log, "cells", "h")
        cells.run(1, 40)
    expected, fired = [], []
    for trial in range(3):
        alone["gK"] = 30 + trial
        for step in range(30):
            alone.run(1, 40)
            expected.append(alone["V"])
            fired += [50 * trial + 21 + step] * alone["spikes"].sum()
    equal(read(path, "cells/V")[:90], expected)
    ran = stretches((20, 50), (70, 100), (120, 151))
    assert steps_of(path, "cells/V") == ran and steps_of(path, "cells/h") == [151]
    assert steps_of(path, "cells/spikes") == fired != []
    assert steps_of(other, "cells/m") == [step for step in ran if step % 5 == 0]
    for file in (path, other):
        assert steps_of(file, "cells/parameter_changes/gK") == [20, 70, 120]


def test_a_population_that_is_recorded_late_starts_at_its_own_time(path):
    cells = somas()
    cells.run(7, 0)
    with logger(path) as log:
        log.create_array("x", 1).extend(np.zeros((20, 1)))
        cells.record(log, "a", "V")
        cells.run(3, 0)
    assert steps_of(path, "a/V") == [8, 9, 10]


def test_populations_with_different_times_keep_them_in_trials(path):
    warm, cold = somas(seed=1), somas()
    warm.run(100, 0)
    with logger(path) as log:
        warm.record(log, "warm", "V")
        cold.record(log, "cold", "V")
        for trial in range(3):
            with log.trial():
                warm.run(5, 0)
                cold.run(5, 0)
            cold["gK"] = trial
            if not trial:
                cold.record(log, "cold", "m")
    assert steps_of(path, "cold/V") == stretches((0, 15))
    assert steps_of(path, "cold/m") == stretches((5, 15))
    assert steps_of(path, "cold/parameter_changes/gK") == [5, 10]


def test_skipping_one_array_moves_the_whole_population(path):
    cells, restored = somas(), somas()
    with logger(path) as log:
        cells.record(log, "a", ["V", "m"])
        cells.run(2, 0)
        log["a/V"].skip_to(10 * DT)
        cells.save(log, "saved")
        cells["gK"] = 1
        cells.run(2, 0)
        log["a/m"].skip_to(20 * DT)
    assert steps_of(path, "a/V") == steps_of(path, "a/m") == [1, 2, 11, 12]
    assert steps_of(path, "a/parameter_changes/gK") == [10]
    with gpulog.open(path) as recording:
        restored.restore(recording, "saved")
    restored["gK"] = 1
    restored.run(2, 0)
    equal(restored["V"], cells["V"])
    cells.run(1, 0)
    assert (restored.time, cells.time) == pytest.approx((12 * DT, 21 * DT))
    logger(path, mode="a", rewind=9 * DT).close()
    with gpulog.open(path) as recording:
        assert "saved/neurons" not in recording


def test_a_population_that_ran_unrecorded_goes_on_after_a_gap(path):
    cells, stranger = somas(), somas()
    with logger(path) as log:
        cells.record(log, "a", "V")
        cells.run(2, 0)
    for each in (cells, stranger):
        each.run(8, 0)
    with logger(path, mode="a") as log:
        with pytest.raises(
            ValueError, match=r"ends at 0\.0002 s, but the population is at 0\.0008"
        ):
            stranger.record(log, "a", "V")
        cells.record(log, "a", "V")
        cells.run(2, 0)
    assert steps_of(path, "a/V") == [1, 2, 11, 12]


def test_a_resting_population_follows_the_gap_of_a_rewind_but_passes_no_row(path):
    cells = somas()
    with logger(path) as log:
        log.create_array("x", 1).extend(np.zeros((30, 1)))
        cells.record(log, "a", ["V", "spikes"])
        cells["gK"] = 5
        for name in ("early", "late"):
            cells.run(2, 0)
            cells.save(log, name)
    early, late = somas(), somas()
    with gpulog.open(path) as recording:
        early.restore(recording, "early")
        late.restore(recording, "late")
    with logger(path, mode="a", rewind=20 * DT) as log:
        with pytest.raises(ValueError, match="rewind=population"):
            early.record(log, "a", "V")
        with pytest.raises(ValueError, match="cannot be continued"):
            late.record(log, "a", "V", every=2)
        assert (early.time, late.time) == pytest.approx((2 * DT, 4 * DT))
        late.record(log, "a", "V")
        late["gK"] = 9
        late.run(1, 0)
    assert steps_of(path, "a/V") == [1, 2, 3, 4, 21]
    assert steps_of(path, "a/parameter_changes/gK") == [0, 20]


@pytest.mark.parametrize("option", [{"stamp": "start"}, {"ahead": True}, {"t0": 1}])
def test_the_times_are_no_options_of_record(path, option):
    with logger(path) as log, pytest.raises(TypeError, match="option of record"):
        somas().record(log, "a", "V", **option)


class KilledError(Exception):
    pass


def script(path, device, moments):
    """It is killed after some `moments`. Each trial has a checkpoint inside and one after it."""

    def moment():
        nonlocal moments
        if (moments := moments - 1) < 0:
            log.flush()
            copy_as_crashed(path, path.with_name("crashed.h5"))
            raise KilledError

    def checkpoint(half):
        log.checkpoint({"half": half, "always": always, "lpus": {"a": [cells]}})
        moment()

    always, cells, half = somas(seed=1), somas(device), 0
    with logger(path, mode="resume", sync=False) as log:
        cells.save(log, "start")
        if log.restored:
            half = log.restored["half"]
            always.restore(log.restored, "always")
            cells.restore(log.restored, "lpus/a/0")
        always.record(log, "always", "V")
        cells.record(log, "cells", ["V", "spikes"], every=3)
        for trial in range(half // 2, 2):
            if half <= 2 * trial:
                always["gL"] = trial  # right after a checkpoint
                always.run(20, 0)
                moment()
            with log.trial(number=trial):
                if half <= 2 * trial:
                    always.run(10, 0)
                    cells.run(10, 40)
                    cells["gK"] = [30, trial]  # right before one
                    checkpoint(2 * trial + 1)
                always.run(10, 0)
                cells.run(10, 40)
                moment()
            checkpoint(2 * trial + 2)


def whole(path):
    with gpulog.open(path) as recording:
        return contents(path), recording.trials


@pytest.mark.parametrize("moments", range(8))
def test_a_script_that_is_killed_resumes_from_its_top(backend, tmp_path, moments):
    script(tmp_path / "whole.h5", backend.device, 99)
    assert steps_of(tmp_path / "whole.h5", "cells/parameter_changes/gK") == [30, 70]
    assert steps_of(tmp_path / "whole.h5", "always/parameter_changes/gL") == [0, 40]
    with contextlib.suppress(KilledError):
        script(tmp_path / "killed.h5", backend.device, moments)
    script(tmp_path / "crashed.h5", backend.device, 99)
    assert whole(tmp_path / "crashed.h5") == whole(tmp_path / "whole.h5")


def test_mistakes_in_resuming_say_what_to_do_and_change_nothing(path):
    cells = somas()
    with logger(path, mode="resume") as log:
        with pytest.raises(TypeError, match=r"if log\.restored:"):
            cells.restore(log.restored, "cells")
        cells.record(log, "a", "V")
        cells["gK"] = 1
        cells.run(5, 0)
        cells.save(log, "saved")
        log.checkpoint({"a/cells": cells, "step": 5})
    cells = somas()
    with logger(path, mode="resume") as log:
        with pytest.raises(ValueError, match=r"call restore\(log\.restored, name\) before record"):
            cells.record(log, "a", "V")
        for name in ("cells", "step", "a"):
            with pytest.raises(KeyError, match="no population in this state"):
                cells.restore(log.restored, name)
        with pytest.raises(ValueError, match="other values"):
            cells.save(log, "saved")
        cells.restore(log.restored, "a/cells")
        cells.save(log, "saved")
        cells.record(log, "a", "V")
        cells.run(1, 0)
    assert steps_of(path, "a/V") == stretches((0, 6))


def test_a_population_is_not_stored_between_its_step_and_that_steps_rows(path, monkeypatch):
    cells = somas()
    with logger(path) as log, monkeypatch.context() as patch:
        # Where a signal's handler runs if the signal came during the kernel.
        patch.setattr(cells._simulation.engine, "launch", lambda *_: log.checkpoint({"a": cells}))
        with pytest.raises(RuntimeError, match="in the middle of its `run`"):
            cells.run(1, 0)
        log.checkpoint({"a": cells})
