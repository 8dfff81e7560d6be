"""The C interface on the host."""

import gc
import os
import re
import resource
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from c_calls import EVERY_INDEX, FOREVER, ROWS, SAMPLES, WIDTH, Calls, Job, refused
from support import (
    DT,
    contents,
    counts_of,
    logger,
    ramp,
    read,
    read_stock,
    stalled_writer,
    started,
    wait_until,
    writer_pid,
)

import gpulog
from gpulog.logger import lifetime

equal = np.testing.assert_array_equal
SMALL = 1 << 15


def test_rows_are_kept_as_the_options_say(c, path):
    rows, cubes = ramp(30, 6), ramp(30, 2, 3, 4, dtype="int16")
    records = np.zeros(30, np.dtype([("a", "u1"), ("b", "f8")], align=True))
    records["a"], records["b"] = np.arange(30), rows[:, 0]
    arrays = {
        "plain": ({}, rows),
        "some": ({"select": [4, 1], "every": 3, "store_as": "f4"}, rows[2::3, [4, 1]]),
        "mean": ({"reduce": "mean"}, rows.mean(axis=1, keepdims=True)),
        "most": ({"every": 10, "over": "max"}, rows[9::10]),
    }
    with logger(path) as log:
        given = {log.create_array(name, 6, **own): rows for name, (own, _) in arrays.items()}
        given[log.create_array("cubes", (3, 4), "int16", batch=2)] = cubes
        given[log.create_array("scalar", ())] = rows[:, 0]
        given[log.create_table("records", records.dtype)] = records
        for step in range(30):
            for array, own in given.items():
                (row := np.zeros_like(own[:1]))[:] = own[step]
                c.append_row(array, row)
                row[:] = own[0]  # it may be changed at once
        assert log.time == pytest.approx(30 * DT)
    for name, (_, expected) in arrays.items():
        equal(read_stock(path, name), expected)
    equal(read(path, "cubes"), cubes)
    equal(read(path, "scalar"), rows[:, 0])
    assert read(path, "records").tolist() == records.tolist()


def test_spikes_come_as_counts_as_indices_and_from_a_probe(c, path):
    fired = np.array([False, False, True, False])
    with logger(path) as log:
        spikes = log.create_spikes("s", 4, ids=[7, 8, 9, 10], select=[10, 7, 9], exact=True)
        probe = log.probe({"s": fired})
        c.append_row(spikes, np.uint8([2, 1, 0, 0]))
        c.append_indices(spikes, np.int32([3, 1, 0, 3, 2]), 4)
        c.append_indices(spikes, None, 0)
        c.sample(probe, None)
        spikes.append_indices([0])
    with gpulog.open(path) as recording:
        equal(counts_of(recording["s"]), [[0, 2, 0], [2, 1, 0], [0, 0, 0], [0, 0, 1], [0, 1, 0]])


