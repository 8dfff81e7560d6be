"""Locks, signals, pages and limits as they are on a cluster. See cluster.c."""

import errno
import os
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest
from support import (
    ROOT,
    copy_as_crashed,
    journal_of,
    kill_writer,
    logger,
    python,
    ramp,
    read,
    read_stock,
    stalled_writer,
    wait_until,
    writer_pid,
)

import gpulog
from gpulog.format import journal, locks
from gpulog.logger import lifetime

equal = np.testing.assert_array_equal
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs LD_PRELOAD and /proc")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("cluster") / "cluster.so"
    command = ["cc", "-shared", "-fPIC", ROOT / "tests/cluster.c", "-o", built, "-ldl"]
    subprocess.run(command, check=True)
    return built


@pytest.fixture
def cluster(library, monkeypatch):
    """Sets the variables of cluster.c for new processes, among them the next writer."""

    def enter(**variables):
        preloaded = f"{os.environ.get('LD_PRELOAD', '')} {library}"
        for name, value in {"LD_PRELOAD": preloaded, **variables}.items():
            monkeypatch.setenv(name, str(value))

    lifetime.close_all()
    yield enter
    lifetime.close_all()


EVERYTHING = """
    import shutil, h5py, numpy as np, gpulog
    def say_refusal(action):
        try: action()
        except OSError as error: print(error.strerror)
    for n in (0, 1):
        with gpulog.Logger(f"{n}.h5", 1e-3) as log:
            log.create_array("a/V", 1, ids=[n]).extend(np.full((3, 1), n + 1.0))
            log.flush()
            for end in ("", ".journal"): shutil.copy(f"{n}.h5{end}", f"crashed.h5{end}")
    with gpulog.Logger("0.h5", 1e-3, mode="a") as log:
        say_refusal(lambda: gpulog.Logger("0.h5", 1e-3, mode="w"))
        say_refusal(lambda: gpulog.recover("0.h5", "no.h5"))
    with h5py.File("plain.h5", "w", locking=False) as file: file["x"] = [1]
    assert gpulog.open("plain.h5")["x"][0] == 1
    gpulog.recover("crashed.h5", "saved.h5"), gpulog.recover("crashed.h5")
    for virtual in (False, True):
        with gpulog.open(gpulog.merge(["0.h5", "saved.h5"], f"{virtual}.h5", virtual=virtual)) as r:
            print(r["a/V"][-1])
"""


