"""Files of format version 2 open for ever. Never rewrite those in format_2/.

closed.h5 holds the study of study.py, and crashed.h5 is a copy of it made after a flush.
In killed.h5, the catalog and HDF5 disagree about the shape of the chunks.
lagging.h5 has five trials, each with ten steps of V and one of loss, and 100 steps of I beforehand.
In late.h5, V has 120 steps, and S has 19 from a t0 of 100 steps.
"""

import shutil

import numpy as np
import pytest
import study
from study import COUNTS, IDS, LISTED, V
from support import DT, ROOT, cli_here, contents, counts_of, logger, read_stock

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


SWEEP = """
duration: 2 ms
compression: zlib
trials: {repeats: 2, top: [10, 20]}
lpus:
  soma:
    model: HodgkinHuxley
    size: 2
    parameters: {noise: 1}
    stimulus: {ramp: {start: 0, stop: 2 ms, from: 0, to: $top}}
"""


def test_a_noisy_sweep_that_was_stopped_within_a_trial_resumes(stored):
    (stored / "sweep.yaml").write_text(SWEEP)
    run = ["run", stored / "sweep.yaml", "--device", "cpu", "-o"]
    assert "from 0.003 s" in cli_here(*run, stored / "sweep.h5", "--resume").stdout
    cli_here(*run, stored / "whole.h5")
    with gpulog.open(stored / "sweep.h5") as resumed, gpulog.open(stored / "whole.h5") as whole:
        assert resumed.trials == whole.trials
        # Processors round differently.
        np.testing.assert_allclose(resumed["soma/V"], whole["soma/V"], rtol=1e-9)


def test_a_loaded_models_header_and_checkpoint_are_still_understood(stored):
    with gpulog.open(stored / "loaded.h5") as recording:
        (stored / "model.h").write_text(str(recording["cortex/model_source"][()]))
        cells = gpulog.load_model(stored / "model.h")(2, 1e-4, device="cpu")
        cells.restore(recording, "saved")
        cells.run(10, 10.0)
        np.testing.assert_allclose(cells["V"], recording["cortex/V"][19], rtol=1e-9)


def test_a_file_whose_driver_was_killed_at_its_first_chunks_is_read_and_continued(stored):
    with gpulog.open(path := stored / "killed.h5") as recording:
        equal(counts_of(recording["spikes"]), np.eye(3)[np.arange(10) % 3])
        assert recording["spikes"].ids.tolist() == [7, 5, 3] and not recording.check()
        assert [list(x) for x in recording["ragged"]] == [list(range(n)) for n in range(10)]
    with logger(path, mode="a") as log:
        log.create_spikes("spikes", 3, ids=[7, 5, 3]).append([0, 1, 0])
        log.create_ragged("ragged", "i8").append(range(10))
    assert read_stock(path, "spikes").tolist() == [(n + 1, n % 3) for n in range(11)]
    equal(read_stock(path, "ragged/values"), np.concatenate([np.arange(n) for n in range(11)]))


def test_rows_that_lag_behind_their_trials_keep_their_times_and_are_rewound_with_them(stored):
    with gpulog.open(path := stored / "lagging.h5") as recording:
        np.testing.assert_allclose(recording["loss"].times, np.arange(1, 6) * DT)
    with logger(path, mode="a", rewind=20 * DT) as log:
        V, loss = log.create_array("V", 1), log.create_array("loss", 1, int)
        log.create_array("I", 1, ahead=True).extend(np.ones((80, 1)))
        for number in range(2, 5):
            with log.trial(number=number):
                V.extend(np.ones((10, 1))), loss.append([number])
    with gpulog.open(path) as recording:
        equal(recording["loss"][:, 0], range(5))
        np.testing.assert_allclose(recording["loss"].times, np.array([1, 2, 21, 31, 41]) * DT)
        assert [len(recording[name].sel(trial=4)) for name in ("V", "I", "loss")] == [10, 10, 1]
        assert recording["V"].gaps == []


def test_an_array_that_joined_late_sets_the_time_and_gets_its_gap(stored):
    with logger(path := stored / "late.h5", mode="a", rewind=120 * DT) as log:
        log.create_spikes("S", 1).extend(np.ones((200, 1), bool))
    with logger(path, mode="a") as log, log.trial():
        log.create_spikes("S", 1).append([True]), log.create_array("V", 1).append([1.0])
    with gpulog.open(path) as recording:
        np.testing.assert_allclose(recording["S"].gaps, [(119 * DT, 120 * DT)])
        for name in "VS":
            np.testing.assert_allclose(recording[name].sel(trial=0).times, [321 * DT])