def test_each_wrong_call_says_why_and_logs_nothing(c, path):
    row, index = np.ones(3), np.int32([1])
    with logger(path) as log:
        V, spikes = log.create_array("V", 3, store_as="f2"), log.create_spikes("s", 3)
        batch, probe = log.create_spikes("b", 3, batch=2), log.probe({"V": row})
        for text, call, *arguments in [
            ("V: a row has 24 bytes, not 16", c.append, V, row, 16),
            ("V: a row has 24 bytes, not -24", c.append, V, row, -24),
            ("s: a row has 3 bytes, a uint8_t for each neuron, not 24", c.append, spikes, row, 24),
            ("V: the row is a null pointer", c.append, V, None, 24),
            ("V: a value is outside the range of store_as", c.append, V, row * 1e9, 24),
            ("the gpulog handle is null", c.append, None, row, 24),
            ("s: the indices are a null pointer", c.append_indices, spikes, None, 1),
            ("s: count must be from 0 to", c.append_indices, spikes, index, -1),
            ("s: count must be from 0 to", c.append_indices, spikes, index, 2**40),
            ("s: the index 3 is out of range", c.append_indices, spikes, index + 2, 1),
            ("s: the index -1 is out of range", c.append_indices, spikes, -index, 1),
            ("b: it has a batch", c.append_indices, batch, index, 1),
            ("of spikes, and this is that of an array", c.append_indices, V, index, 1),
            ("of spikes, and this is that of an array", c.append_indices_device, V, 8, 8, 1, 0),
            ("of spikes, and this is that of a probe", c.append_indices, probe, index, 1),
            ("of an array, and this is that of a probe", c.append, probe, row, 24),
            ("of an array, and this is that of a probe", c.append_device, probe, row, 24, 0),
            ("of a probe, and this is that of spikes", c.sample, spikes, None),
            ("prepare_device()", c.append_device, V, row, 24, None),
            ("prepare_device()", c.append_indices_device, spikes, index, index, 1, None),
        ]:
            with refused(text):
                call(*arguments)
        assert (V.steps, spikes.steps, batch.steps) == (0, 0, 0)
        c.sample(probe, None)
        with pytest.raises(TypeError, match="r is ragged"):
            log.create_ragged("r", float).handle  # noqa: B018
        with pytest.raises(ValueError, match="takes only extend_events"):
            log.create_spikes("f", 3, fields={"w": "f4"}).handle  # noqa: B018
    equal(read(path, "V"), [row])


def test_a_header_of_another_version_fails_cleanly(path, tmp_path):
    header = Path(gpulog.get_include(), "gpulog.h").read_text()
    (tmp_path / "gpulog.h").write_text(re.sub(r"(_VERSION) \d+", r"\1 999", header))
    other = Calls(tmp_path, include=tmp_path)
    with logger(path) as log:
        V = log.create_array("V", 1)
        for name in (
            "append",
            "append_device",
            "append_indices",
            "append_indices_device",
            "sample",
        ):
            with refused("gpulog.h of another version"):
                getattr(other, name)(V, np.ones(1), 8, 0, 0)
        assert V.steps == 0


def test_a_handle_keeps_its_object_until_close_and_is_safe_after_it(c, path):
    log, source = logger(path), np.ones(2)
    array, probe = log.create_array("V", 2).handle, log.probe({"V": source}).handle
    source = weakref.ref(source)
    del log
    gc.collect()
    c.append_row(array, np.zeros(2))
    c.sample(probe, None)
    lifetime.close_all()
    gc.collect()
    assert source() is None
    for call, *arguments in [(c.append_row, array, np.zeros(2)), (c.sample, probe, None)]:
        with refused(f"V: the logger of {path} is closed"):
            call(*arguments)
    equal(read(path, "V"), [[0, 0], [1, 1]])


def test_a_reason_is_the_calling_threads_own(c, path):
    with logger(path) as log, ThreadPoolExecutor(1) as other:
        V = log.create_array("V", 1)
        with refused("not 1"):
            c.append(V, np.ones(1), 1)
        assert other.submit(c.error, V).result() == ""
        assert "not 2" in str(other.submit(c.append, V, np.ones(1), 2).exception())
        assert c.error(V).endswith("not 1")


def test_a_forked_child_is_refused(c, path):
    with logger(path) as log:
        handle = log.create_array("V", WIDTH).handle
        if not (child := os.fork()):
            c.run(job := Job(handle, ROWS, 1))
            os._exit(int(b"was forked from" not in job.error))
        assert os.waitpid(child, 0)[1] == 0
    assert len(read(path, "V")) == 0


# ---- Threads


