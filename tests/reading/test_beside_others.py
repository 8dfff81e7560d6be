"""A reader beside other threads and other loggers."""

import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import everything
import numpy as np
import pytest
import xarray
from everything import EXPECTED, answers
from support import DT, copy_as_crashed, logger, ramp

import gpulog
from gpulog.format import sources

equal = np.testing.assert_array_equal
ROWS = ramp(30, 2)


def descriptors_of(path):
    links = (os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd"))
    return sum(link == str(path) for link in links)


def interrupt_each_chunk(monkeypatch, action):
    """Another thread acts just before each chunk is read."""
    load = sources.NodeSource.load

    def interrupted(*arguments):
        with ThreadPoolExecutor(1) as other:
            other.submit(action).result()
        return load(*arguments)

    monkeypatch.setattr(sources.NodeSource, "load", interrupted)


def test_a_refresh_in_another_thread_disturbs_no_read(path, monkeypatch):
    with gpulog.open(everything.write(path)) as recording:
        interrupt_each_chunk(monkeypatch, recording.refresh)
        assert answers(recording) == EXPECTED and recording.check() == []
        assert descriptors_of(path) == 1


@pytest.mark.parametrize(
    ("name", "question", "expected"),
    [
        ("lpu/V", lambda v: v[:], EXPECTED["V"]),
        ("lpu/V", lambda v: v.ids, [7, 450]),
        ("lpu/spikes", lambda spikes: spikes.times, EXPECTED["spikes"][0]),
        ("lpu/spikes", lambda spikes: spikes.bin(DT), everything.COUNTS),
        ("ragged", lambda ragged: ragged[0], everything.VECTORS[0]),
    ],
)
def test_a_read_that_has_begun_outlasts_a_close(path, monkeypatch, name, question, expected):
    recording = gpulog.open(everything.write(path))
    item = recording[name]
    interrupt_each_chunk(monkeypatch, recording.close)
    equal(question(item), expected)
    assert descriptors_of(path) == 0
    with pytest.raises(ValueError, match="is closed"):
        question(item)


def add(log, rows):
    log.create_array("V", 2, chunkshape=(4, 2)).extend(rows)
    log.create_spikes("spikes", 2).extend(rows % 3 == 1)
    log.create_ragged("ragged", float).extend(rows)


def run(path, rows, **options):
    with logger(path, **options) as log, log.trial(first=float(rows[0, 0])):
        add(log, rows)
    return path


@pytest.mark.parametrize("looked_before", [False, True])
@pytest.mark.parametrize("then", ["closes", "stays open", "is continued"])
def test_rows_that_were_rewound_are_an_error_until_refresh(path, looked_before, then):
    with gpulog.open(run(path, ROWS)) as recording:
        if looked_before:
            equal(recording["V"][0], ROWS[0])
        with logger(path, mode="a", rewind=10 * DT) as log:
            with log.trial():
                add(log, -ROWS)
            log.flush() if then == "stays open" else log.close()
            if then == "is continued":
                run(path, ROWS, mode="a")
            v, ragged = recording["V"], recording["ragged"]
            assert len(v) == len(ragged) == 30
            equal(v[:10], ROWS[:10])
            equal(ragged[9], ROWS[9])
            spikes = recording["spikes"]
            for lost in (
                lambda: v[10],
                lambda: ragged[10],
                spikes.trains,
                lambda: recording.trials,
            ):
                with pytest.raises(OSError, match=r"has rewound .* call refresh"):
                    lost()
            recording.refresh()
            equal(v[:40], [*ROWS[:10], *-ROWS])


def test_a_reader_of_a_live_file_sees_its_rows_through_close_and_continuing(path):
    with logger(path) as log:
        add(log, ROWS)
        log.flush()
        recording = gpulog.open(path)
    with recording:
        run(path, -ROWS, mode="a")
        equal(recording["V"][:], ROWS)
        assert (len(recording["V"]), recording["spikes"].steps, recording.trials) == (30, 30, [])


def test_a_reader_keeps_the_file_that_a_new_run_has_replaced(path):
    with gpulog.open(run(path, ROWS)) as recording:
        run(path, -ROWS, mode="a")
        run(path, 2 * ROWS, mode="w")
        equal(recording["V"][:], ROWS)
        recording.refresh()
        equal(recording["V"][:], 2 * ROWS)


@pytest.mark.parametrize("other", ["another run", "a copy that went on otherwise"])
def test_a_file_that_was_copied_over_is_an_error(path, tmp_path, other):
    run(path, ROWS)
    theirs = tmp_path / "theirs.h5"
    run(theirs, ROWS) if other == "another run" else shutil.copy(path, theirs)
    run(theirs, -ROWS, mode="a")
    with gpulog.open(run(path, ROWS, mode="a")) as recording:
        v = recording["V"]
        shutil.copyfile(theirs, path)
        with pytest.raises(OSError, match="has been replaced since it was opened"):
            v[40]


def test_copies_in_other_processes_are_not_misled_by_a_rewind(path):
    with gpulog.open(run(path, ROWS)) as recording:
        sent = pickle.dumps((recording["V"], recording.to_xarray()["V"]))
        for _ in range(4):  # so that the dataset's reader is forgotten, as in a new process
            recording.to_xarray()
    run(path, -ROWS, mode="a", rewind=10 * DT)
    for v in pickle.loads(sent):
        equal(v[:10], ROWS[:10])
        with pytest.raises(OSError, match="has rewound V to 10 rows"):
            np.asarray(v[10])


def test_a_pickle_outlasts_the_recovery_of_its_file(path, tmp_path):
    with logger(path) as log:
        add(log, ROWS)
        log.flush()
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
    with gpulog.open(crashed) as recording:
        sent = pickle.dumps(recording["V"])
    gpulog.recover(crashed)
    equal(pickle.loads(sent)[:], ROWS)


@pytest.mark.parametrize(
    "opener",
    [
        partial(xarray.open_dataset, engine="gpulog"),
        partial(xarray.open_dataset, engine="gpulog", chunks={}),
        partial(xarray.open_datatree, engine="gpulog"),
        partial(xarray.open_datatree, engine="gpulog", chunks={}),
        lambda path, group: gpulog.open_many([path], group),
    ],
)
def test_closing_a_dataset_closes_its_file_and_no_other_datasets(path, opener):
    with logger(path) as log:
        log.create_array("lpu/V", 2).extend(ROWS)
    with opener(path, group="lpu") as other:
        equal(other["V"].squeeze()[:2], ROWS[:2])
        with opener(path, group="lpu") as dataset:
            equal(dataset["V"].squeeze()[:2], ROWS[:2])
            assert descriptors_of(path) == 2
            pickled = pickle.dumps(dataset)
        assert descriptors_of(path) == 1
    assert descriptors_of(path) == 0
    with pickle.loads(pickled) as again:
        equal(again["V"].squeeze(), ROWS)
    assert descriptors_of(path) == 0
