"""One time axis: the logger's time, stamps, gaps, and where a trial puts an array's rows."""

import contextlib
import os
import signal
import threading

import h5py
import numpy as np
import pytest
from standin.libraries import capturing
from support import DT, copy_as_crashed, logger, python, ramp, read_stock, stalled_writer

import gpulog
from gpulog.errors import DamageError
from gpulog.writer.messages import Commit

equal = np.testing.assert_array_equal
KINDS = {
    "array": (lambda log, **options: log.create_array("x", 1, **options), [1.0]),
    "spikes": (lambda log, **options: log.create_spikes("x", 1, **options), [1]),
    "table": (lambda log, **options: log.create_table("x", [("a", int)], **options), (1,)),
    "ragged": (lambda log, **options: log.create_ragged("x", float, **options), [1.0]),
}
every_kind = pytest.mark.parametrize(("create", "row"), KINDS.values(), ids=KINDS)


def ones(steps):
    return np.ones((steps, 1))


def in_steps(seconds):
    return np.round(np.asarray(seconds, float) / DT, 6).tolist()


def times_in(path, name):
    with gpulog.open(path) as recording:
        return in_steps(recording[name].times)


def gaps_in(path, name):
    with gpulog.open(path) as recording:
        return in_steps(recording[name].gaps)


def trials_in(path):
    with gpulog.open(path) as recording:
        return in_steps([(trial["start"], trial["stop"]) for trial in recording.trials])


def test_the_time_is_the_latest_that_an_array_has_reached(path):
    with logger(path) as log:
        fine, coarse = log.create_array("fine", 1), log.create_array("coarse", 1, dt=10 * DT)
        log.create_array("later", 1, t0=1.0)
        log.create_array("stimulus", 1, ahead=True).extend(ones(500))
        seen = [log.time]
        for array, steps in ((fine, 4), (coarse, 1), (fine, 6), (coarse, 1), (fine, 15)):
            array.extend(ones(steps))
            seen.append(log.time)
        fine.skip_to(30.5 * DT)
    assert in_steps([*seen, log.time]) == [0, 4, 4, 10, 20, 25, 30]
    with logger(path, mode="a") as log:
        assert in_steps(log.time) == 30


def test_rows_that_are_stamped_at_their_start(backend, path):
    rows = ramp(12, 1)
    with logger(path) as log:
        for name, options in {"all": {}, "thin": {"every": 5}}.items():
            log.create_array(name, 1, stamp="start", t0=DT, **options).extend(backend.array(rows))
        limits = {"start": 3 * DT, "stop": 6 * DT}
        log.create_spikes("s", 1, stamp="start", t0=DT, **limits).extend(backend.array(rows > 0))
    assert [times_in(path, name) for name in ("thin", "s")] == [[1, 6, 11], [3, 4, 5]]
    with gpulog.open(path) as recording:
        equal(recording["thin"], rows[::5])
        equal(recording["all"].sel(**limits), rows[2:5])
        equal(recording["all"].sel(start=2.5 * DT, stop=5.5 * DT), rows[2:5])
        assert recording["s"].sel(start=4 * DT).bin(DT).tolist() == [[1], [1]]


def test_an_event_on_the_edge_of_a_piece_belongs_to_the_next_with_stamp_start(path):
    with logger(path) as log:
        spikes = log.create_spikes("s", 1, stamp="start")
        spikes.extend_events([0.0, 0.00509], [0, 0], until=0.01)
        with pytest.raises(ValueError, match="ends after until"):
            spikes.extend_events([0.02], [0], until=0.02)
        with pytest.raises(ValueError, match="before the end of the last step"):
            spikes.extend_events([0.0099], [0], until=0.02)
        spikes.extend_events(np.float32([0.01, 0.015]), [0, 0], until=0.02)
    assert times_in(path, "s") == [0, 50, 100, 150]


