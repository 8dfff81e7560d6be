"""Files of format version 1 open for ever. Never rewrite those in format_1/.

They hold what `write_everything` logs. The crashed one is a copy made after its flush, and
joined.h5 is a virtual merge of the closed one. codecs.h5 has ROWS under each other codec.
"""

import json
import shutil

import h5py
import numpy as np
import pytest
from support import DT, ROOT, contents, counts_of, logger, ramp, read, read_stock

import gpulog
from gpulog.format import layout

equal = np.testing.assert_array_equal
ROWS = ramp(25, 3)
COUNTS = np.arange(75).reshape(25, 3) % 4 % 3
RECORDS = np.array([(n, n / 2, b"ab") for n in range(25)], "i4, f8, S2")
VECTORS = [list(range(n % 4)) for n in range(25)]
IDS = ["a", "\N{GREEK SMALL LETTER BETA}", "\u55c5"]
PROTOCOL = {"odour": "cineole", "trials": [1, 2.5, None]}


def create(log):
    return [
        (log.create_array("lpu/V", 3, units="mV", ids=IDS, chunkshape=(8, 2)), ROWS),
        (log.create_array("lpu/mean", 3, reduce=[1, 0, 2], every=2, t0=1.0, start=1.0004), ROWS),
        (log.create_array("lpu/near", 3, select=[2, 0], tolerance=0.25), ROWS + 0.1),
        (log.create_spikes("lpu/spikes", 3, ids=[7, 5, 3]), COUNTS),
        (log.create_table("table", RECORDS.dtype), RECORDS),
        (log.create_ragged("ragged", "int64"), VECTORS),
    ]


def write_everything(log):
    for array, rows in create(log):
        array.extend(rows[:20])
    log.attrs["protocol"] = PROTOCOL
    log["lpu/V"].attrs["note"] = "kept"
    log.write("fixed", {"weights": np.eye(2), "count": 3, "names": IDS})
    gpulog.HodgkinHuxley(2, DT, device="cpu", V=[1, 2], gK=30).save(log, "saved")
    log.flush()


def assert_whole(path, steps):
    with gpulog.open(path) as recording:
        v, mean, spikes = (recording[f"lpu/{name}"] for name in ("V", "mean", "spikes"))
        equal(v, ROWS[:steps])
        assert (v.ids.tolist(), v.units, v.attrs, v.steps) == (IDS, "mV", {"note": "kept"}, steps)
        equal(mean[:, 0], ROWS[5:steps:2] @ [1, 0, 2])
        np.testing.assert_allclose(mean.times, 1 + np.arange(6, steps + 1, 2) * DT)
        equal(recording["lpu/near"], ROWS[:steps, [2, 0]])
        equal(counts_of(spikes), COUNTS[:steps])
        equal(spikes.ids, [7, 5, 3])
        equal(recording["table"][:], RECORDS[:steps])
        assert [vector.tolist() for vector in recording["ragged"]] == VECTORS[:steps]
        assert (recording.dt, recording.attrs) == (DT, {"protocol": PROTOCOL})
        fixed = {name: array[...].tolist() for name, array in recording["fixed"].items()}
        assert fixed == {"weights": [[1, 0], [0, 1]], "count": 3, "names": IDS}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/format_1", tmp_path / "stored")


@pytest.mark.parametrize("name", ["closed.h5", "crashed.h5"])
def test_version_1_is_read_restored_and_continued(stored, name):
    assert_whole(path := stored / name, 20)
    cells = gpulog.HodgkinHuxley(2, DT, device="cpu")
    with gpulog.open(path) as recording:
        cells.restore(recording, "saved")
    equal([cells["V"], cells["gK"]], [[1, 2], [30, 30]])
    with logger(path, mode="a") as log:
        for array, rows in create(log):
            array.extend(rows[20:])
    assert_whole(path, 25)
    equal(read_stock(path, "lpu/V"), ROWS)
    with h5py.File(path) as file:
        catalog = json.loads(file[layout.CATALOG][...].tobytes())
        assert file.attrs["gpulog_format"] == catalog["version"] == 3


def test_version_1_is_recovered(stored):
    assert contents(gpulog.recover(stored / "crashed.h5")) == contents(stored / "closed.h5")


def test_a_joined_file_of_version_1_is_read(stored):
    assert_whole(stored / "joined.h5", 20)


@pytest.mark.parametrize("codec", [None, "lz4", "zstd"])
def test_the_other_codecs_of_version_1_are_read(stored, codec):
    equal(read(stored / "codecs.h5", str(codec)), ROWS)


def test_todays_writer_stores_the_same(stored, path):
    with logger(path, compression="zlib") as log:
        write_everything(log)
    assert contents(path) == contents(stored / "closed.h5")


def test_a_later_version_is_refused(path, monkeypatch):
    logger(path).close()
    assert json.loads(read_stock(path, layout.CATALOG).tobytes())["version"] == 3
    monkeypatch.setattr("gpulog.format.spec.FORMAT_VERSION", 0)
    with pytest.raises(OSError, match="upgrade gpulog"):
        read(path, "V")