def test_threads_log_through_a_full_buffer_while_another_holds_the_gil(c, path):
    with logger(path, buffer_bytes=SMALL) as log:
        V, spikes = log.create_array("V", WIDTH), log.create_spikes("s", WIDTH)
        log.create_array("W", 3)
        probe = log.probe({"W": np.ones(3)})
        with log.trial():
            log.create_array("early", 1).extend(np.ones((5, 1)))
        with log.trial():  # whose gap one of the threads must open
            log["early"].append([1.0])
            jobs = [Job(V.handle, ROWS, 2000, mark=mark) for mark in range(3)]
            jobs += [Job(spikes.handle, EVERY_INDEX, 300), Job(probe.handle, SAMPLES, 500)] * 2
            assert [job.error for job in c.run_in_threads(jobs, holding_gil=True)] == [b""] * 7
    with gpulog.open(path) as recording:
        rows = recording["V"][:]
        for mark in range(3):
            equal(rows[rows[:, 0] == mark, 1:].T, [np.arange(2000)] * (WIDTH - 1))
        np.testing.assert_allclose(recording["V"].times, DT * np.arange(6, 6006))
        equal(counts_of(recording["s"])[5:], np.ones((600, WIDTH)))
        assert recording["W"].shape == (1000, 3)


def test_closing_under_running_threads_keeps_exactly_the_steps_that_succeeded(c, path):
    with ThreadPoolExecutor(1) as pool:
        with logger(path, buffer_bytes=SMALL) as log:
            V, spikes = log.create_array("V", WIDTH), log.create_spikes("s", WIDTH)
            jobs = [Job(V.handle, ROWS, FOREVER), Job(spikes.handle, EVERY_INDEX, FOREVER)] * 2
            running = pool.submit(c.run_in_threads, jobs)
            wait_until(lambda: min(V.steps, spikes.steps) > 200)
        jobs = running.result()
    assert all(job.error.endswith(b"is closed") for job in jobs)
    with gpulog.open(path) as recording:
        assert len(recording["V"]) == jobs[0].logged + jobs[2].logged
        assert len(recording["s"]) == (jobs[1].logged + jobs[3].logged) * WIDTH


# ---- Failures


def test_a_dead_writer_is_an_error_also_while_python_cannot_run(c, path):
    log = logger(path, buffer_bytes=SMALL)
    handle = log.create_array("V", WIDTH).handle
    writer = lifetime.shared_writer()
    with stalled_writer(), started(["sh", "-c", f"sleep 0.3; kill -9 {writer_pid()}"]):
        (job,) = c.run_in_threads([Job(handle, ROWS, FOREVER)], holding_gil=True)
    assert b"the writer process" in job.error
    wait_until(lambda: writer.death)
    with refused("the writer process was killed by signal 9"):
        c.append_row(handle, np.ones(WIDTH))
    with pytest.raises(gpulog.WriteError):
        log.close()


def test_a_full_disk_is_an_error_also_while_python_cannot_run(c, path):
    lifetime.close_all()
    log = logger(path, buffer_bytes=SMALL)
    handle = log.create_array("V", WIDTH).handle
    resource.prlimit(writer_pid(), resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))
    (job,) = c.run_in_threads([Job(handle, ROWS, FOREVER)], holding_gil=True)
    assert b"File too large" in job.error and bytes(path) in job.error
    with pytest.raises(gpulog.WriteError, match="File too large"):
        log.close()
    lifetime.close_all()
    gpulog.recover(path)
    rows = read(path, "V")
    equal(rows[:, 1], np.arange(len(rows)))


def test_a_value_that_is_not_finite_stops_c_until_python_has_raised(c, path):
    with logger(path, on_nonfinite="raise", flush_interval=0.01) as log:
        V = log.create_array("V", WIDTH)
        c.run(job := Job(V.handle, ROWS, FOREVER, mark=np.nan))
        assert b"NaN" in job.error and V.steps == job.logged
        with pytest.raises(FloatingPointError):
            log.flush()
        c.append_row(V, np.ones(WIDTH))
    assert len(read(path, "V")) == job.logged + 1


