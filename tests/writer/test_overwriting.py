"""Another program writes over a live file or its journal."""

import os
import shutil

import numpy as np
import pytest
from support import DT, copy_as_crashed, journal_of, logger, ramp, read, read_stock, wait_until

import gpulog
from gpulog.format.catalog import Catalog
from gpulog.format.layout import fixed_node
from gpulog.writer.hdf5_index import Hdf5Index
from gpulog.writer.store import Options, Store

equal = np.testing.assert_array_equal


def record(path, rows):
    log = logger(path, flush_interval=3600)
    log.create_array("V", 3, chunkshape=(4, 3)).extend(rows)
    log.flush()
    return log


def assert_fails(log):
    with pytest.raises(gpulog.WriteError, match="written over the file"):
        log.close()


def assert_is_refused(path):
    with pytest.raises(OSError, match="belongs to another file"):
        gpulog.open(path)


@pytest.fixture
def other(tmp_path):
    record(tmp_path / "other.h5", -ramp(40, 3)).close()
    return tmp_path / "other.h5"


@pytest.fixture
def store(path):
    """With a chunk that is written, and not yet committed."""
    with path.open("x+b", buffering=0) as file:
        store = Store.create(path, file, Catalog(DT), Options())
        store.chunks.write_rows(fixed_node("V", ramp(4, 3)), ramp(4, 3))
        yield store


@pytest.mark.parametrize("more", [0, 1, 20])
def test_a_copy_over_a_live_file_is_an_error_and_stays_whole(path, other, more):
    log = record(path, ramp(10, 3))
    shutil.copyfile(other, path)
    log["V"].extend(ramp(more, 3))
    assert_fails(log)
    assert path.read_bytes() == other.read_bytes()


def test_a_copy_that_may_hold_chunks_of_the_run_does_not_pass_for_whole(path, other):
    log = record(path, ramp(10, 3))
    log["V"].extend(ramp(20, 3))
    last_chunk = ramp(20, 3)[14:18].tobytes()
    wait_until(lambda: last_chunk in path.read_bytes())
    shutil.copyfile(other, path)
    assert_fails(log)
    assert_is_refused(path)


def test_nor_does_one_that_was_noticed_before_its_first_byte(path, other, store):
    os.truncate(path, 0)  # as cp begins
    with pytest.raises(OSError, match="written over the file"):
        store.commit()
    shutil.copyfile(other, path)  # while the last writes of the run end
    store.abandon()
    assert_is_refused(path)


def test_nor_does_one_that_came_as_the_index_was_written(path, other, store, monkeypatch):
    def copy_and_flush(index, flush=Hdf5Index.flush):
        shutil.copyfile(other, path)
        return flush(index)

    monkeypatch.setattr(Hdf5Index, "flush", copy_and_flush)
    with pytest.raises(OSError, match="written over the file"):
        store.commit()
    store.abandon()
    assert_is_refused(path)


@pytest.mark.parametrize("harm", ["an earlier copy of itself", "a cut"])
def test_a_live_file_that_has_lost_chunks_is_an_error(path, harm):
    log = record(path, ramp(10, 3))
    earlier = path.read_bytes()
    log["V"].extend(ramp(10, 3))
    log.flush()
    size = path.stat().st_size
    os.truncate(path, size - 1) if harm == "a cut" else path.write_bytes(earlier.ljust(size, b"\0"))
    assert_fails(log)


def test_a_journal_that_was_copied_over_is_written_anew(path, tmp_path):
    with record(other := tmp_path / "other.h5", ramp(1, 3)), record(path, ramp(10, 3)) as log:
        shutil.copyfile(journal_of(other), journal_of(path))
        log.flush()
        equal(read(copy_as_crashed(path, tmp_path / "crashed.h5"), "V"), ramp(10, 3))
    equal(read_stock(path, "V"), ramp(10, 3))
