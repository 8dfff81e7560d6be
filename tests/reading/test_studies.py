"""Batches and trials in selections, `info`, xarray, `batches` and merges."""

import json

import h5py
import numpy as np
import pytest
import study
from study import COUNTS, IDS, LISTED, TRIALS, V
from support import DT, cli_here, contents, counts_of, logger

import gpulog

equal = np.testing.assert_array_equal


@pytest.fixture
def recording(path):
    with gpulog.open(study.write(path)) as opened:
        yield opened


@pytest.mark.parametrize("member", [None, 0, 2])
@pytest.mark.parametrize("columns", [None, [3, 0]])
@pytest.mark.parametrize("trial", [None, 1])
def test_selections_combine_in_any_order(recording, member, columns, trial):
    choices = {"ids": columns and np.array(IDS)[columns], "batch": member, "trial": trial}
    rows = slice(*TRIALS[trial][:2]) if trial else slice(0, 60)
    place = (slice(None), slice(None) if member is None else member)
    expected, counts = (x[rows][..., columns or slice(None)][place] for x in (V, COUNTS))
    events = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    for order in (list(choices), list(choices)[::-1]):
        array, spikes = recording["a/V"], recording["a/spikes"]
        for key in order:
            array, spikes = (item.sel(**{key: choices[key]}) for item in (array, spikes))
        assert (array.shape, len(spikes)) == (expected.shape, counts.sum())
        assert array.batch == spikes.batch == (3 if member is None else None)
        for key in [..., (3, -1), (slice(None, None, -2), ..., [1, 0]), (..., 1)]:
            equal(array[key], expected[key], strict=True)
        np.testing.assert_allclose(spikes.times, (rows.start + 1 + events[0]) * DT)
        equal(spikes.members, events[1] if member is None else 0)
        equal(spikes.columns, events[-1])


def test_what_cannot_be_selected(recording):
    for item, member, cause in [
        (recording["a/V"], 3, "no batch member 3: choose from 0 to 2"),
        (recording["a/spikes"], [0], "must be a whole number"),
        (recording["a/I"], 0, "a/I has no batch"),
        (recording["a/V"].sel(batch=1), 0, "a/V has no batch"),
    ]:
        with pytest.raises(ValueError, match=cause):
            item.sel(batch=member)


def test_info(path):
    study.write(path)
    with logger(path, mode="a") as log:
        bad = log.create_array("bad", 2, ids=["x", "y"], batch=3, t0=0)
        bad.append([[0, 0], [0, 0], [0, np.nan]])
    report = json.loads(cli_here("info", path, "--json", "--check", status=1).stdout)
    spikes = report["arrays"]["a/spikes"]
    assert (report["format_version"], report["trials"]) == (3, LISTED)
    assert (spikes["shape"], spikes["batch"]) == ([60, 3, 4], 3)
    assert spikes["rate"] == pytest.approx(COUNTS.mean() / DT)
    said = cli_here("info", path, "--check", status=1).stdout
    assert "trials: 3, labelled with odour, dose, blank, id" in said
    assert "a batch of 3" in said and "at neuron y, batch member 2," in said


def test_xarray(recording):
    dataset = recording.to_xarray("a")
    assert dataset.V.dims == ("time", "batch", "neuron")
    equal(dataset.V.sel(batch=1, neuron=300), V[:, 1, 2])
    means = dataset.V.groupby("trial").mean()
    for number, (first, last, _) in enumerate([*TRIALS, (30, 36, None)]):
        np.testing.assert_allclose(means[(number + 1) % 4], V[first:last].mean(axis=0))


def test_no_window_of_batches_crosses_a_trial(recording):
    (found,) = recording.batches(["a/V", "a/spikes"], 8, 100)
    rows = np.array([0, 14, 22, 36, 44, 52])[:, None] + np.arange(8)
    equal(found["a/V"], V[rows])
    equal(found["a/spikes"], COUNTS[rows])
    with pytest.raises(ValueError, match=r"no window of 25 rows fits .* has 24 rows"):
        recording.batches(["a/V"], 25, 1)


@pytest.mark.parametrize("virtual", [False, True])
@pytest.mark.parametrize(
    "shares",
    [
        [{"steps": range(33, 60)}, {"steps": range(33)}],
        [{"columns": slice(1)}, {"columns": slice(1, 4)}],
        [{"columns": slice(3), "trials": []}, {"columns": slice(3, 4)}],
    ],
    ids=["in time", "side by side", "trials in one"],
)
def test_a_merge_equals_one_recording(path, tmp_path, shares, virtual):
    parts = [study.write(tmp_path / f"{n}.h5", **share) for n, share in enumerate(shares)]
    joined = gpulog.merge(parts, tmp_path / "joined.h5", virtual=virtual)
    assert contents(joined) == contents(study.write(path))
    with gpulog.open(joined) as recording, h5py.File(joined) as file:
        equal(file["a/V"], V)
        equal(counts_of(recording["a/spikes"]), COUNTS)
        for number, (first, last, _) in enumerate(TRIALS):
            trial = recording.trials[number]
            assert trial == LISTED[number] | {k: pytest.approx(trial[k]) for k in ("start", "stop")}
            np.testing.assert_allclose([trial["start"], trial["stop"]], [first * DT, last * DT])
            equal(recording["a/V"].sel(trial=number), V[first:last])
            equal(recording["a/I"].sel(trial=number), study.ODOUR[first:last])
            assert len(recording["a/spikes"].sel(trial=number)) == COUNTS[first:last].sum()


def test_a_merge_refuses_other_labels_and_other_batches(path, tmp_path):
    other = study.write(tmp_path / "b.h5", lpu="b", trials=[(0, 14, {"odour": "other"})])
    with pytest.raises(ValueError, match=r"the trial from 0 s in .* cannot be joined.*'other'"):
        gpulog.merge([study.write(path), other], tmp_path / "joined.h5")
    with logger(tmp_path / "c.h5") as log:
        log.create_array("a/V", 1, batch=2)
    with pytest.raises(ValueError, match="batch is 3 and 2"):
        gpulog.merge([path, tmp_path / "c.h5"], tmp_path / "joined.h5")


def test_a_merge_refuses_trials_that_overlap(path, tmp_path):
    other = study.write(tmp_path / "b.h5", lpu="b", trials=[(30, 40, {})])
    with pytest.raises(ValueError, match=r"overlap, from 0\.003 to 0\.004 s and from 0\.0036 to"):
        gpulog.merge([study.write(path), other], tmp_path / "joined.h5")


def test_arrays_that_take_turns_keep_their_own_trials(path, tmp_path):
    with logger(path) as log:
        a, b = log.create_array("x/a", 1), log.create_array("x/b", 1)
        for number, (array, steps) in enumerate([(a, 3), (a, 1), (b, 4)]):
            array.skip_to(log.time)
            with log.trial(number=number):
                array.extend(np.ones((steps, 1)))
    with logger(tmp_path / "other.h5") as log:
        log.create_array("y/c", 1)
    with gpulog.open(gpulog.merge([path, tmp_path / "other.h5"], tmp_path / "j.h5")) as recording:
        assert [trial["number"] for trial in recording.trials] == [0, 1, 2]
        dataset = recording.to_xarray("x")
        assert dataset.trial.values.tolist() == [0, 0, 0, 1]
        assert dataset.trial_b.values.tolist() == [2, 2, 2, 2]
