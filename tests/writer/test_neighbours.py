"""One bad call, or one neighbour, costs nobody else a row."""

import enum
import fcntl
import gc
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import threading

import h5py
import numpy as np
import pytest
from support import (
    DT,
    contents,
    copy_as_crashed,
    counts_of,
    journal_of,
    kill_writer,
    logger,
    python,
    ramp,
    read,
    read_stock,
    wait_until,
)

import gpulog

equal = np.testing.assert_array_equal


@pytest.fixture
def log(path, tmp_path):
    """Whatever a test does to it, its other rows, its recovery and its neighbour stay whole."""
    with logger(path) as log, logger(tmp_path / "neighbour.h5") as neighbour:
        arrays = [own.create_array("kept", 3) for own in (log, neighbour)]
        for array in arrays:
            array.extend(ramp(5, 3))
        yield log
        for array in arrays:
            array.extend(ramp(5, 3, first=5))
        log.flush()
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
    for own in (path, tmp_path / "neighbour.h5", gpulog.recover(crashed)):
        equal(read_stock(own, "kept"), ramp(10, 3))
    assert contents(crashed) == contents(path)


@pytest.mark.parametrize("bases", [(enum.StrEnum,), (str, enum.Enum)], ids=["StrEnum", "mixin"])
def test_members_of_local_enums_count_as_their_values(log, path, tmp_path, bases):
    words = {word.upper(): word for word in ("mean", "mV", "name", "key", "zlib", "w", "field")}
    Word = bases[-1]("Word", words, type=bases[0] if bases[1:] else None)
    Number = enum.IntEnum("Number", {"TWO": 2})
    array = log.create_array(
        Word.NAME, Number.TWO, reduce=Word.MEAN, units=Word.MV, every=Number.TWO, t0=0
    )
    array.extend(ramp(2, 2))
    array.attrs[Word.KEY] = {Word.KEY: [Word.MV, Number.TWO]}
    log.write("fixed", {Word.KEY: 1})
    log.create_table("table", [(Word.FIELD, int)], t0=0).append((7,))
    logger(tmp_path / "other.h5", mode=Word.W, compression=Word.ZLIB).close()
    log.flush()
    with gpulog.open(path) as recording:
        stored = recording["name"]
        assert (stored[:].tolist(), stored.ids.tolist(), stored.units) == ([[3.5]], ["mean"], "mV")
        assert stored.attrs == {"key": {"key": ["mV", 2]}} and list(recording["fixed"]) == ["key"]
        assert recording["table"]["field"].tolist() == [7]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


