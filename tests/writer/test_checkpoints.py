"""Checkpoints, mode "resume", and what a rewind does to the time."""

import contextlib
import os
import random
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from support import (
    DT,
    ROOT,
    children,
    contents,
    copy_as_crashed,
    is_running,
    logger,
    python,
    ramp,
    read,
    started,
    wait_until,
)

import gpulog
from gpulog.errors import DamageError

equal = np.testing.assert_array_equal


def ones(steps):
    return np.ones((steps, 1))


@contextlib.contextmanager
def failing(path, **options):
    """A run that ends with an exception."""
    with pytest.raises(ZeroDivisionError), logger(path, **{"mode": "resume"} | options) as log:
        yield log
        raise ZeroDivisionError


def restored(path, **options):
    with failing(path, **options) as log:
        return log.restored


def files_of(path):
    return {file.name: file.read_bytes() for file in path.parent.glob(f"{path.name}*")}


def assert_refused_untouched(path, cause, **options):
    before = files_of(path)
    with pytest.raises(ValueError, match=cause):
        logger(path, **{"mode": "resume"} | options)
    assert files_of(path) == before


def test_a_state_comes_back_as_it_was_given(backend, path):
    plain = {
        "random": np.random.default_rng(1).bit_generator.state,
        "python's": random.Random(1).getstate(),
        "more": [None, True, -(10**5000), float("inf"), "\u55c5\0", b"a\0\0", {}, (), {"a/b": 1.0}],
    }
    arrays = {
        "strided": ramp(4, 6, dtype=">i2").T[::2],
        "records": np.array([(1, [2.5, 3])], [("a", "u1"), ("b", "f4", (2,))]),
        "text": np.array(["a", "\u55c5\u55c5"]),
        "empty": np.empty((0, 3), complex),
        "no axes": np.array(True),
        "large": ramp(9, 120_001),
    }
    with logger(path, mode="resume") as log:
        assert log.restored is None
        state = {"plain": plain, "arrays": arrays, "V": backend.array(ramp(2, 3))}
        log.checkpoint(state | {"scalars": [np.float32(0.1), np.uint64(2**63), 1j]})
    found = restored(path)
    assert found["plain"] == plain
    for name, values in arrays.items():
        equal(found["arrays"][name], values, strict=True)
        assert found["arrays"][name].flags.writeable
    equal(found["V"], ramp(2, 3), strict=True)
    assert list(map(type, found["scalars"])) == [np.float32, np.uint64, np.complex128]
    assert found["scalars"] == [np.float32(0.1), 2**63, 1j]


def test_a_bad_state_is_refused_and_the_last_checkpoint_stays(path):
    endless = {}
    endless["again"] = endless
    cases = [
        ([1], "must be a dict"),
        ({"a": {"b": [print]}}, r"state\['a'\]\['b'\]: a builtin_function_or_method cannot"),
        ({"a": {1: 2}}, "keys of a dict must be strings"),
        ({"a": np.array([None])}, "cannot be stored"),
        (endless, "nested more than 200 deep"),
    ]
    with logger(path) as log:
        log.checkpoint({"number": 1})
        for state, cause in cases:
            with pytest.raises((TypeError, ValueError), match=cause):
                log.checkpoint(state)
    assert restored(path) == {"number": 1}


def test_a_checkpoint_that_comes_between_the_pieces_of_another_harms_neither(path, monkeypatch):
    with logger(path) as log:
        log.checkpoint({})
        take, calls = log._recorder._states.take_rows, []

        def interrupted(*piece):
            calls.append(piece)
            len(calls) == 2 and log.checkpoint({"inner": ramp(30)})
            return take(*piece)

        monkeypatch.setattr(log._recorder._states, "take_rows", interrupted)
        log.checkpoint({"outer": ramp(40)})
    equal(restored(path)["outer"], ramp(40))


