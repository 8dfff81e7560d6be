"""Gaps, stamps and arrays that are logged ahead, in info, xarray, batches and plain copies."""

import itertools
import json

import h5py
import numpy as np
import pauses
import pytest
import xarray
from pauses import STAMPS, of_trial, rows, times
from support import DT, cli_here, logger, ramp

import gpulog

equal = np.testing.assert_array_equal


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


def info(path, *flags, status=0):
    return json.loads(cli_here("info", path, "--json", *flags, status=status).stdout)


def test_info_counts_recorded_time_only(path):
    steps = pauses.write(path, ("start", "end"), every=3)
    stimulus, v, spikes = (info(path)["arrays"][f"a/{name}"] for name in ("I", "V", "spikes"))
    assert (v["stamp"], spikes["stamp"], v["ahead"], stimulus["ahead"]) == ("start", "end", 0, 1)
    for about, own in [(v, steps["V"]), (spikes, steps["spikes"])]:
        close(about["gaps"], pauses.gaps(own))
        close(about["recorded"], len(own) * DT)
    assert spikes["rate"] == pytest.approx(rows(steps["spikes"]).mean() / DT)
    notes = f"stamp start, {len(v['gaps'])} gaps, {len(steps['V']) * DT:.9g} s recorded"
    assert notes in cli_here("info", path).stdout


def test_info_dates_a_nan_and_lists_checkpoints_and_parameter_changes(path):
    with logger(path, mode="resume") as log:
        v = log.create_array("a/V", 1, stamp="start")
        changes = log.create_ragged("a/parameter_changes/g", float, stamp="start", ahead=True)
        for time, value in [(0.5, 1.0), (2.0, np.nan)]:
            for array in (v, changes):
                array.skip_to(time)
            v.append([value]), changes.append([3.0])
            log.checkpoint({})
    report = info(path, "--check", status=1)
    assert (report["not_finite"][0]["time"], report["lpus"]) == (2.0, ["a"])
    assert report["checkpoints"] == [0.5001, 2.0001]
    assert report["arrays"]["a/parameter_changes/g"]["shape"] == [2]
    assert "checkpoints: 2, the last at t = 2.0001 s" in cli_here("info", path).stdout
    close(xarray.open_datatree(path, engine="gpulog")["a/parameter_changes/g"].time, [0.5, 2.0])


@pytest.mark.parametrize("flags", [[], ["--check"]])
def test_info_names_damaged_gaps_and_gives_no_rate(path, flags):
    pauses.write(path, STAMPS[0])
    with h5py.File(path) as file:
        offset = file["_gpulog/gaps/a/spikes"].id.get_chunk_info(0).byte_offset
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"\xff")
    report = info(path, *flags, status=1)
    assert len(report["damage"]) == 1 and "gaps/a/spikes" in report["damage"][0]
    assert report["arrays"]["a/spikes"]["rate"] is None


@pytest.mark.parametrize("stamps", STAMPS)
def test_xarray_has_the_recorded_steps_only(path, stamps):
    steps = pauses.write(path, stamps, every=3, t0=2.0)
    dataset = xarray.open_dataset(path, engine="gpulog", group="a")
    for name, own in [("I", steps["I"]), ("V", steps["kept"]), ("spikes", steps["spikes"])]:
        found = dataset[name][: len(own) if name == "I" else None]
        close(found[found.dims[0]], times(own))
        equal(found[found.dims[0].replace("time", "trial")], [step.trial for step in own])
        equal(found[[40, 3, 41]], rows(own)[[40, 3, 41]])
        equal(found, rows(own))


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("stamps", STAMPS)
def test_batches_pair_steps_and_cross_no_gap(path, stamps, every):
    steps = pauses.write(path, stamps, every, seed=every)
    counts = {step.number: step.row for step in steps["spikes"]}
    period = range(every) if stamps[0] == "start" else range(1 - every, 1)
    stretch = [
        {step.number: place for place, run in enumerate(pauses.runs(steps[name])) for step in run}
        for name in ("V", "spikes")
    ]
    whole = [s for s in steps["kept"] if all(s.number + k in counts for k in period)]
    groups = itertools.groupby(whole, lambda s: (s.trial, *(own[s.number] for own in stretch)))
    windows = [
        run[first : first + 4]
        for run in (list(group) for _, group in groups)
        for first in range(0, len(run) - 3, 4)
    ]
    with gpulog.open(path) as recording:
        (found,) = recording.batches(["a/spikes", "a/I", "a/V", "ticks/n"], 4, 1000)
    assert len(windows) > 8
    equal(found["a/V"], [rows(window) for window in windows])
    equal(found["a/I"], [[steps["I"][s.number - 1].row for s in window] for window in windows])
    sums = [[sum(counts[s.number + k] for k in period) for s in window] for window in windows]
    equal(found["a/spikes"], sums)