@every_kind
def test_a_skip_leaves_a_gap_and_one_backwards_changes_nothing(path, create, row):
    with logger(path) as log:
        (array := create(log)).append(row)
        array.skip_to(DT)
        array.skip_to(3.9 * DT)
        array.skip_to(np.float32(7 * DT))
        for time, cause in [
            (6 * DT, "already reached 0.0007 s"),
            (np.nan, "finite"),
            (1e99, "far"),
        ]:
            with pytest.raises(ValueError, match=cause):
                array.skip_to(time)
        array.append(row)
        array.skip_to(10 * DT)
        assert array.steps == 10
    with pytest.raises(ValueError, match="is closed"):
        array.skip_to(1.0)
    assert (times_in(path, "x"), gaps_in(path, "x")) == ([1, 8], [[1, 7], [8, 10]])
    with h5py.File(path) as file:
        assert "first_step" not in file["x"].attrs
        assert file[file["x"].attrs["gpulog_gaps"]][:].tolist() == [[1, 3], [3, 7], [8, 10]]


def test_first_step_goes_and_comes_back_with_the_gaps(path):
    with logger(path) as log:
        log.create_array("V", 1).extend(ones(3))
    for options, has_formula in [({}, False), ({"rewind": 3 * DT}, True)]:
        with logger(path, mode="a", **options) as log:
            options or log.create_array("V", 1).skip_to(5 * DT)
        with h5py.File(path) as file:
            attrs = file["V"].attrs
            assert ("first_step" in attrs) == ("gpulog_gaps" not in attrs) == has_formula


def test_an_array_whose_gaps_were_removed_is_not_misdated(path):
    with logger(path) as log:
        (V := log.create_array("V", 1)).skip_to(5 * DT)
        V.append([1.0])
    with h5py.File(path, "r+") as file:
        del file["_gpulog/gaps/V"]
    with pytest.raises(DamageError, match="gaps/V"):
        times_in(path, "V")


def test_a_salvage_ends_an_array_where_its_gaps_are_no_longer_known(path, tmp_path):
    with logger(path) as log:
        V = log.create_array("V", 1)
        for number in range(9000):
            V.skip_to((2 * number + 1) * DT)
            V.append([float(number)])
    with h5py.File(path) as file:
        offset = file["_gpulog/gaps/V"].id.get_chunk_info(1).byte_offset
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"\xff", offset + 9)
    with pytest.raises(DamageError, match="gaps/V"):
        gpulog.recover(path, saved := tmp_path / "saved.h5")
    assert times_in(saved, "V") == list(range(2, 2 * 4096, 2))


def test_a_live_selection_follows_the_gaps_that_come_later(path):
    with logger(path) as log:
        (V := log.create_array("V", 1)).extend(ones(2))
        log.flush()
        with gpulog.open(path) as live:
            chosen = live["V"].sel(start=DT, stop=8 * DT)
            V.skip_to(6 * DT)
            V.extend(ones(5))
            log.flush()
            assert (in_steps(chosen.times), chosen.gaps) == ([2], [])
            live.refresh()
            assert (in_steps(chosen.times), in_steps(chosen.gaps)) == ([2, 7, 8], [[2, 6]])


def test_a_gap_is_not_binned_as_silence(path):
    with logger(path) as log:
        (spikes := log.create_spikes("s", 1)).extend(ones(4))
        spikes.skip_to(8 * DT)
        spikes.extend(ones(4))
    with gpulog.open(path) as recording:
        with pytest.raises(ValueError, match=r"a gap from 0\.0004 to 0\.0008 s"):
            recording["s"].bin(2 * DT)
        assert recording["s"].sel(start=8 * DT).bin(2 * DT).tolist() == [[2], [2]]


def test_a_gap_outlives_its_driver(path):
    program = """
        import gpulog, os, sys
        V = gpulog.Logger(sys.argv[1], 1e-4).create_array("V", 1)
        V.skip_to(5e-4), V.append([1.0]), V.skip_to(9e-4)
        os.kill(os.getpid(), 9)
    """
    assert python(program, path).returncode == -signal.SIGKILL
    assert (times_in(path, "V"), gaps_in(path, "V")) == ([6], [[0, 5], [6, 9]])