def test_resuming_drops_all_that_came_after_the_last_checkpoint(backend, path, tmp_path):
    def until_checkpoint(log):
        log.attrs.update(changed=1, removed=2)
        log.write("weights", {"w": np.eye(2)})
        log.create_ragged("ragged", float, ahead=True).append([1.0])
        (V := log.create_array("V", 1, ids=["a"])).attrs["epoch"] = 0
        with log.trial(number=0):
            V.extend(backend.array(ones(5)))
        log.checkpoint({"number": 0})

    with failing(path) as log:
        until_checkpoint(log)
        log.attrs.update(changed=3, added=4)
        del log.attrs["removed"]
        log["V"].attrs["epoch"] = 1
        log.write("results/late", {"a": 1})
        with log.trial():
            pass
        with log.trial(number=1):
            log["V"].extend(backend.array(ones(5))), log["ragged"].append([2.0])
            log.create_spikes("new/spikes", 2, ids=[5, 3]).append([1, 1])
        log["new/spikes"].attrs["note"] = 1
        log.flush()
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
    with h5py.File(path, "r+") as file:
        file["V"].attrs["another tool's"] = 1
    with logger(expected := tmp_path / "expected.h5") as log:
        until_checkpoint(log)
    for file, added in ((path, {"another tool's": 1}), (crashed, {})):
        with logger(file, mode="resume") as log:
            assert (log.restored, log.time) == ({"number": 0}, 5 * DT)
        assert contents(file) == contents(expected)
        with gpulog.open(file) as recording, h5py.File(file) as stock:
            assert [trial["number"] for trial in recording.trials] == [0]
            assert recording.attrs == {"changed": 1, "removed": 2}
            assert recording["V"].attrs == {"epoch": 0} | added
            assert set(stock) == {"V", "_gpulog", "ragged", "weights"}
            assert (stock.attrs["changed"], "added" in stock.attrs) == (1, False)


def test_the_start_of_a_file_that_this_mode_made_is_a_checkpoint(path):
    with failing(path) as log:
        log.write("seed", 1)
        log.create_array("V", 1).extend(ones(5))
    with logger(path, mode="resume") as log:
        assert (log.restored, log.time) == (None, 0)
        log.write("seed", 2)
        log.create_array("V", 3)
    assert read(path, "seed") == 2


def test_a_rewind_takes_the_last_checkpoint_at_or_before_its_time(path):
    with logger(path, mode="resume") as log:
        V = log.create_array("V", 1)
        for number in range(1, 5):
            V.extend(ones(3))
            log.checkpoint({"number": number})
    assert_refused_untouched(path, r"ends before that, at 0\.0012 s", rewind=13 * DT)
    for rewind, number in [(0.0012, 4), (11 * DT, 3), (0.0006, 2), (None, 2), (2 * DT, 0)]:
        assert restored(path, rewind=rewind) == ((number and {"number": number}) or None)
        assert len(read(path, "V") if number else []) == 3 * number


def test_a_rewind_in_mode_a_drops_the_later_checkpoints(path):
    with logger(path) as log:
        V = log.create_array("V", 1)
        for number in range(3):
            V.extend(ones(3))
            log.checkpoint({"number": number})
    with logger(path, mode="a", rewind=7 * DT) as log:
        assert log.restored is None
        log.create_array("V", 1).extend(ones(9))
    assert restored(path, rewind=16 * DT) == {"number": 1}


