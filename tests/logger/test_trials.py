"""Trials: which steps they hold, and which of them a crash or a rewind leaves."""

import json
import os
import signal
import sys

import numpy as np
import pytest
from support import (
    DT,
    copy_as_crashed,
    logger,
    python,
    ramp,
    read_stock,
    stalled_writer,
    wait_until,
)

import gpulog

equal = np.testing.assert_array_equal


def labels_of(path, key="number"):
    with gpulog.open(path) as recording:
        return [trial[key] for trial in recording.trials]


def log_trials(log, numbers, steps=10):
    for number in numbers:
        with log.trial(number=number):
            log["V"].extend(np.full((steps, 1), float(number)))


def test_a_trial_is_exactly_the_steps_given_inside_it(backend, path):
    rows = ramp(40, 2)
    with logger(path) as log:
        V, thin = log.create_array("V", 2), log.create_array("thin", 2, every=4)
        slow, spikes = log.create_array("slow", 2, dt=5 * DT), log.create_spikes("s", 2)
        table, ragged = log.create_table("t", [("x", int)]), log.create_ragged("r", float)

        def give(first, end):
            for array in (V, thin, spikes):
                array.extend(backend.array(rows[first:end]))
            slow.extend(rows[first // 5 : end // 5])

        give(0, 5)
        with log.trial(odour="cineole", dose=np.float32(0.5), self={"a": [1, None]}):
            give(5, 15)
            table.append((7,))
            ragged.append(backend.array(rows[0]))
        give(15, 20)
        with log.trial():
            give(20, 40)
            log.create_array("late", 2).extend(rows[:3])
        with log.trial(empty=True):
            pass
    with gpulog.open(path) as recording:
        assert recording.trials == [
            {"start": 5 * DT, "stop": 15 * DT, "odour": "cineole", "dose": 0.5}
            | {"self": {"a": [1, None]}},
            {"start": 20 * DT, "stop": 40 * DT},
            {"start": 40 * DT, "stop": 40 * DT, "empty": True},
        ]
        expected = {
            "V": [rows[5:15], rows[20:]],
            "thin": [rows[7:15:4], rows[23::4]],
            "slow": [rows[1:3], rows[4:8]],
            "late": [rows[:0], rows[:3]],
        }
        for name, own in expected.items():
            for number, values in enumerate([*own, rows[:0]]):
                equal(recording[name].sel(trial=number), values, name)
        assert recording["t"].sel(trial=0)["x"].tolist() == [7]
        equal(recording["V"].sel([1], stop=8 * DT).sel(trial=0), rows[5:8, 1:])
        chosen = recording["s"].sel([1], trial=0)
        np.testing.assert_allclose(chosen.times, np.repeat(range(6, 16), range(12, 31, 2)) * DT)


def test_a_populations_trials(backend, path):
    cells = gpulog.HodgkinHuxley(2, DT, device=backend.device)
    with logger(path) as log:
        cells.record(log, "soma", ["V", "spikes"])
        for current in (0.0, 20.0):
            with log.trial(current=current):
                cells.run(500, current)
    with gpulog.open(path) as recording:
        assert [len(recording["soma/spikes"].sel(trial=k)) > 0 for k in (0, 1)] == [False, True]
        equal(recording["soma/V"].sel(trial=1), recording["soma/V"][500:])


def test_a_trial_waits_for_neither_the_writer_nor_the_gpu(cuda, driver, path):
    row = cuda.array([1.0])
    with logger(path) as log:
        (V := log.create_array("V", 1)).append(row)
        driver.set("held", 1)
        with stalled_writer():
            for number in range(3000):
                with log.trial(number=number, note="x" * 100):
                    V.append(row)
        driver.set("held", 0)
    assert labels_of(path) == list(range(3000))


def test_a_trial_is_listed_only_with_its_rows(cuda, driver, path, tmp_path):
    row = cuda.array([1.0])
    with logger(path, flush_interval=0.01) as log:
        V, host = log.create_array("V", 1), log.create_array("host", 1)
        with log.trial(number=0):
            V.append(row)
        log.flush()
        driver.set("held", 1)
        with log.trial(number=1):
            V.append(row)
        host.append([1.0])
        with gpulog.open(path) as live:
            wait_until(lambda: live.refresh() or len(live["host"]))
            assert len(live.trials) == 1
            with stalled_writer():
                crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
            driver.set("held", 0)
            wait_until(lambda: live.refresh() or len(live.trials) == 2)
    with logger(crashed, mode="a") as log:
        log.create_array("V", 1)
        log_trials(log, [2])
    assert labels_of(crashed) == [0, 2]


def test_a_trial_whose_array_ended_costs_no_other(cuda, path):
    with logger(path) as log:
        spikes, _ = log.create_spikes("s", 1), log.create_array("V", 1)
        with log.trial(number=0):
            spikes.append(cuda.array([0.5]))
        log["V"].skip_to(log.time)
        log_trials(log, [1])
        with pytest.raises(gpulog.WriteError, match="not a whole number"):
            log.flush()
    assert labels_of(path) == [1]


def test_a_killed_driver_keeps_the_trials_that_ended(path):
    program = """
        import gpulog, os, sys
        log = gpulog.Logger(sys.argv[1], 1e-4)
        V = log.create_array("V", 1)
        for number in range(4):
            with log.trial(number=number):
                V.append([1.0])
                number < 3 or os.kill(os.getpid(), 9)
    """
    assert python(program, path).returncode == -signal.SIGKILL
    assert labels_of(path) == [0, 1, 2]


@pytest.mark.parametrize(("rewind", "kept"), [(None, 4), (30, 4), (29, 3), (19, 1), (0, 0)])
def test_a_rewind_drops_the_trials_that_it_cuts(path, rewind, kept):
    with logger(path) as log:
        log.create_array("V", 1)
        log_trials(log, [0, 1])
        log_trials(log, [2], steps=0)
        log_trials(log, [3])
    with logger(path, mode="a", rewind=rewind and rewind * DT) as log, log.trial(number=9):
        log.create_array("V", 1).extend(np.full((40, 1), 9.0))
    assert labels_of(path) == [*range(kept), 9]
    with gpulog.open(path) as recording:
        equal(recording["V"].sel(trial=kept), np.full((40, 1), 9))


def test_many_trials_fill_chunks_and_go_on_after_a_crash(path, tmp_path):
    with logger(path) as log:
        log.create_array("V", 1)
        for first in range(0, 3000, 500):
            log_trials(log, range(first, first + 500), steps=2)
            log.flush()
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
    assert labels_of(crashed) == list(range(3000))
    with logger(crashed, mode="a", rewind=4001 * DT) as log:
        log.create_array("V", 1)
        log_trials(log, [-1])
    stored = list(map(json.loads, read_stock(crashed, "_gpulog/trials").tobytes().splitlines()))
    assert [trial["labels"]["number"] for trial in stored] == [*range(2000), -1]
    assert stored[-1]["steps"] == {"V": [4001, 4011]}


def test_bad_trials_are_refused_and_not_listed(path):
    with logger(path) as log:
        log.create_array("V", 1)
        with log.trial(number=0), pytest.raises(RuntimeError, match="inside another trial"):
            log_trials(log, [1])
        with pytest.raises(ZeroDivisionError), log.trial(number=2):
            log["V"].append([1 / 0])
        for labels, cause in [({"stop": 1}, "called 'stop'"), ({"x": 1j}, "label 'x': a complex")]:
            with pytest.raises((TypeError, ValueError), match=cause), log.trial(**labels):
                pytest.fail("the trial began")
        log_trials(log, [3])
        with pytest.raises(ValueError, match="is closed"), log.trial(number=4):
            log.close()
    assert labels_of(path) == [0, 3]
    with gpulog.open(path) as recording:
        for trial, cause in [(2, "no trial 2: choose from 0 to 1"), (-1, "whole"), ("0", "whole")]:
            with pytest.raises(ValueError, match=cause):
                recording["V"].sel(trial=trial)


def test_an_empty_trial_of_a_continued_file_is_at_its_end(path):
    with logger(path) as log:
        log.create_array("V", 1).extend(np.ones((7, 1)))
    with logger(path, mode="a") as log, log.trial():
        pass
    assert labels_of(path, "start") == labels_of(path, "stop") == [7 * DT]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the notes lie on a disk")
def test_the_notes_of_trials_do_not_pile_up_in_the_shared_memory(path):
    with logger(path, flush_interval=float("inf")) as log:
        V, memory = log.create_array("V", 1), log._recorder.buffer.files[0]
        for number in range(300):
            with log.trial(text=f"{number:100000}"):
                V.append([1.0])
            assert os.fstat(memory.fileno()).st_blocks * 512 < 6 << 20  # of 30 MB
    with gpulog.open(path) as recording:
        assert [int(trial["text"]) for trial in recording.trials] == list(range(300))
