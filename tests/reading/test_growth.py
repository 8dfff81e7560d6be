"""What a call costs is counted in calls, bytes and allocations, never in time."""

import cProfile
import gc
import multiprocessing
import os
import tracemalloc
import warnings
from pathlib import Path

import h5py
import numpy as np
import pytest
from support import DT, logger, python, ramp

import gpulog
from gpulog.cli import app
from gpulog.export.job import FORMATS
from gpulog.reading import lazy_directory
from gpulog.reading.reader import FileReader

equal = np.testing.assert_array_equal
ROWS = ramp(10, 2)


def write_lpus(path, count):
    with logger(path, buffer_bytes=256 << 20) as log:
        for lpu in range(count):
            ids = [2 * lpu, 2 * lpu + 1]
            for name in "IV":
                array = log.create_array(f"l{lpu}/{name}", 2, ids=ids, chunkshape=(4, 2))
                array.extend(ROWS + lpu)
            log.create_spikes(f"l{lpu}/spikes", 2, ids=ids).extend(ROWS % 3 == 0)
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lpus")
    return {count: write_lpus(folder / f"{count}.h5", count) for count in (4, 20, 36)}


def own_calls(function):
    """The calls of gpulog's functions and generators, and those of built-ins that they make."""
    # A collection runs the finalizers of earlier tests' garbage, as calls of the current function.
    gc.disable()
    try:
        (profile := cProfile.Profile()).runcall(function)
    finally:
        gc.enable()
    home = str(Path(gpulog.__file__).parent)
    sides = [f"{home}/{name}/" for name in ("reading", "export", "merging", "plotting", "cli")]
    # Not pstats, which keeps only one of the functions that share a name, as dataclasses' do.
    return sum(
        call.callcount
        for entry in profile.getstats()
        if getattr(entry.code, "co_filename", "").startswith(tuple(sides))
        for call in entry.calls or ()
    )


@pytest.mark.parametrize(
    "command", [*(f"export --format {name}" for name in FORMATS), "merge", "info --check", "plot"]
)
@pytest.mark.slow
def test_commands_are_linear_in_the_number_of_lpus(files, tmp_path, command):
    def run(count, name):
        output = [] if "info" in command else ["-o", f"{tmp_path}/{name}/out"]
        with warnings.catch_warnings(action="ignore"):
            app([*command.split(), str(files[count]), *output], standalone_mode=False)

    run(4, "imports")
    few, more, most = (own_calls(lambda n=count: run(n, n)) for count in files)
    assert 0 < most - more <= 1.02 * (more - few)


def test_the_count_leaves_out_the_garbage_of_other_tests(files):
    def count(litter):
        with gpulog.open(files[36]) as recording:
            gc.collect()
            garbage = [FileReader(files[4])] if litter else []
            garbage.append(garbage)
            del garbage
            return own_calls(lambda: [recording[name][:] for name in recording if "V" in name])

    count(litter=False)
    assert count(litter=True) == count(litter=False)


def test_a_lookup_scans_no_other_names(files):
    def look(recording):
        assert "l3/V" in recording and "l3" in recording and "l3/W" not in recording
        assert "nothing" not in recording and "W" not in recording["l3"]
        assert list(recording["l3"]) == ["I", "V", "spikes"]
        equal(recording["l3"]["V"], ROWS + 3)

    with gpulog.open(files[4]) as small, gpulog.open(files[36]) as large:
        # HDF5's own tree of names takes a read or two more. A scan would take one call an LPU.
        assert own_calls(lambda: look(large)) < own_calls(lambda: look(small)) + (36 - 4)


def test_only_the_arrays_asked_for_are_indexed(files, monkeypatch):
    indexed, complete = [], lazy_directory.complete_node
    for module in ("format.closed", "reading.lazy_directory"):
        monkeypatch.setattr(
            f"gpulog.{module}.complete_node", lambda *a: indexed.append(a[2]) or complete(*a)
        )
    with gpulog.open(files[36]) as recording:
        assert len(list(recording)) == 3 * 36 and not indexed
        equal(recording["l7/V"], ROWS + 7)
        assert indexed == ["l7/V"]


def write_with_additions(path):
    with logger(path) as log:
        for name in ("a/V", "a/gone", "a/repacked", "b/gone"):
            log.create_array(name, 2, ids=["x", "y"], chunkshape=(4, 2)).extend(ROWS)
        log.write("empty", {})
    with h5py.File(path, "r+") as file:
        del file["a/gone"], file["b/gone"], file["a/repacked"]
        file["a/repacked"], file["a/added"], file["notes/deep/x"] = ROWS + 1, [1, 2], [3]
        file["a/V"].attrs["gain"], file["soft"] = 2, h5py.SoftLink("/a")
        file["away"] = h5py.ExternalLink("other.h5", "/a")
        file.create_group("hollow")


