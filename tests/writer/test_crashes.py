"""Dying drivers, dying writers, damage, and reading while the run goes on."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    cli,
    copy_as_crashed,
    counts_of,
    is_running,
    journal_of,
    kill_writer,
    logger,
    python,
    ramp,
    read,
    read_stock,
    refusal,
    stalled_writer,
    wait_until,
    writer_pid,
)

import gpulog

equal = np.testing.assert_array_equal
DRIVER = """
import ctypes, os, signal, sys, time, numpy as np, gpulog
from gpulog.logger.lifetime import shared_writer
log = gpulog.Logger(sys.argv[1], 1e-4, buffer_bytes=4 << 20, flush_interval=3600)
v, spikes = log.create_array("V", 3, chunkshape=(64, 3)), log.create_spikes("s", 3)
rows = 1.0 + np.arange(3000).reshape(-1, 3)
print(shared_writer().process.pid, flush=True)
"""
FILL = "for row in rows: v.append(row), spikes.append(row % 7 == 0)\n"
DEATHS = {
    "SIGKILL": "os.kill(os.getpid(), signal.SIGKILL)",
    "SIGTERM": "os.kill(shared_writer().process.pid, 15); os.kill(os.getpid(), signal.SIGTERM)",
    "segfault": "ctypes.string_at(0)",
    "os._exit": "os._exit(3)",
    "exception": "raise RuntimeError",
}


def assert_saved_and_gone(path, writer):
    wait_until(lambda: not is_running(writer))
    assert os.listdir(path.parent) == [path.name]
    equal(read_stock(path, "V"), ramp(1000, 3))
    with gpulog.open(path) as recording:
        equal(counts_of(recording["s"]), ramp(1000, 3) % 7 == 0)


@pytest.mark.parametrize("death", DEATHS)
def test_the_writer_saves_every_row_of_a_dead_driver(path, death):
    done = python(DRIVER + FILL + DEATHS[death], path)
    assert done.returncode != 0
    assert_saved_and_gone(path, int(done.stdout))


def test_the_writer_saves_the_device_blocks_that_arrived(cuda, path):
    code = """
import pycuda.autoinit, pycuda.gpuarray
from gpulog import native
v.extend(pycuda.gpuarray.to_gpu(rows))
counters = native.BufferReader(log._recorder.buffer.memory)
while counters.counts(0)[0] < 960: time.sleep(0.01)
"""
    done = python(DRIVER + code + DEATHS["SIGKILL"], path)
    wait_until(lambda: not is_running(int(done.stdout)))
    equal(read_stock(path, "V"), ramp(960, 3))


@pytest.mark.parametrize("fork", ["os.fork()", "ctypes.PyDLL(None).fork()"])
def test_a_surviving_forked_child_does_not_keep_the_file_open(path, fork):
    code = f"{DRIVER}{FILL}if not {fork}: os.read(0, 1); os._exit(0)\n{DEATHS['SIGKILL']}"
    with subprocess.Popen(
        [sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as driver:
        assert_saved_and_gone(path, int(driver.stdout.readline()))


def test_a_forked_childs_exit_leaves_the_parents_log_open(path, tmp_path_factory):
    own = tmp_path_factory.mktemp("child") / "child.h5"
    code = """
if not os.fork():
    try: v.append(rows[0])
    except ValueError as error: gpulog.Logger(sys.argv[2], 1.0).attrs["said"] = str(error)
    sys.exit()
os.wait()
"""
    done = python(DRIVER + code + FILL, path, own)
    assert_saved_and_gone(path, int(done.stdout))
    with gpulog.open(own) as recording:
        assert "forked" in recording.attrs["said"]


def test_a_step_that_was_torn_by_the_drivers_death_is_dropped_whole(path):
    code = """
ragged = log.create_ragged("r", int)
ragged.append([1, 2])
spikes.append([1, 0, 1])
ragged._appender._values.extend(np.arange(9000))
def die(*_):  # while the step's events wait for room
    os.kill(shared_writer().process.pid, signal.SIGCONT)
    DEATH