@pytest.mark.parametrize("kind", ["none", "none, and HDF5 is told so", "nfs"])
def test_all_works_without_the_usual_locks_and_a_second_writer_is_refused(cluster, tmp_path, kind):
    told = {"HDF5_USE_FILE_LOCKING": "FALSE"} if "," in kind else {}
    cluster(LOCKS=kind.partition(",")[0], **told)
    done = python(EVERYTHING, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    *refusals, copied, virtual = done.stdout.splitlines()
    assert copied == virtual == "[1. 2.]"
    assert [line[:24] for line in refusals] == [
        "in use by another Logger",
        "in use by another writer",
    ]


@pytest.fixture
def afar(cluster, path):
    """A live file whose writer is on another machine, with a lock that does not show here."""
    cluster(LOCKS="local", NODE="elsewhere")
    log = logger(path)
    log.create_array("V", 3).extend(ramp(5, 3))
    log.flush()
    yield log
    kill_writer()
    with pytest.raises(gpulog.WriteError):
        log.close()


@pytest.mark.filterwarnings("ignore:.* is damaged")
def test_a_file_that_is_written_on_another_machine_is_refused_while_it_is_fresh(
    afar, path, monkeypatch
):
    with stalled_writer():
        now = journal_of(path).stat().st_mtime
        monkeypatch.setattr(locks.time, "time", lambda: min(now, journal.last_sign_of_life(path)))
        with journal_of(path).open("ab") as file:
            file.write(bytes(100))  # as a client of NFS may see the end
        assert locks.has_writer(path)
        with pytest.raises(OSError, match=r"a writer on another machine.*try again in 61 s"):
            gpulog.recover(path)
        os.utime(journal_of(path), (0, now - 1000))
        assert not locks.has_writer(path)
        equal(read_stock(gpulog.recover(path, path.with_name("saved.h5")), "V"), ramp(5, 3))


def test_a_late_copy_of_another_machines_crash_is_not_taken_for_live(afar, path, monkeypatch):
    copy, later = copy_as_crashed(path, path.with_name("copy.h5")), time.time() + 100
    os.utime(journal_of(copy), (later, later))
    monkeypatch.setattr(locks.time, "time", lambda: later)
    equal(read_stock(gpulog.recover(copy), "V"), ramp(5, 3))


def test_an_idle_writer_keeps_its_journal_fresh(path, tmp_path, monkeypatch):
    hurried = "import gpulog.writer.open_file as module; module._PULSE = 0.05\nmain("
    start = gpulog.logger.writer_process._START.replace("main(", hurried)
    monkeypatch.setattr("gpulog.logger.writer_process._START", start)
    lifetime.close_all()
    with logger(path, flush_interval=float("inf")):
        first = journal.last_sign_of_life(path)
        wait_until(lambda: journal.last_sign_of_life(path) > first)
    lifetime.close_all()


def test_chunks_start_at_the_systems_pages(cluster, path):
    cluster(PAGE=1 << 16)
    code = """
        import sys, numpy as np, gpulog
        with gpulog.Logger(sys.argv[1], 1e-3, buffer_bytes=8 << 20) as log:
            rows = 1.0 + np.arange(100 * 9001).reshape(100, -1)
            log.create_array("V", 9001, chunkshape=(9, 5000)).extend(rows)
    """
    assert python(code, path).stderr == ""
    offsets = []
    with h5py.File(path) as file:
        file["V"].id.chunk_iter(lambda chunk: offsets.append(chunk.byte_offset))
    assert len(offsets) == 24 and not np.any(np.array(offsets) % (1 << 16))
    equal(read_stock(path, "V"), ramp(100, 9001))


def test_a_failure_that_closing_repeats_is_still_reported(cluster, path, tmp_path):
    cluster(BAD_CLOSE=tmp_path / "full")
    log = logger(path, flush_interval=3600)
    (V := log.create_array("V", 3)).extend(ramp(5, 3))
    log.flush()
    (tmp_path / "full").touch()
    V.extend(ramp(5, 3, first=5))
    for call in (log.flush, log.close):
        with pytest.raises(gpulog.WriteError) as raised:
            call()
        assert raised.value.errno == errno.EDQUOT
    equal(read_stock(gpulog.recover(path), "V")[:5], ramp(5, 3))


@pytest.mark.parametrize("name", ["SIGUSR1", "SIGUSR2", "SIGTERM", "SIGHUP", "SIGXCPU"])
def test_a_schedulers_signal_does_not_end_the_writer_even_as_it_starts(path, name):
    lifetime.close_all() if name == "SIGUSR1" else None
    os.kill(writer_pid(), signal.Signals[name])
    with logger(path) as log:
        os.kill(writer_pid(), signal.Signals[name])
        log.write("x", 1)
    assert read(path, "x") == 1
    assert signal.Signals[name] not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


@pytest.mark.parametrize("who", ["driver", "writer"])
def test_with_few_descriptors_left_a_logger_opens_or_raises(tmp_path, who):
    code = """
        import os, resource, sys, gpulog
        from gpulog.logger.lifetime import shared_writer
        with gpulog.Logger("other.h5", 1) as other:
            gpulog.Logger("warm.h5", 1).close()
            process = os.getpid() if sys.argv[1] == "driver" else shared_writer().process.pid
            limits = resource.prlimit(process, resource.RLIMIT_NOFILE)
            for most in range(3, 40):
                resource.prlimit(process, resource.RLIMIT_NOFILE, (most, limits[1]))
                try: gpulog.Logger(f"{most}.h5", 1).close()
                except OSError as error: print("open files" in str(error))
                resource.prlimit(process, resource.RLIMIT_NOFILE, limits)
            other.write("x", 1)
    """
    done = python(code, who, cwd=tmp_path)
    assert set(done.stdout.split()) == {"True"} and done.returncode == 0, done.stderr
    assert read(tmp_path / "other.h5", "x") == 1 and gpulog.open(tmp_path / "39.h5").dt == 1


def test_an_hdf5_that_could_not_close_the_file_is_refused_at_the_start(path, monkeypatch):
    logger(path).close()
    before = path.read_bytes()
    old = "import h5py; h5py.h5d.DatasetID = type('DatasetID', (), {})\nmain("
    start = gpulog.logger.writer_process._START.replace("main(", old)
    monkeypatch.setattr("gpulog.logger.writer_process._START", start)
    lifetime.close_all()
    with pytest.raises(OSError, match=r"lacks chunk_iter.*1\.12\.3"):
        logger(path, mode="w")
    lifetime.close_all()
    assert path.read_bytes() == before
    monkeypatch.setattr(h5py.h5d, "DatasetID", object)
    with pytest.raises(OSError, match="lacks chunk_iter"):
        gpulog.open(path)