REFUSED = {
    "1500 fields": lambda log: log.create_table("new", [(f"f{n}", "f8") for n in range(1500)]),
    "4,300 digits": lambda log: log.attrs.update(a=[10**5000]),
    "nested more than": lambda log: log.attrs.update(a=nested(300)),
    "over 8,000 characters": lambda log: log.create_array("x" * 70_000, 1),
    "of these 1500 fields": lambda log: log.write(
        "new", {"a": [1], "b": np.zeros(1, [(f"f{n}", "f8") for n in range(1500)])}
    ),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_refused_call_changes_nothing(log, path, reason):
    with pytest.raises(ValueError, match=reason):
        REFUSED[reason](log)
    log.create_array("new", 1, t0=0).append([1.0])
    log.flush()
    with gpulog.open(path) as recording:
        assert (list(recording), recording.attrs) == (["kept", "new"], {})


@pytest.mark.parametrize(
    "units", ["\ud800", "a\0b", "x" * 70_000], ids=["surrogate", "NUL", "long"]
)
def test_settings_that_hdf5_cannot_show_are_kept_in_the_catalog(log, path, units):
    log.create_array("odd", 1, units=units, every=1 << 70, t0=0).append([1.0])
    log.flush()
    with gpulog.open(path) as recording:
        assert recording["odd"].units == units


@pytest.mark.parametrize("count", [1 << 62, (1 << 63) - 1, 1 << 31])
def test_an_absurd_spike_count_is_refused(log, count):
    spikes = log.create_spikes("s", 4, t0=0)
    with pytest.raises(ValueError, match=r"s: a step has over 134,217,728 spikes"):
        spikes.extend(np.array([[1, 0, 0, 0], [count] * 4]))
    assert spikes.steps == 0


@pytest.mark.parametrize(("count", "reason"), [(-1, "negative"), (1 << 62, "over 134")])
def test_a_bad_count_on_a_device_ends_only_its_own_array(cuda, log, path, count, reason):
    spikes = log.create_spikes("s", 2, t0=0)
    spikes.extend(cuda.array([[1, 0], [0, 2], [count, 1], [1, 1]]))
    for late in (
        log.flush,
        lambda: spikes.append(cuda.array([1, 0])),
        lambda: spikes.append([1, 0]),
    ):
        with pytest.raises(gpulog.WriteError, match=f"s: .*{reason}"):
            late()
    with gpulog.open(path) as recording:
        equal(counts_of(recording["s"]), [[1, 0], [0, 2]])


def add_with_h5py(path):
    with h5py.File(path, "r+") as file:
        file["lpu"].attrs["note"] = "a group's"
        file["lpu/V"].attrs["gains"] = np.array([1, 2], "f4")
        file["lpu/V"].attrs["blob"] = np.void(b"\1\2")
        file.attrs["outdated"] = file.attrs["removed"] = 1
        file.create_group("empty/inner").attrs["depth"] = 2
        file["soft"], file["hard"] = h5py.SoftLink("/lpu/V"), file["empty"]
        file["external"] = h5py.ExternalLink("elsewhere.h5", "/x")
        file["lpu/theirs"] = [1, 2]


@pytest.fixture
def extended(path):
    with logger(path) as log:
        log.create_array("lpu/V", 3).extend(ramp(5, 3))
    add_with_h5py(path)
    return path


@pytest.mark.parametrize("name", ["empty", "empty/inner", "soft", "soft/x", "external/x"])
def test_the_names_of_other_tools_groups_and_links_are_taken(extended, name):
    with logger(extended, mode="a") as log:
        with pytest.raises(ValueError, match="is taken"):
            log.create_array(name, 1)
        log.create_array("empty/new", 1, t0=0).append([1.0])
    equal(read_stock(extended, "empty/new"), [[1]])


@pytest.mark.parametrize("then", ["close", "recover", "continue"])
def test_what_other_tools_added_survives_a_crash(extended, tmp_path, then):
    with logger(extended, mode="a") as log:
        log.create_array("lpu/V", 3).extend(ramp(5, 3, first=5))
        log.attrs["outdated"] = 2
        del log.attrs["removed"]
        log.flush()
        crashed = copy_as_crashed(extended, tmp_path / "crashed.h5")
    gpulog.recover(crashed) if then == "recover" else logger(crashed, mode="a").close()
    with h5py.File(extended if then == "close" else crashed) as file:
        equal(file["soft"], ramp(10, 3))
        assert file["lpu"].attrs["note"] == "a group's" and file["empty/inner"].attrs["depth"] == 2
        assert file["hard"] == file["empty"] and list(file["lpu/theirs"]) == [1, 2]
        assert file.get("external", getlink=True).filename == "elsewhere.h5"
        gains, blob = (file["lpu/V"].attrs[key] for key in ("gains", "blob"))
        assert (gains.tolist(), gains.dtype, bytes(blob)) == ([1, 2], "f4", b"\1\2")
        assert file.attrs["outdated"] == 2 and "removed" not in file.attrs


@pytest.mark.filterwarnings("ignore:.*had no file beside it")
@pytest.mark.parametrize("first", ["closes", "compacts its journal"])
def test_a_run_that_was_moved_away_leaves_its_successors_journal_alone(path, tmp_path, first):
    old = logger(path, flush_interval=3600)
    theirs = old.create_array("V", 3000, chunkshape=(4, 3000))
    moved = path.rename(tmp_path / "old.h5")
    with logger(path) as new:
        new.create_array("V", 3).extend(ramp(5, 3))
        new.flush()
        for row in (rows := ramp(1 if first == "closes" else 50, 3000)):
            theirs.append(row)
            old.flush()
        equal(read(moved, "V"), rows)
        old.close()
        equal(read(copy_as_crashed(path, tmp_path / "killed.h5"), "V"), ramp(5, 3))
    equal(read_stock(moved, "V"), rows)
    assert not [*tmp_path.glob("run.h5.*"), *tmp_path.glob("old.h5.*")]


@pytest.mark.parametrize("moved", ["file", "both", "folder", "journal", "deleted journal"])
def test_a_run_goes_on_when_it_is_moved(tmp_path, moved):
    path, target = tmp_path / "a/run.h5", tmp_path / "b/run.h5"
    with logger(path, flush_interval=3600) as log:
        (v := log.create_array("V", 3, chunkshape=(4, 3))).extend(ramp(5, 3))
        path.parent.rename(target.parent) if moved == "folder" else target.parent.mkdir()
        if moved in ("file", "both"):
            path.rename(target)
        if moved in ("both", "journal"):
            journal_of(path).rename(journal_of(target))
        if moved == "deleted journal":
            journal_of(path).unlink()
        target = target if target.exists() else path
        log.attrs["after"] = 1
        with gpulog.open(target) as recording:
            assert recording.attrs == {"after": 1}
        v.extend(ramp(5, 3, first=5))
        log.flush()
        equal(read(target, "V"), ramp(10, 3))
    equal(read_stock(target, "V"), ramp(10, 3))
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [target]


@pytest.mark.filterwarnings("ignore:.*had no file beside it")
def test_a_run_that_was_deleted_and_replaced_raises(path):
    old = logger(path, flush_interval=3600)
    path.unlink()
    with logger(path) as new:
        new.write("x", 1)
        with pytest.raises(gpulog.WriteError, match="deleted during the run"):
            old.close()
        assert read(path, "x") == 1


def test_a_logger_that_waits_for_a_lock_delays_no_other(log, tmp_path):
    logger(busy := tmp_path / "busy.h5").close()
    busy.write_bytes(busy.read_bytes().replace(b" closed ", b" closing"))  # waited for without end
    with busy.open("rb") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        (waiting := threading.Thread(target=lambda: logger(busy, mode="w").close())).start()
        for step in range(50):
            log.attrs["step"] = step
            log.flush()
        assert waiting.is_alive()
    waiting.join()


def test_a_cell_that_is_run_again_is_told_who_holds_the_file(log, path):
    with pytest.raises(OSError, match=r"another Logger of this process; call its close\(\)"):
        logger(path, mode="w")


DRIVER = """
import sys, gpulog
with gpulog.Logger("run.h5", 1e-4, compression="zlib") as log:
    log.create_array("V", 2).append([1.0, 2.0])
    print("noise", file=sys.stderr) if sys.stderr else None
"""


@pytest.mark.parametrize("name", ["tables", "isal", "h5py"])
def test_a_driver_may_have_the_name_of_a_library(tmp_path, name):
    (tmp_path / f"{name}.py").write_text(DRIVER)
    paths = os.pathsep.join([".", os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": paths}
    subprocess.run([sys.executable, f"{name}.py"], cwd=tmp_path, env=environment, check=True)
    equal(read_stock(tmp_path / "run.h5", "V"), [[1, 2]])


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_driver_may_start_with_closed_streams(tmp_path, closed):
    command = ["sh", "-c", f'"$0" -c "$1" {closed}', sys.executable, DRIVER]
    subprocess.run(command, cwd=tmp_path, check=True)
    equal(read_stock(tmp_path / "run.h5", "V"), [[1, 2]])


@pytest.mark.parametrize("ending", ["close", "terminate"])
def test_the_files_of_pool_workers_that_never_close_read_whole(tmp_path, ending):
    code = """
        import multiprocessing, sys, h5py, numpy as np, gpulog
        logs = []
        def work(name):
            logs.append(log := gpulog.Logger(name, 1e-4, flush_interval=60))
            log.create_array("V", 2).extend(np.ones((9, 2)))
        pool = multiprocessing.get_context("fork").Pool(2)
        pool.map(work, names := ["a.h5", "b.h5", "c.h5"])
        getattr(pool, sys.argv[1])(), pool.join()
        reader = h5py.File if sys.argv[1] == "close" else gpulog.open
        print(*(len(reader(name)["V"]) for name in names))
    """
    done = python(code, ending, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("9 9 9\n", "")


def test_a_killed_writer_leaks_no_descriptor(path):
    def descriptors_after_a_life():
        log = logger(path, mode="w")
        log.create_array("V", 2).append(np.ones(2))
        kill_writer()
        with pytest.raises(gpulog.WriteError):
            log.close()
        wait_until(lambda: all(own.name != "gpulog-requests" for own in threading.enumerate()))
        gc.collect()
        return len(os.listdir("/proc/self/fd")), log

    (before, _kept), (after, _) = descriptors_after_a_life(), descriptors_after_a_life()
    assert after <= before


def test_a_name_need_not_be_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.h5")
    for mode in "xa":
        with logger(path, mode=mode) as log:
            log.create_array("V", 2).append(np.ones(2))
            log.flush()
            crashed = copy_as_crashed(path, tmp_path / os.fsdecode(b"\xff.h5"))
    for own in (path, gpulog.recover(crashed)):
        equal(read(own, "V"), np.ones((2, 2)))


@pytest.mark.parametrize("limit", ["RLIMIT_AS", "RLIMIT_FSIZE"])
def test_a_limit_that_the_buffer_exceeds_is_named(path, limit):
    code = f"""
        import resource, sys, gpulog
        resource.setrlimit(resource.{limit}, (16 << 30, 16 << 30))
        gpulog.Logger(sys.argv[1], {DT}, buffer_bytes=32 << 30)
    """
    assert f"buffer_bytes={32 << 30}" in python(code, path).stderr.splitlines()[-1]
    assert not path.exists()


def test_a_reader_waits_for_the_writer_of_a_driver_that_has_ended(path):
    code = """
        import os, signal, sys, gpulog
        from gpulog.logger.lifetime import shared_writer
        v = gpulog.Logger(sys.argv[1], 1e-4).create_array("V", 2)
        print(writer := shared_writer().process.pid, flush=True)
        os.kill(writer, signal.SIGSTOP)
        v.append([1.0, 2.0])
        os._exit(0)
    """
    command = [sys.executable, "-c", textwrap.dedent(code), path]
    writer = int(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    threading.Timer(0.3, os.kill, [writer, signal.SIGCONT]).start()
    equal(read(path, "V"), [[1, 2]])


def test_a_table_whose_fields_have_titles_is_refused(log):
    with pytest.raises(TypeError, match="has a title"):
        log.create_table("t", [("outer", [(("title", "a"), "f8")])])


@pytest.mark.parametrize("link", ["name", "scale"])
def test_a_short_array_keeps_its_links_when_it_is_continued(path, link):
    with logger(path) as log:
        log.create_array("V", 2).extend(ramp(3, 2))
    with h5py.File(path, "r+") as file:
        if link == "name":
            file["alias"] = file["V"]
        else:
            file.create_dataset("ids", data=[5, 7]).make_scale()
            file["V"].dims[1].attach_scale(file["ids"])
    with logger(path, mode="a") as log:
        log.create_array("V", 2, chunkshape=(3, 2)).extend(ramp(4, 2, first=3))
    with h5py.File(path) as file:
        equal(file["alias" if link == "name" else "V"], ramp(7, 2))
        assert link == "name" or list(file["V"].dims[1][0]) == [5, 7]


def test_a_short_array_is_continued_with_the_chunkshape_that_it_shows(path):
    for options in ({}, {"chunkshape": (3, 2)}):
        with logger(path, mode="a") as log:
            log.create_array("V", 2, **options).extend(ramp(3, 2))
    assert len(read_stock(path, "V")) == 6


def test_a_run_that_is_moved_by_a_link_and_an_unlink_is_closed_whole(path, tmp_path):
    with logger(path) as log:
        log.create_array("V", 3).extend(ramp(5, 3))
        (moved := tmp_path / "moved.h5").hardlink_to(path)
        path.unlink()
        log.flush()
    equal(read_stock(moved, "V"), ramp(5, 3))
    assert os.listdir(tmp_path) == ["moved.h5"]


def test_the_writer_runs_the_drivers_own_copy_of_gpulog(tmp_path):
    copy = shutil.copytree(os.path.dirname(gpulog.__file__), tmp_path / "gpulog")
    with (copy / "writer/process.py").open("a") as file:
        file.write("open('started', 'w').close()\n")
    assert python(DRIVER, cwd=tmp_path).returncode == 0 and (tmp_path / "started").exists()