def test_finished_work_is_never_restarted(tmp_path):
    def run(name, later, **options):
        with logger(path := tmp_path / name, **{"mode": "resume"} | options) as log:
            log.create_array("V", 1).extend(ones(3))
            options or log.checkpoint({"number": 1})
            later(log)
            log.flush()
            crashed = copy_as_crashed(path, tmp_path / f"crashed-{name}")
        return path, crashed

    def empty_trial(log):
        with log.trial():
            pass

    additions = {
        "V has": lambda log: log["V"].append([1.0]),
        "result has": lambda log: log.write("result", 1),
        "trials has": empty_trial,
    }
    for number, (cause, add) in enumerate(additions.items()):
        path, crashed = run(f"{number}.h5", add)
        assert_refused_untouched(path, f"has finished, and .*{cause} data .* rewind=0.0003")
        assert restored(crashed) == restored(path, rewind=3 * DT) == {"number": 1}
    for path in run("plain.h5", additions["V has"], mode="x"):
        assert_refused_untouched(path, "has no checkpoint")
        assert_refused_untouched(path, "no checkpoint at or before", rewind=DT)
    path, _ = run("done.h5", lambda log: log.attrs.update(result=1))
    for _ in range(3):
        with failing(path) as log:
            assert (log.restored, log.attrs) == ({"number": 1}, {"result": 1})
            log.attrs["result"] = 2
    for path in run("done.h5", lambda log: None, mode="a"):
        assert_refused_untouched(
            path, 'continued in mode "a"' if "crashed" in path.name else "finished"
        )
    with failing(path, mode="a") as log:
        log.checkpoint({"number": 2})
        log.create_array("V", 1).append([1.0])
    assert restored(path) == {"number": 2} and len(read(path, "V")) == 6


@pytest.mark.parametrize(
    ("ending", "has_finished"),
    [
        ("pass", True),
        ("1 / 0", False),
        ("try: 1 / 0\nfinally: log.close()", False),
        ("with log: raise SystemExit(0)", True),
        ("with log: raise SystemExit(143)", False),
    ],
)
def test_a_script_has_finished_unless_it_failed(path, ending, has_finished):
    opening = f"import gpulog; log = gpulog.Logger({str(path)!r}, 1e-4, mode='resume')"
    python(f"{opening}\nlog.create_array('V', 1).append([1.0])\n{ending}")
    if has_finished:
        assert_refused_untouched(path, "has finished")
    else:
        assert restored(path) is None


def test_a_damaged_state_is_reported_before_anything_is_dropped(path):
    with failing(path) as log:
        log.checkpoint({"V": ramp(100)})
        log.write("later", 1)
    with h5py.File(path) as file:
        offset = file["_gpulog/checkpoint_states"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"\xff", offset + 200)
    with pytest.raises(DamageError, match="checkpoint_states"):
        logger(path, mode="resume")
    assert read(path, "later") == 1


def test_the_same_script_runs_again_from_its_top(path):
    fixed = {"w": ramp(300, 1000), "inner": {"nan": np.nan, "names": ["a", "b"], "none": []}}
    for start in range(3):
        with failing(path) as log:
            log.write("fixed", fixed)
            V = log.create_array("V", 1)
            V.extend(ones(4))
            log.create_array("late", 1, t0=log.time, stop=100 * DT).append([1.0])
            log.checkpoint({})
            for other in ({"w": fixed["w"] + 1}, {"w": fixed["w"].astype("f4")}, {"x": 1}, 1):
                with pytest.raises(ValueError, match="other values" if start else "is taken"):
                    log.write("fixed", other)
            with pytest.raises(ValueError, match="is taken"):
                log.write("V", ones(4))
    with gpulog.open(path) as recording:
        np.testing.assert_allclose(recording["late"].times, np.array([5, 6, 7]) * DT)


@pytest.mark.parametrize(("dose", "expected"), [(np.nan, (4, 9, [5, 6, 7])), (2, (7, 9, [8]))])
def test_a_trial_that_was_open_goes_on_if_its_labels_are_the_same(path, dose, expected):
    with failing(path) as log:
        V, loss = log.create_array("V", 1), log.create_array("loss", 1)
        V.extend(ones(4))
        with log.trial(dose=np.nan):
            V.extend(ones(3)), loss.extend(ones(2))
            log.checkpoint({})
            V.extend(ones(9))
    with failing(path) as log:
        log.checkpoint({})  # before the trial is entered again
    with logger(path, mode="resume") as log, log.trial(dose=dose):
        log.create_array("V", 1).extend(ones(2)), log.create_array("loss", 1).append([1.0])
    with gpulog.open(path) as recording:
        ((trial,), times) = recording.trials, recording["loss"].sel(trial=0).times
        np.testing.assert_allclose([trial["start"], trial["stop"]], np.multiply(expected[:2], DT))
        np.testing.assert_allclose(times, np.multiply(expected[2], DT))


