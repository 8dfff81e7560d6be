"""Files of format version 2 open for ever. Never rewrite those in format_2/.

They hold the study of study.py. The crashed one is a copy made after a flush.
"""

import shutil

import numpy as np
import pytest
import study
from study import COUNTS, IDS, LISTED, V
from support import ROOT, contents, counts_of, logger, read_stock

import gpulog

equal = np.testing.assert_array_equal


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/format_2", tmp_path / "stored")


@pytest.mark.parametrize("name", ["closed.h5", "crashed.h5"])
def test_version_2_is_read_and_continued(stored, name):
    with gpulog.open(path := stored / name) as recording:
        assert recording.trials == LISTED
        equal(recording["a/V"], V)
        equal(recording["a/V"].sel(ids=IDS[2], trial=1, batch=2), V[14:30, 2, 2:3])
        equal(counts_of(recording["a/spikes"]), COUNTS)
    with logger(path, mode="a") as log, log.trial(dose=1):
        log.create_array("a/V", 4, ids=IDS, batch=3).extend(V[:2])
    equal(read_stock(path, "a/V"), [*V, *V[:2]])
    with gpulog.open(path) as recording:
        assert recording.trials[:3] == LISTED
        equal(recording["a/V"].sel(trial=3), V[:2])


def test_version_2_is_recovered_and_todays_writer_stores_the_same(stored, path):
    for made in (gpulog.recover(stored / "crashed.h5"), study.write(path)):
        assert contents(made) == contents(stored / "closed.h5")
        equal(*(read_stock(file, "_gpulog/trials") for file in (made, stored / "closed.h5")))