def test_batches_of_both_stamps_with_every_and_coarser_steps(path):
    numbers = np.arange(1, 25)
    with logger(path) as log:
        options = {
            "first": {"stamp": "start", "every": 4},
            "last": {"every": 4},
            "all": {},
            "coarse": {"stamp": "start", "dt": 4 * DT},
        }
        arrays = {name: log.create_array(name, (), int, **own) for name, own in options.items()}
        for name, array in arrays.items():
            array.extend(numbers[::4] if name == "coarse" else numbers)
    with gpulog.open(path) as recording:
        (found,) = recording.batches(list(options), 6, 1)
        (by_end,) = recording.batches(["last", "all", "coarse"], 6, 1)
    for name in ("first", "all", "coarse"):
        equal(found[name], [numbers[::4]])
    equal([found["last"], by_end["all"]], [[numbers[3::4]]] * 2)
    equal(by_end["coarse"], [numbers[::4]])


@pytest.mark.parametrize("stamp", ["end", "start"])
def test_trains_and_bins(path, stamp):
    steps = pauses.write(path, ("end", stamp))["spikes"]
    with gpulog.open(path) as recording:
        spikes = recording["a/spikes"]
        close(spikes.trains()[1], times(steps).repeat(rows(steps)[:, 1]))
        equal(spikes.sel(trial=4).bin(DT), rows(of_trial(steps, 4)))
        with pytest.raises(ValueError, match="has a gap"):
            spikes.sel(trial=1).bin(DT)


def copied(path, names):
    with h5py.File(path) as source, h5py.File(copy := path.with_name("copy.h5"), "w") as file:
        for name in names:
            source.copy(name, file, name)
    return copy


@pytest.mark.parametrize("stamp", ["end", "start"])
def test_a_copy_without_the_catalog_keeps_its_times(path, stamp):
    kept = pauses.write(path, (stamp, stamp), every=3, t0=2.0)["kept"]
    with logger(path, mode="a") as log:
        options = {"every": 4, "start": 1 + 9 * DT, "stop": 1 + 18 * DT, "stamp": stamp}
        log.create_array("cut", 1, t0=1.0, **options).extend(ramp(30, 1))
    for dt in (None, DT):
        with gpulog.open(copied(path, ["a/V", "_gpulog/gaps/a/V", "cut"]), dt=dt) as recording:
            close(recording["a/V"].times, times(kept))
            equal(recording["a/V"].sel(start=kept[20].time - DT / 2), rows(kept[20:]))
            close(recording["cut"].times, 1 + np.array([12, 16]) * DT)


def test_a_copy_that_cannot_be_dated_has_no_times(path):
    with logger(path) as log:
        arrays = [log.create_array(n, 1, start=s * DT) for n, s in [("lost", 0), ("cut", 2)]]
        spikes, vectors = log.create_spikes("spikes", 1), log.create_ragged("vectors", float)
        for array in arrays:
            array.extend(ramp(4, 1)), array.skip_to(1.0), array.extend(ramp(4, 1))
        spikes.append([True]), vectors.append([1.0, 2.0])
    copy = copied(path, ["lost", "cut", "_gpulog/gaps/cut", "spikes", "vectors"])
    with pytest.warns(UserWarning, match="skipped the times of"):
        recording = gpulog.open(copy, dt=DT)
    causes = {"lost": "not copied", "cut": "first step", "spikes": "are spikes"}
    with recording:
        for name, cause in (causes | {"vectors/values": "ragged"}).items():
            assert len(recording[name][:])
            with pytest.raises(ValueError, match=f"{name} has no times: .*{cause}"):
                _ = recording[name].times
        with pytest.raises(ValueError, match="lost has no times"):
            recording.batches(["lost"], 2, 1)