def test_a_broken_state_gets_no_checkpoint_where_that_is_an_error(path):
    with failing(path, on_nonfinite="raise") as log:
        log.create_array("V", 1).append([np.nan])
        with pytest.raises(FloatingPointError):
            log.checkpoint({"V": np.nan})
    assert restored(path) is None


def test_a_rewind_cuts_a_row_for_each_trial_with_its_trial(path):
    def run(numbers, **options):
        with logger(path, **options) as log:
            V, loss = log.create_array("V", 1), log.create_array("loss", 1, int)
            for number in numbers:
                with log.trial(number=number):
                    V.extend(ones(100)), loss.append([number])

    run(range(5))
    run(range(2, 5), mode="a", rewind=200 * DT)
    with gpulog.open(path) as recording:
        equal(recording["loss"][:, 0], range(5))
        np.testing.assert_allclose(recording["loss"].times, np.arange(1, 500, 100) * DT)


def test_a_rewind_past_every_end_is_refused_and_a_shorter_array_gets_a_gap(path, tmp_path):
    assert_refused_untouched(path, "ends before that, at 0 s", mode="a", rewind=DT)
    with logger(path) as log:
        V, short = log.create_array("V", 1), log.create_ragged("short", float)
        V.extend(ones(10)), short.append([1.0])
        log.flush()
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
    for file in (path, crashed):
        assert_refused_untouched(file, r"ends before that, at 0\.001 s", mode="a", rewind=11 * DT)
        with logger(file, mode="a", rewind=8 * DT) as log:
            log.create_ragged("short", float).append([2.0])
        with gpulog.open(file) as recording:
            np.testing.assert_allclose(recording["short"].times, [DT, 9 * DT])


def test_a_rewind_into_the_gap_that_fills_a_chunk(path):
    with logger(path) as log:
        V = log.create_array("V", 1)
        for number in range(4100):
            V.append([1.0]), V.skip_to(4 * (number + 1) * DT)
    with logger(path, mode="a", rewind=(4 * 4096 - 1) * DT) as log:
        log.create_array("V", 1).append([1.0])
    with gpulog.open(path) as recording:
        steps = [*range(1, 4 * 4096, 4), 4 * 4096]
        np.testing.assert_allclose(recording["V"].times, np.multiply(steps, DT))


@pytest.mark.skipif(sys.platform != "linux", reason="finds the writer in /proc")
@pytest.mark.timeout(900)
def test_the_example_that_is_killed_at_random_leaves_the_file_of_one_run(tmp_path, pytestconfig):
    command, chance = [sys.executable, ROOT / "examples/resumable_driver.py"], random.Random(0)
    (unbroken := tmp_path / "unbroken").mkdir()
    subprocess.run(command, cwd=unbroken, check=True)
    path, kills = tmp_path / "resumable.h5", 0
    for _ in range(100 if pytestconfig.getoption("--all-faults") else 8):
        before = last_change(path)
        with started(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as driver:
            wait_until(lambda: last_change(path) != before or driver.poll() is not None)  # noqa: B023
            time.sleep(chance.uniform(0, 0.15))
            writers = children(driver.pid)
            for pid in chance.choice([[driver.pid], writers, [*writers, driver.pid]]):
                with contextlib.suppress(ProcessLookupError):
                    driver.poll() is not None or os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, writers)))  # noqa: B023
        kills += driver.returncode != 0
        if not driver.returncode:
            assert contents(path) == contents(unbroken / path.name)
            path.unlink()
    subprocess.run(command, cwd=tmp_path, check=True)
    assert kills and contents(path) == contents(unbroken / path.name)
    with gpulog.open(path) as recording:
        assert [trial["dose"] for trial in recording.trials] == [5, 10, 20] * 4
        steps = np.add.outer(np.arange(700, 18_000, 1500), np.arange(1, 801)).ravel()
        np.testing.assert_allclose(recording["cortex/V"].times, steps * DT)


def last_change(path):
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_mtime_ns