def test_gaps_wait_for_neither_the_writer_nor_the_gpu_and_overtake_no_row(
    cuda, driver, path, tmp_path
):
    row = cuda.array(np.ones(2000))
    with logger(path, flush_interval=0.01) as log:
        V, host = log.create_array("V", 2000), log.create_array("host", 1)
        V.append(row)
        host.extend(ones(2))
        late = log.create_array("late", 1)
        log.flush()
        driver.set("held", 1)
        with stalled_writer():
            for _ in range(30):
                with log.trial():
                    V.append(row), late.append([1.0]), host.extend(ones(3))
        log._recorder.connection.request(Commit())
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
        driver.set("held", 0)
    assert times_in(path, "V") == [1, *range(3, 93, 3)]
    assert (times_in(crashed, "V"), gaps_in(crashed, "V")) == ([1], [[1, 2]])
    assert times_in(crashed, "late") == list(range(3, 93, 3))


def test_threads_that_skip_and_append_beside_commits_keep_their_times(path):
    def work(array):
        for step in range(1, 6000, 3):
            array.skip_to((step - 1) * DT)
            array.append([float(step)])

    with logger(path, flush_interval=0.001, sync=False) as log:
        arrays = [log.create_array(name, 1, chunkshape=(16, 1)) for name in "ab"]
        threads = [threading.Thread(target=work, args=(array,)) for array in arrays]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            with gpulog.open(path) as live:
                assert in_steps(live["a"].times) == live["a"][:, 0].tolist()
    assert times_in(path, "b") == read_stock(path, "b")[:, 0].tolist() == list(range(1, 6000, 3))


@pytest.mark.parametrize("stamp", ["end", "start"])
def test_a_graph_that_is_replayed_only_in_trials(cuda, path, stamp):
    with logger(path) as log:
        always, source = log.create_array("always", 1), cuda.array([1.0])
        log.create_array("V", 1, every=4, stamp=stamp), log.create_spikes("s", 1, stamp=stamp)
        probe, stream = log.probe({"V": source, "s": source}), cuda.stream()
        always.extend(ones(3))
        for number in range(2):
            with log.trial():
                if not number:
                    with capturing(stream) as graph:
                        for _ in range(6):
                            probe.sample(stream)
                    assert log["V"].steps == 0
                with probe.replay(stream):
                    graph.launch(stream)
                    for refused in (always.skip_to, log["V"].skip_to, log.checkpoint):
                        with pytest.raises(RuntimeError, match="inside `replay`"):
                            refused({} if refused == log.checkpoint else 1.0)
                always.extend(ones(6))
            always.extend(ones(4))
    labels = [step - (stamp == "start") for step in (*range(4, 10), *range(14, 20))]
    assert times_in(path, "s") == labels
    assert times_in(path, "V") == [label for label in labels if label % 4 == 0]
    assert gaps_in(path, "always") == []


@every_kind
def test_in_a_trial_an_array_goes_on_from_its_start(path, create, row):
    with logger(path) as log:
        (V := log.create_array("V", 1)).extend(ones(20))
        array = create(log)
        for number in range(3):
            with log.trial():
                V.extend(ones(5))
                number == 1 or array.append(row)
            V.extend(ones(2))
    assert trials_in(path) == [[20, 25], [27, 32], [34, 39]]
    assert (times_in(path, "x"), gaps_in(path, "x")) == ([21, 35], [[21, 34]])