@pytest.mark.parametrize("kind", [ROWS, EVERY_INDEX])
@pytest.mark.parametrize("closes", [False, True], ids=["raising", "closing"])
def test_ctrl_c_ends_a_wait_for_room_and_the_steps_that_succeeded_stay(c, path, kind, closes):
    def handler(*_):
        if closes:
            os.kill(writer_pid(), signal.SIGCONT)
            log.close()
        raise KeyboardInterrupt

    def press():
        wait_until(lambda: log.stats()["waited_seconds"] > 0)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, handler)
    try:
        with logger(path, buffer_bytes=SMALL) as log, ThreadPoolExecutor(1) as pool:
            array = (log.create_array if kind == ROWS else log.create_spikes)("x", WIDTH)
            job = Job(array.handle, kind, FOREVER)
            with stalled_writer(), pytest.raises(KeyboardInterrupt):
                pool.submit(press)
                c.run(job)
                wait_until(lambda: False)
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert b"Ctrl-C" in job.error or (closes and b"is closed" in job.error)
    with gpulog.open(path) as recording:
        assert recording["x"].steps == job.logged > 0
        assert len(recording["x"]) == job.logged * (1 if kind == ROWS else WIDTH)


# ---- Time


def _story(path, seed, append, ask_for_handle):
    """Trials in which arrays take part or not, some of which are made late."""
    random, arrays = np.random.default_rng(seed), {}
    options = [{}, {"dt": 2 * DT}, {"every": 3, "over": "sum"}, {"stamp": "start"}, {"batch": 3}]
    options += [{"start": 9 * DT}, {"batch": 3, "every": 2, "over": "mean"}]
    with logger(path) as log:
        leader = log.create_array("leader", 1)
        for number in range(7):
            own = options[random.integers(len(options))]
            own = own | ({"t0": log.time} if random.random() < 0.3 and "start" not in own else {})
            arrays[log.create_array(f"a{number}", 2, **own)] = own
            ask_for_handle(log[f"a{number}"])
            members, steps = random.integers(1, 4), 2 * random.integers(1, 5)
            has_labels = any("batch" in own for own in arrays.values())
            with log.trial({"digit": range(members)} if has_labels else None):
                leader.extend(np.ones((steps, 1)))
                for array, own in arrays.items():
                    shape = (members, 2) if "batch" in own else (2,)
                    for _ in range(steps // (1 + ("dt" in own)) * (random.random() < 0.6)):
                        append(array, random.random(shape))
    with gpulog.open(path) as recording:
        times = {name: recording[name].times.tolist() for name in recording}
        return contents(path), times, [dict(trial) for trial in recording.trials]


@pytest.mark.parametrize("seed", range(6))
def test_trials_and_gaps_are_those_of_pythons_append(c, tmp_path, seed):
    def in_python(array, row):
        array.append(row)

    expected = _story(tmp_path / "python.h5", seed, in_python, repr)
    assert _story(tmp_path / "c.h5", seed, c.append_row, lambda array: array.handle) == expected
    assert _story(tmp_path / "both.h5", seed, in_python, lambda array: array.handle) == expected


def test_rows_are_dated_by_their_trial_or_refused(c, path):
    with logger(path) as log:
        V = log.create_array("V", 1)
        V.extend(np.ones((10, 1)))
        late, batch = log.create_array("late", 1), log.create_array("b", 1, batch=2, t0=0)
        with refused("late was created without t0"):
            c.append_row(late, [1.0])
        with log.trial():
            V.extend(np.ones((5, 1)))
        with refused("t0=log.time"):
            c.append_row(late, [1.0])
        with log.trial({"digit": [4]}):
            V.append([1.0])
            c.append_row(late, [2.0])
            with refused("8 bytes, for the members that the trial has labels for, not 16"):
                c.append_row(batch, np.ones(2))
            assert batch.steps == 0  # a refused row opens no gap
            c.append_row(batch, [3.0])
        V.extend(np.ones((4, 1)))
        with pytest.raises(ValueError, match="late went on from the trial's start"), log.trial():
            c.append_row(late, [4.0])
    with gpulog.open(path) as recording:
        np.testing.assert_allclose(recording["late"].times, [16 * DT, 21 * DT])
        np.testing.assert_allclose(recording["b"].times, [16 * DT])
        equal(recording["b"][:], [[[3], [np.nan]]])