os.kill(shared_writer().process.pid, signal.SIGSTOP)
signal.signal(signal.SIGALRM, die)
signal.setitimer(signal.ITIMER_REAL, 0.5)
spikes.append([30_000_000, 0, 0])
"""
    done = python(DRIVER + code.replace("DEATH", DEATHS["SIGKILL"]), path)
    wait_until(lambda: not is_running(int(done.stdout)))
    assert read_stock(path, "s").tolist() == [(1, 0), (1, 2)]
    assert read_stock(path, "r/values").tolist() == [1, 2]


def test_a_killed_writer_raises_and_the_committed_rows_stay(backend, path):
    log = logger(path)
    v = log.create_array("V", 3, chunkshape=(4, 2))
    v.extend(backend.array(ramp(10, 3)))
    log.flush()
    kill_writer()
    for late in (lambda: v.append(backend.array(np.ones(3))), log.flush, log.close):
        with pytest.raises(gpulog.WriteError, match=r"killed by signal 9.*run\.h5"):
            late()
    log.close()
    equal(read(path, "V"), ramp(10, 3))
    assert json.loads(cli("info", path, "--json").stdout)["state"] == "crashed"
    cli("recover", path)
    equal(read_stock(path, "V"), ramp(10, 3))


def test_a_waiting_append_wakes_when_the_writer_dies(backend, path):
    rows, log = backend.array(ramp(1000, 128)), logger(path, buffer_bytes=1 << 16)
    v = log.create_array("V", 128)
    with stalled_writer(), pytest.raises(gpulog.WriteError):
        threading.Timer(0.2, kill_writer).start()
        v.extend(rows)
    with pytest.raises(gpulog.WriteError):
        log.close()


@pytest.fixture(scope="module")
def crashed_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("crashed") / "run.h5"
    with logger(path, flush_interval=3600) as log:
        v = log.create_array("lpu/V", 3, chunkshape=(8, 3))
        for rows in np.split(ramp(50, 3), 10):
            v.extend(rows)
            log.flush()
        return path.read_bytes(), journal_of(path).read_bytes()


@pytest.fixture
def crashed(path, crashed_bytes):
    path.write_bytes(crashed_bytes[0])
    journal_of(path).write_bytes(crashed_bytes[1])
    return path


def test_a_missing_or_foreign_journal_is_detected(crashed, tmp_path):
    journal_of(crashed).unlink()
    with pytest.raises(OSError, match="without its journal"):
        gpulog.open(crashed)
    with logger(other := tmp_path / "other.h5"):
        journal_of(crashed).write_bytes(journal_of(other).read_bytes())
    before = crashed.read_bytes()
    for action in (gpulog.open, gpulog.recover, lambda path: logger(path, mode="a")):
        with pytest.raises(OSError, match="belongs to another file"):
            action(crashed)
    assert crashed.read_bytes() == before


def test_the_journal_of_a_file_that_was_moved_away_is_kept(crashed, crashed_bytes):
    crashed.rename(crashed.with_name("moved.h5"))
    with pytest.warns(UserWarning, match="is kept as"):
        logger(crashed).close()
    assert [kept.read_bytes() for kept in crashed.parent.glob("*orphan*")] == [crashed_bytes[1]]


def damage(path, value, replacement=None):
    content = bytearray(path.read_bytes())
    at = content.index(np.float64(value).tobytes())
    content[at : at + len(replacement or b"?")] = replacement or b"?"
    path.write_bytes(content)


@pytest.mark.parametrize("state", ["crashed", "closed", "zeroed"])
def test_a_damaged_chunk_is_reported_by_array_and_row(crashed, tmp_path, state):
    if state == "closed":
        gpulog.recover(crashed)
    damage(crashed, ramp(50, 3)[16, 0], bytes(8 * 3 * 8 + 4) if state == "zeroed" else None)
    where = "lpu/V, rows 16 to 23"
    with gpulog.open(crashed) as recording:
        equal(recording["lpu/V"][24:], ramp(50, 3)[24:])
        with pytest.raises(OSError, match=where):
            recording["lpu/V"][20]
    assert where in cli("info", crashed, "--check", status=1).stdout
    if state != "closed":
        assert where in refusal("recover", crashed)
        assert journal_of(crashed).exists()
    with pytest.raises(OSError, match=where):
        gpulog.recover(crashed, tmp_path / "saved.h5")
    equal(read_stock(tmp_path / "saved.h5", "lpu/V"), ramp(16, 3))


@settings(max_examples=300)
@given(data=st.data())
def test_a_damaged_journal_gives_an_error_or_an_exact_prefix(crashed, crashed_bytes, data):
    journal = crashed_bytes[1]
    first = data.draw(st.integers(0, len(journal)))
    end = first + data.draw(st.sampled_from([0, 1, 8, 200, len(journal)]))
    journal_of(crashed).write_bytes(
        journal[:first] + data.draw(st.binary(max_size=30)) + journal[end:]
    )
    with (
        warnings.catch_warnings(action="ignore"),
        contextlib.suppress(OSError),
        gpulog.open(crashed) as recording,
    ):
        rows = recording["lpu/V"][:] if "lpu/V" in recording else np.empty((0, 3))
        equal(rows, ramp(50, 3)[: len(rows)])


def test_recovery_keeps_the_original_of_a_damaged_journal(crashed, crashed_bytes):
    damage(journal_of(crashed), ramp(50, 3)[33, 0])
    with pytest.warns(UserWarning, match="damaged|is kept as"):
        gpulog.recover(crashed)
    equal(read_stock(crashed, "lpu/V"), ramp(30, 3))
    assert crashed_bytes[0] in [kept.read_bytes() for kept in crashed.parent.glob("*crashed-*")]


def test_recovery_refuses_a_live_file_and_an_existing_output(crashed, tmp_path):
    with logger(live := tmp_path / "live.h5"), pytest.raises(OSError, match="in use"):
        gpulog.recover(live)
    with pytest.raises(FileExistsError):
        gpulog.recover(crashed, live)


def test_another_process_sees_an_exact_growing_prefix_across_the_close(path):
    code = """