@every_kind
def test_outside_a_trial_a_late_array_must_say_when_it_starts(tmp_path, create, row):
    def log_late(name, count, **options):
        with logger(path := tmp_path / name) as log:
            log.create_array("V", 1).extend(ones(3))
            create(log, **options).extend([row] * count)
        return times_in(path, "x")

    for count in (1, 4):
        with pytest.raises(ValueError, match=r"t0=log\.time .* t0=0"):
            log_late(f"refused{count}.h5", count)
        assert times_in(tmp_path / f"refused{count}.h5", "x") == []
    assert log_late("filled.h5", 3) == [1, 2, 3]
    assert log_late("now.h5", 1, t0=3 * DT) == [4]
    assert log_late("zero.h5", 1, t0=0) == [1]


def test_a_probe_with_an_ambiguous_array_logs_none(backend, path):
    with logger(path) as log:
        (V := log.create_array("V", 1)).extend(ones(3))
        log.create_array("late", 1)
        probe = log.probe(dict.fromkeys(("V", "late"), backend.array([1.0])))
        with pytest.raises(ValueError, match="late was created without t0"):
            probe.sample()
        assert V.steps == 3


def test_a_refused_row_opens_no_gap(path):
    with logger(path) as log:
        V, spikes = log.create_array("V", 1), log.create_spikes("s", 1)
        narrow = log.create_array("narrow", 1, every=2, store_as="f2")
        V.extend(ones(3))
        refusals = [
            lambda: spikes.append([0.5]),
            lambda: spikes.append_indices([1]),
            lambda: spikes.extend_events([2 * DT], [0], until=5 * DT),
            lambda: narrow.append([1e9]),
            log.probe({"s": np.ones(1), "narrow": np.array([1e9])}).sample,
        ]
        with log.trial():
            for refused in refusals:
                with pytest.raises(ValueError):
                    refused()
            assert spikes.steps == narrow.steps == 0


@pytest.mark.parametrize("seed", range(4))
def test_arrays_that_all_get_every_step_keep_their_own_times(path, seed):
    """Whatever their t0 and dt, also if each is made only when its first row is due."""
    random, arrays, expected = np.random.default_rng(seed), {}, {}
    clocks = [(length, t0) for length in (1, 4, 6) for t0 in (None, -1, 0.5, 1000)]
    is_early = {clock: random.random() < 0.5 for clock in clocks}

    def array_of(length, t0):
        if (length, t0) not in arrays:
            timing = {"dt": length * DT, "t0": t0 and t0 * DT}
            arrays[length, t0] = log.create_array(f"{length} {t0}", 1, **timing)
        return arrays[length, t0]

    def run(ticks):
        for tick in ticks:
            for length, t0 in clocks:
                if tick % length == (0 if is_early[length, t0] else length - 1):
                    array_of(length, t0).append([0.0])
                    own = expected.setdefault(f"{length} {t0}", [])
                    own.append((t0 or 0) + (len(own) + 1) * length)

    with logger(path) as log:
        for clock in clocks:
            is_early[clock] or array_of(*clock)
        edges = np.cumsum([0, *random.integers(1, 9, 12)])
        for number, ticks in enumerate(map(range, edges, edges[1:])):
            with log.trial() if (number + seed) % 2 else contextlib.nullcontext():
                run(ticks)
    assert {name: times_in(path, name) for name in expected} == expected


def test_a_stimulus_that_is_logged_in_advance(tmp_path):
    def log_with(path, **options):
        with logger(path) as log:
            V = log.create_array("V", 1)
            log.create_array("I", 1, **options).extend(ramp(20, 1))
            for _ in range(2):
                with log.trial():
                    V.extend(ones(10))

    with pytest.raises(ValueError, match=r"V went on .* but I, .* ahead=True.* skip_to"):
        log_with(tmp_path / "refused.h5")
    assert trials_in(tmp_path / "refused.h5") == []
    log_with(path := tmp_path / "ahead.h5", ahead=True)
    assert trials_in(path) == [[0, 10], [10, 20]]
    with gpulog.open(path) as recording:
        equal(recording["I"].sel(trial=1), ramp(20, 1)[10:])


