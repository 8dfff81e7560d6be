"""`on_nonfinite`, `stats`, and the warning of a run that waits."""

import threading
import warnings

import numpy as np
import pytest
from standin.libraries import capturing
from support import (
    DT,
    cli,
    cli_here,
    journal_of,
    logger,
    needs_mpi,
    python,
    ramp,
    ranks,
    read_stock,
    stalled_writer,
    wait_until,
)

import gpulog
from gpulog.logger.logger import recorder_of

equal = np.testing.assert_array_equal
pytestmark = pytest.mark.filterwarnings("error", "ignore:.* the run waited")  # under load


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "g", "c8", "c16"])
def test_one_bad_value_is_found_wherever_it_lies(tmp_path, dtype):
    random = np.random.default_rng(0)
    for number in range(12):
        rows = np.full((21, 7), np.finfo(dtype).max * (-1) ** number, dtype)
        row, column = (20, 6) if number == 0 else map(int, random.integers((21, 7)))
        bad = [np.nan, np.inf, -np.inf][number % 3]
        rows[row, column] = complex(1, bad) if "c" in dtype else bad
        where = (
            f"x/V is first .* at neuron {'abcdefg'[column]}, t = {(row + 1) * DT:g} s, row {row}"
        )
        path = tmp_path / f"{number}.h5"
        log = logger(path, on_nonfinite="warn")
        with pytest.warns(RuntimeWarning, match=where) as said, log:
            array = log.create_array("x/V", 7, dtype, ids=list("abcdefg"), chunkshape=(8, 3))
            for part in np.split(rows, np.sort(random.integers(21, size=3))):
                array.extend(part)
                log.flush()
            array.extend(rows)
        assert [warning.filename for warning in said] == [__file__]
        equal(read_stock(path, "x/V"), [*rows, *rows])


def test_finite_values_beside_stale_ones_and_integers_raise_nothing(path):
    with logger(path, on_nonfinite="raise", buffer_bytes=4000) as log:
        counts = log.create_array("counts", 6, "int64", chunkshape=(8, 6))
        V = log.create_array("V", 5, chunkshape=(8, 3))
        for _ in range(20):
            counts.extend(np.full((40, 6), -1))  # the bits of a NaN
            V.extend(ramp(43, 5))
            log.flush()
    equal(read_stock(path, "V")[-43:], ramp(43, 5))


def test_by_default_nothing_is_said(path):
    with logger(path) as log:
        log.create_array("V", 1).append([np.nan])
    equal(read_stock(path, "V"), [[np.nan]])


def wait_for_the_finding(log):
    wait_until(lambda: recorder_of(log).health._finding)
    log.attrs["found"] = True  # the thread that hears the answer has passed the finding on by then


@pytest.mark.parametrize("call", ["append", "extend", "sample", "append_indices", "ragged", "run"])
def test_the_next_step_raises_once_and_is_stored(backend, path, call):
    cells = gpulog.HodgkinHuxley(2, DT, device=backend.device)
    with logger(path, on_nonfinite="raise", flush_interval=0.01) as log:
        V, good = log.create_array("V", 2), backend.array(np.ones(2))
        spikes, ragged = log.create_spikes("s", 2), log.create_ragged("r", float)
        cells.record(log, "cells", "V")
        name, step = {
            "append": ("V", lambda: V.append(good)),
            "extend": ("V", lambda: V.extend(np.ones((1, 2)))),
            "sample": ("V", log.probe({"V": good}).sample),
            "append_indices": ("s", lambda: spikes.append_indices([1])),
            "ragged": ("r", lambda: ragged.append([1.0])),
            "run": ("cells/V", lambda: cells.run(1, 0.0)),
        }[call]
        step()
        with stalled_writer():
            V.append(backend.array(np.array([1, np.nan])))
        wait_for_the_finding(log)
        before = log[name].steps
        with pytest.raises(FloatingPointError, match="V is first nan at neuron 1"):
            step()
        step()
        assert log[name].steps == before + 2
    with gpulog.open(path) as recording:
        assert recording[name].steps == before + 2


