"""Mode "a", and a state machine that checks any history against a list in memory."""

import contextlib
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test
from support import DT, contents, copy_as_crashed, counts_of, kill_writer, logger, ramp, read_stock

import gpulog
from gpulog.logger.spikes import SpikeAppender

equal = np.testing.assert_array_equal


def add(log, backend, first, end):
    rows = ramp(200, 4)[first:end]
    options = {"ids": list("abcd"), "select": ["d", "a"], "t0": 0.5}
    log.create_array("V", 4, every=3, chunkshape=(16, 2), **options).extend(backend.array(rows))
    log.create_spikes("s", 4, start=0.505, **options).extend(backend.array(rows % 3 == 0))
    log.create_table("t", [("x", "f8")]).extend(
        backend.array(rows[:, 0].copy().view([("x", "f8")]))
    )
    log.create_ragged("r", float).extend([backend.array(row[: int(row[0]) % 3]) for row in rows])


@pytest.mark.parametrize("state", ["closed", "crashed"])
def test_130_steps_and_70_more_are_one_run_of_200(backend, tmp_path, state):
    with logger(whole := tmp_path / "whole.h5", compression="lz4") as log:
        add(log, backend, 0, 200)
    with logger(path := tmp_path / "parts.h5", compression="lz4") as log:
        add(log, backend, 0, 130)
        log.flush()
        path = copy_as_crashed(path, tmp_path / "crashed.h5") if state == "crashed" else path
    logger(path, mode="a").close()  # an opening that continues nothing
    with logger(path, mode="a", buffer_bytes=1 << 20) as log:
        add(log, backend, 130, 200)
        assert log["V"].steps == log["r"].steps == 200
    assert contents(path) == contents(whole)


def test_rewind_drops_all_that_lies_after_its_time(path):
    with logger(path) as log:
        log.create_array("V", 2, every=2, chunkshape=(4, 2)).extend(ramp(30, 2))
        log.create_array("later", 2, t0=20 * DT).extend(ramp(5, 2))
        log.create_spikes("s", 1).extend(np.ones((30, 1), bool))
        log.create_ragged("r", int).extend(ramp(30, 2, dtype=int))
        log.write("fixed", 1)
    with gpulog.open(path) as before:
        logger(path, mode="a", rewind=11.5 * DT).close()
        equal(before["V"][:5], ramp(10, 2)[1::2])  # a reader from before is not misled
    lengths = [len(read_stock(path, name)) for name in ("V", "later", "s", "r/values")]
    assert lengths == [5, 0, 11, 22] and read_stock(path, "fixed") == 1
    with logger(path, mode="a") as log:
        assert log.create_array("V", 2, every=2).steps == 11


@pytest.mark.parametrize(
    "change",
    [
        {"shape": 4},
        {"dtype": "f4"},
        {"every": 2},
        {"units": "V"},
        {"select": [1, 0]},
        {"t0": 1},
        {"ids": [5, 6, 7]},
        {"reduce": "sum"},
        {"store_as": "f4"},
        {"stop": 1},
    ],
    ids=str,
)
def test_other_settings_than_the_stored_ones_are_refused(path, change):
    with logger(path) as log:
        log.create_array("V", 3).extend(ramp(2, 3))
    with (
        logger(path, mode="a") as log,
        pytest.raises(ValueError, match=f"V cannot be continued.*{next(iter(change))}"),
    ):
        log.create_array("V", **{"shape": 3, **change})
    equal(read_stock(path, "V"), ramp(2, 3))


def test_another_dt_or_a_foreign_file_is_refused_untouched(path, tmp_path):
    logger(path).close()
    with h5py.File(foreign := tmp_path / "foreign.h5", "w") as file:
        file["x"] = [1]
    for file, message in ((path, "has dt = 0.0001"), (foreign, "not written by gpulog")):
        before = file.read_bytes()
        with pytest.raises(ValueError, match=message):
            logger(file, 1e-3, mode="a")
        assert file.read_bytes() == before


class Recorder(RuleBasedStateMachine):
    """`given` holds what each array was given, and `safe` how much of that is promised."""

    backend = None
    KINDS = ("plain", "thinned", "spikes")

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.path = Path(self.folder.name) / "run.h5"
        self.given, self.safe, self.fresh, self.kills = {}, {}, 1, 0
        self.open()

    def open(self):
        self.log = logger(self.path, mode="a", buffer_bytes=1 << 15, flush_interval=0.01)
        for name in self.given:
            self.make(name)

    def make(self, name):
        if name == "spikes":
            return self.log.create_spikes(name, 3, t0=0)
        every = 1 + (name == "thinned")
        return self.log.create_array(name, 3, int, every=every, t0=0, chunkshape=(4, 2))

    def check(self):
        with gpulog.open(self.path) as recording:
            assert set(recording) == set(self.given)
            for name, rows in self.given.items():
                stored = recording[name]
                assert self.safe[name] <= stored.steps <= len(rows)
                expected = np.array(rows[: stored.steps], int).reshape(-1, 3)
                if name == "spikes":
                    equal(counts_of(stored), expected)
                else:
                    equal(stored, expected[1::2] if name == "thinned" else expected)
            return {name: recording[name].steps for name in self.given}

    @rule(name=st.sampled_from(KINDS), count=st.integers(0, 11), one_by_one=st.booleans())
    def create_and_add(self, name, count, one_by_one):
        if name not in self.given:
            self.make(name)
            self.given[name], self.safe[name] = [], 0
        rows = ramp(count, 3, first=self.fresh, dtype=int) % (5 if name == "spikes" else 10**9)
        self.fresh += count
        for row in rows if one_by_one else ():
            self.log[name].append(self.backend.array(row))
        if not one_by_one:
            self.log[name].extend(self.backend.array(rows))
        self.given[name] += rows.tolist()
        self.check()

    @rule(close=st.booleans())
    def flush_or_reopen(self, close):
        self.log.close() if close else self.log.flush()
        self.safe = {name: len(rows) for name, rows in self.given.items()}
        self.check()
        if close:
            self.open()

    @precondition(lambda self: self.given and self.kills < 2)  # each costs a new writer
    @rule()
    def kill(self):
        self.kills += 1
        kill_writer()
        with contextlib.suppress(gpulog.WriteError):
            self.log.close()
        self.safe = self.check()
        self.given = {name: rows[: self.safe[name]] for name, rows in self.given.items()}
        self.open()

    def teardown(self):
        self.log.close()
        self.folder.cleanup()


def test_any_history_matches_a_list_in_memory(backend):
    machine = type("Machine", (Recorder,), {"backend": backend})
    run_state_machine_as_test(machine, settings=settings(max_examples=8, stateful_step_count=25))


def test_a_commit_while_spikes_are_being_continued_keeps_their_steps(path, monkeypatch):
    with logger(path) as log:
        log.create_spikes("s", 2).extend(np.eye(2, dtype=bool))
    with logger(path, mode="a") as log:
        begin = SpikeAppender.__init__
        monkeypatch.setattr(SpikeAppender, "__init__", lambda *given: log.flush() or begin(*given))
        log.create_spikes("s", 2)
        with gpulog.open(path) as recording:
            assert recording["s"].steps == len(recording["s"]) == 2