def test_arrays_may_take_turns_if_they_say_so(path):
    with logger(path) as log:
        for array in [log.create_array("a", 1), log.create_array("b", 1)] * 2:
            array.skip_to(log.time)
            with log.trial():
                array.extend(ones(2))
    assert [times_in(path, name) for name in "ab"] == [[1, 2, 5, 6], [3, 4, 7, 8]]


def test_an_array_without_t0_joins_a_trial_off_its_own_grid(path, tmp_path):
    with logger(path) as log:
        V, early = log.create_array("V", 1, t0=0.5 * DT), log.create_array("early", 1)
        V.extend(ones(7))
        coarse = log.create_array("coarse", 1, dt=10 * DT)
        with log.trial():
            V.extend(ones(10)), early.append([1.0]), coarse.append([1.0])
        log.flush()
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
    for file in (path, crashed):
        assert [times_in(file, name) for name in ("early", "coarse")] == [[8.5], [17.5]]
        with logger(file, mode="a") as log:
            log.create_array("coarse", 1, dt=10 * DT).append([1.0])
        assert times_in(file, "coarse") == [17.5, 27.5]


def test_times_outside_a_trial_are_refused(path):
    with logger(path) as log:
        V, loss = log.create_array("V", 1), log.create_spikes("loss", 1)
        for _ in range(2):
            with log.trial():
                V.extend(ones(20)), loss.append([1])
    with gpulog.open(path) as recording:
        for array in (recording["V"], recording["loss"]):
            for limits in ({"start": 5 * DT, "stop": 10 * DT}, {"stop": 20 * DT}, {"start": 1.0}):
                with pytest.raises(ValueError, match=r"outside trial 1, which lasts from 0\.002"):
                    array.sel(trial=1, **limits)
                with pytest.raises(ValueError, match="outside trial 1"):
                    array.sel(trial=1).sel(**limits)
        assert len(recording["V"].sel(trial=1, start=5 * DT, stop=25 * DT)) == 5
        assert len(recording["loss"].sel(trial=1, start=30 * DT)) == 0


def test_bad_options_and_other_ones_than_were_stored_are_refused(path):
    with logger(path) as log:
        for options, cause in [({"stamp": "Start"}, "stamp must"), ({"ahead": 1}, "ahead must")]:
            with pytest.raises(ValueError, match=cause):
                log.create_array("V", 1, **options)
        log.create_array("V", 1, t0=1.0, stamp="start")
    with logger(path, mode="a") as log:
        for change in ({"stamp": "end"}, {"ahead": True}, {"t0": 0.0}):
            with pytest.raises(ValueError, match=f"stored with {next(iter(change))}"):
                log.create_array("V", 1, **{"stamp": "start"} | change)
        log.create_array("V", 1, stamp="start").append([1.0])
    assert times_in(path, "V") == [1 / DT]


def test_a_row_for_each_trial_lies_in_it_after_a_warm_up_that_was_not_recorded(path):
    with logger(path) as log:
        V, loss = log.create_array("V", 1, t0=100 * DT), log.create_table("loss", [("x", float)])
        for _ in range(3):
            with log.trial():
                loss.append((1.0,)), V.extend(ones(50))
    assert trials_in(path) == [[100, 150], [150, 200], [200, 250]]
    assert times_in(path, "loss") == [101, 151, 201]


@pytest.mark.parametrize("t0", [-1, 500])
def test_an_array_that_is_made_late_but_gets_every_step_keeps_its_times(path, t0):
    def run(log):
        for _ in range(2):
            with log.trial():
                for name, own in (("a", 0), ("b", t0)):
                    name in log or log.create_array(name, 1, t0=own * DT)
                    log[name].extend(ones(3))

    with logger(path) as log:
        run(log)
    with logger(path, mode="a", rewind=log.time) as log:
        run(log)
    assert times_in(path, "a") == list(range(1, 13))
    assert times_in(path, "b") == list(range(t0 + 1, t0 + 13))