def test_a_replay_raises_once_and_is_stored(cuda, path):
    def replay():
        with probe.replay(stream):
            graph.launch(stream)

    with logger(path, on_nonfinite="raise", flush_interval=0.01) as log:
        V, stream = log.create_array("V", 2), cuda.stream()
        probe = log.probe({"V": cuda.array(np.ones(2))})
        with capturing(stream) as graph:
            probe.sample(stream)
        with stalled_writer():
            V.append(np.array([1, np.nan]))
        wait_for_the_finding(log)
        with pytest.raises(FloatingPointError, match="V is first nan at neuron 1"):
            replay()
        replay()
    equal(read_stock(path, "V"), [[1, np.nan], [1, 1], [1, 1]])


def test_the_earliest_of_several_arrays_is_named(path):
    with logger(path, on_nonfinite="raise") as log:
        wide = log.create_array("wide", 2, chunkshape=(4, 2))
        slow = log.create_array("slow", 3, batch=2, every=2, select=[2, 0], t0=-1.0)
        rows = np.ones((4, 2, 3))
        rows[:, :, 1], rows[0], rows[3, 1, 0] = np.nan, np.nan, -np.inf  # only the last is kept
        with stalled_writer():
            slow.extend(rows)
            wide.extend(np.full((8, 2), np.nan))
        with pytest.raises(
            FloatingPointError,
            match=r"slow is first -inf at neuron 0, batch member 1, t = -0\.9996 s",
        ):
            log.flush()


def test_tables_ragged_arrays_and_reductions(tmp_path):
    def found(name, create, rows):
        log = logger(path := tmp_path / f"{name}.h5", on_nonfinite="raise")
        create(log).extend(rows)
        with pytest.raises(FloatingPointError) as raised:
            log.close()
        assert not journal_of(path).exists()
        return str(raised.value).removeprefix(f"{path}: x is first ")

    records = [(1, (0.5, 1)), (2, (0, np.inf))]
    table = found("a", lambda log: log.create_table("x", "i4, (2,)f4"), records)
    assert table.endswith("at t = 0.0002 s, row 1")
    vectors = [[1.0, 2.0], [], [np.nan, 3.0]]
    assert (
        found("b", lambda log: log.create_ragged("x", float), vectors)
        == "nan at t = 0.0003 s, row 2"
    )
    mean = found("c", lambda log: log.create_array("x", 2, reduce="mean"), [[1, np.nan]])
    assert mean.startswith("nan at neuron mean")


@pytest.mark.parametrize(
    ("given", "where"),
    [
        (np.nan, "w is first nan at row 0"),
        ([[1, 2], [3, np.inf]], "w is first inf at neuron 1, row 1"),
        ({"a": [1.0], "b": np.array([(1, np.nan)], "i4, f4")}, "w/b is first .*nan.* at row 0"),
    ],
)
def test_a_written_array_is_reported_once_and_stored(path, given, where):
    with logger(path, on_nonfinite="raise") as log:
        log.write("fine", {"text": "nan", "none": np.empty(0), "x": [1.5]})
        with pytest.raises(FloatingPointError, match=where):
            log.write("w", given)
        log.write("again", np.nan)
        log.create_array("V", 1).append([np.nan])
    with gpulog.open(path) as recording:
        assert "w" in recording


def test_a_continued_file_is_judged_by_its_new_rows(path):
    with logger(path) as log:
        log.create_array("V", 1).extend([[np.nan]] * 3)
    with logger(path, mode="a", on_nonfinite="raise") as log:
        (V := log.create_array("V", 1)).append([1.0])
        log.flush()
        assert log.stats()["logged_bytes"] == log.stats()["written_bytes"] == 8
        V.append([np.inf])
        with pytest.raises(FloatingPointError, match="row 4"):
            log.flush()


def test_a_logger_that_is_closed_at_exit_still_tells(path):
    program = """
        import sys, gpulog
        log = gpulog.Logger(sys.argv[1], 1, on_nonfinite="raise")
        log.create_array("V", 1).append([1e999])
    """
    assert "V is first inf" in python(program, path).stderr
    equal(read_stock(path, "V"), [[np.inf]])


def test_an_unknown_reaction_is_refused(path):
    with pytest.raises(ValueError, match='on_nonfinite must be "ignore", "warn" or "raise"'):
        logger(path, on_nonfinite="error")
    assert not path.exists()


POLE = """
MODEL(Pole) {
    INPUT("uA");
    STATE(V, "mV", 0);
    INLINE real advance(const real& I) { V = 1 / (I - 2); return 0 * I; }
};
"""
MEETING_THE_POLE = """
duration: {}
lpus:
  soma:
    model: pole.h
    size: 4
    stimulus: {{pulses: [{{start: 0.01, stop: 0.02, amplitude: [1, 1, 1, 2]}}]}}
    record: [V]
"""