@pytest.mark.parametrize("listed_first", [False, True])
def test_other_tools_changes_are_found_on_demand(path, listed_first):
    write_with_additions(path)
    names = {"a/V", "a/repacked", "a/added", "notes/deep/x"}
    with gpulog.open(path) as recording:
        assert not listed_first or set(recording) == names
        absent = ["a/gone", "b", "soft", "soft/V", "away", "away/V", "hollow", "a/V/x", "a//V", ""]
        assert [
            name for name in [*absent, "a/./V", "a/added\0", ".", "\ud800"] if name in recording
        ] == []
        assert recording["a/V"].attrs == {"gain": 2} and not list(recording["empty"])
        equal(recording["a/repacked"], ROWS + 1)
        assert recording["notes"]["deep"]["x"][0] == 3
        assert set(recording["a"]) == {"V", "repacked", "added"} and set(recording) == names


@pytest.mark.parametrize("still_open", [False, True])
def test_a_writer_may_come_between_open_and_the_first_look(path, still_open):
    write_with_additions(path)
    with h5py.File(path, "r+") as file:
        del file["a/repacked"]  # with which the file cannot be continued
    with gpulog.open(path) as recording, logger(path, mode="a") as log:
        log.create_array("a/V", 2, ids=["x", "y"], chunkshape=(4, 2)).extend(ROWS + 20)
        log.create_array("new", 1)
        log.flush() if still_open else log.close()
        v = recording["a/V"]
        assert (len(v), v.attrs, v.ids.tolist()) == (10, {"gain": 2}, ["x", "y"])
        assert "new" not in recording and ("a/added" in recording) != still_open
        equal(v[:], ROWS)
        recording.refresh()
        equal(v[:], ramp(20, 2))
        assert "new" in recording


def test_a_writer_may_come_in_the_middle_of_a_look(path, monkeypatch):
    write_lpus(path, 1)
    complete = lazy_directory.complete_node

    def interrupted(*arguments):
        monkeypatch.undo()
        with logger(path, mode="a") as log:
            log.create_array("l0/V", 2, ids=[0, 1], chunkshape=(4, 2)).extend(ROWS + 20)
        return complete(*arguments)

    monkeypatch.setattr(lazy_directory, "complete_node", interrupted)
    with gpulog.open(path) as recording:
        equal(recording["l0/V"][:], ROWS)


def test_an_added_name_that_is_not_utf8_is_escaped(path):
    logger(path).close()
    with h5py.File(path, "r+") as file:
        file[b"caf\xe9"] = [5]
    with gpulog.open(path) as recording:
        assert recording[r"caf\xe9"][0] == 5 and list(recording) == [r"caf\xe9"]


def test_another_tool_may_write_between_two_looks(path):
    write_lpus(path, 2)
    with gpulog.open(path) as recording:
        equal(recording["l0/V"], ROWS)
        with h5py.File(path, "r+") as file:
            file["l1/V"].attrs["note"], file["l1/added"] = "n" * 5000, np.arange(5000)
        assert recording["l1/V"].attrs == {"note": "n" * 5000}
        equal(recording["l1/added"], np.arange(5000))


def test_a_damaged_header_is_reported_when_its_array_is_wanted(path):
    write_lpus(path, 2)
    with h5py.File(path) as file:
        header = h5py.h5o.get_info(file["l1/V"].id).addr
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), b"\xff" * 16, header)
    with gpulog.open(path) as recording:
        equal(recording["l0/V"], ROWS)
        with pytest.raises(OSError, match="is damaged"):
            recording["l1/V"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_share_an_open_recording(files):
    def work():
        for lpu in range(36):
            equal(recording[f"l{lpu}/V"], ROWS + lpu)

    with gpulog.open(files[36]) as recording:
        workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(4)]
        for step in ("start", "join"):
            for worker in workers:
                getattr(worker, step)()
    assert [worker.exitcode for worker in workers] == [0] * 4


def test_a_recording_may_stay_open_at_exit(files):
    code = """
        import ctypes, sys, gpulog
        v = gpulog.open(sys.argv[1])["l0/V"]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(v))  # as a notebook or a thread may hold it
    """
    done = python(code, files[4])
    assert (done.returncode, done.stderr) == (0, "")


def test_times_and_columns_take_only_the_results_memory(path):
    steps, size = 4000, 1000
    with logger(path, buffer_bytes=64 << 20) as log:
        log.create_spikes("spikes", size).extend(np.ones((steps, size), bool))
        log.create_array("flag", (), "uint8", t0=0).extend(np.ones(steps * size, "uint8"))
    with gpulog.open(path) as recording:
        spikes, flag = recording["spikes"], recording["flag"]
        for item, name, expected in [
            (spikes, "times", np.repeat(np.arange(1, steps + 1) * DT, size)),
            (spikes, "columns", np.tile(np.arange(size), steps)),
            (flag, "times", np.arange(1, steps * size + 1) * DT),
        ]:
            tracemalloc.start()
            found = getattr(item, name)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            np.testing.assert_array_equal(found, expected, strict=True)
            assert peak < found.nbytes + (5 << 20)  # of 32 MB