import sys, numpy as np, gpulog
log = gpulog.Logger(sys.argv[1], 1e-4, flush_interval=0.002)
v = log.create_array("V", 200, chunkshape=(400, 70))
print(flush=True)
for step in range(4000):
    v.append(1.0 + np.arange(200 * step, 200 * step + 200))
    if step % 20 == 0: log.flush()
    if step % 1000 == 500: input()
"""
    with subprocess.Popen(
        [sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as driver:
        driver.stdout.readline()
        with gpulog.open(path) as recording:
            v, seen, released = recording["V"], [0], 0
            assert "being written" in cli("info", path).stdout
            while not recording._reader.snapshot.closed:
                recording.refresh()
                equal(v[:], ramp(len(v), 200))
                seen.append(len(v))
                if len(v) > 500 + 1000 * released:
                    released += driver.stdin.write(b"\n")
    assert seen == sorted(seen) and seen[-1] == 4000 and len(set(seen)) > 4


def test_the_journal_stays_small_with_a_flush_on_every_step(path):
    with logger(path) as log:
        v, sizes = log.create_array("V", 500, chunkshape=(32, 500)), []
        for row in ramp(1500, 500):
            v.append(row)
            log.flush()
            sizes.append(journal_of(path).stat().st_size)
        equal(read(copy_as_crashed(path, path.with_name("copy.h5")), "V"), ramp(1500, 500))
    assert max(sizes) < 600_000  # of 6 MB of rows


def test_the_writer_ignores_ctrl_c(path):
    with logger(path) as log:
        os.kill(writer_pid(), signal.SIGINT)
        log.write("x", 1)
    assert read(path, "x") == 1