def write_experiment(folder, duration):
    (folder / "pole.h").write_text(POLE)
    (folder / "a.yaml").write_text(MEETING_THE_POLE.format(duration))
    return folder / "a.yaml"


@pytest.mark.parametrize("count", [1, pytest.param(2, marks=needs_mpi)])
def test_a_run_stops_with_a_closed_file(tmp_path, count):
    write_experiment(tmp_path, 3000)
    command = "run", "a.yaml", "--device", "cpu", "--on-nonfinite", "raise"
    (line,) = cli(*command, status=2, cwd=tmp_path, launcher=ranks(count)).stderr.splitlines()
    assert "soma/V is first inf at neuron 3, t = 0.0101 s" in line
    assert 100 < len(read_stock(tmp_path / "a.h5", "soma/V")) < 30_000_000


def test_a_run_warns_once_and_goes_on(tmp_path):
    source = write_experiment(tmp_path, 0.05)
    command = "run", source, "--device", "cpu", "-o", tmp_path / "a.h5", "--on-nonfinite"
    assert "must be" in cli_here(*command, "stop", status=2).stderr
    (line,) = cli(*command, "warn").stderr.splitlines()
    assert "warning" in line and "soma/V is first inf" in line
    assert len(read_stock(tmp_path / "a.h5", "soma/V")) == 500


def test_the_bytes_of_a_run(path):
    with logger(path, compression="zlib") as log:
        log.create_spikes("s", 4).append([0, 2, 0, 1])
        log.create_array("V", 100, every=2, chunkshape=(10, 100)).extend(np.zeros((410, 100)))
        log.flush()
        stats = log.stats()
    assert list(stats["array_bytes"].items()) == [("V", 205 * 800), ("s", 3 * 12)]
    assert stats["logged_bytes"] == 205 * 800 + 36 == log.stats()["logged_bytes"]
    assert 5 * 800 < stats["written_bytes"] < 20_000
    assert 8000 <= stats["peak_buffer_bytes"] <= stats["buffer_bytes"] == 4 << 20
    assert stats["waited_seconds"] == 0 < stats["flush_seconds"] < stats["seconds"]
    assert log.stats() == log.stats()


def test_a_long_wait_is_counted_and_warned_of_once(path):
    def has_waited_long():
        stats = log.stats()
        return stats["waited_seconds"] > max(1, stats["seconds"] / 2)

    log = logger(path, buffer_bytes=100_000)
    log.create_array("small", 1).append([1.0])
    V, rows = log.create_array("lamina/V", 100), ramp(300, 100)
    with stalled_writer():
        (thread := threading.Thread(target=lambda: [V.append(row) for row in rows])).start()
        wait_until(has_waited_long)
    thread.join()
    with pytest.warns(UserWarning, match=r"waited .* lamina/V \(240 kB\), small .* every") as said:
        log.close()
        log.close()
    stats = log.stats()
    assert 'compression="delta" and a tolerance' in str(said[0].message)
    assert len(said) == 1 and stats["waited_seconds"] < stats["seconds"]
    assert stats["peak_buffer_bytes"] > 80_000 and stats["gpu_waited_seconds"] == 0


@pytest.mark.parametrize(("waited", "seconds", "count"), [(0.9, 1, 0), (1, 11, 0), (1, 10, 1)])
def test_a_wait_is_warned_of_from_a_second_and_a_tenth_of_the_run(path, waited, seconds, count):
    health = recorder_of(log := logger(path)).health
    stats = health.stats() | {"waited_seconds": waited, "seconds": seconds}
    health.stats = lambda: stats
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as said:
        log.close()
    assert len(said) == count


def test_device_rows_wait_for_the_writer_too(backend, path):
    with logger(path, buffer_bytes=100_000) as log:
        V, row = log.create_array("V", 100), backend.array(np.ones(100))
        V.append(row)
        stall = stalled_writer()
        stall.__enter__()

        def release():
            try:
                wait_until(lambda: log.stats()["waited_seconds"] > 0.05)
            finally:
                stall.__exit__(None, None, None)

        (thread := threading.Thread(target=release)).start()
        for _ in range(600):
            V.append(row)
        thread.join()
    assert log.stats()["waited_seconds"] > 0.05
