"""Neurodriver's files, both ways."""

import h5py
import numpy as np
import pytest
from support import DT, logger, ramp, read_stock
from test_exports import exported

import gpulog

equal = np.testing.assert_array_equal
COUNTS = np.random.default_rng(0).poisson(0.4, (50, 3)) * [1, 0, 1]
COUNTS[[0, -1], 0] = 1


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-14, atol=1e-15)


def neurodriver_file(path, start, times, index=(0, 1, 0), resizable=True, **about):
    """Five rows of a run of 50 steps."""
    with h5py.File(path, "w") as file:
        about = {"start_time": start, "sample_interval": 10, "dt": DT, **about}
        metadata = file.create_dataset("metadata", (), "i")
        metadata.attrs.update(about, DateCreated="2020-02-03T04:05:06")
        file["I/data"], file["I/uids"] = ramp(5, 2), np.array([b"b", b"a"])
        file["spike_state/uids"] = np.array([b"a", b"b"])
        for name, data in {"time": times, "index": np.int32(index)}.items():
            maxshape = (None,) if resizable else None
            file.create_dataset(f"spike_state/data/{name}", data=data, maxshape=maxshape)
    return path


def as_neurodriver_reads(path):
    """By variable: the uids, the times, and the rows or each spike's column."""
    found = {}
    with h5py.File(path) as file:
        about = file["metadata"].attrs
        for name in file.keys() - {"metadata"}:
            data, uids = file[name]["data"], [uid.decode() for uid in file[name]["uids"]]
            if name == "spike_state":
                times, values = data["time"][:], data["index"][:]
            else:
                times, values = (
                    np.arange(len(data)) * about["dt"] * about["sample_interval"],
                    data[:],
                )
            found[name] = uids, about["start_time"] + times, values
    return found


@pytest.mark.parametrize("start", [0.0, 0.011, -3.0, 86400.0])
@pytest.mark.parametrize("dense", [False, True])
def test_a_files_spikes_count_from_its_start(path, start, dense):
    steps = np.array([0, 10, 40] if dense else [0, 13, 49])
    counts = np.zeros((50, 2))
    counts[steps, [0, 1, 0]] = 1
    neurodriver_file(path, start, steps * DT)
    if dense:
        with h5py.File(path, "r+") as file:
            del file["spike_state/data"]
            file["spike_state/data"] = counts[::10]
    with gpulog.open(path) as recording:
        current, spikes = recording["I"], recording["spike_state"]
        assert (list(recording), recording.dt) == (["I", "spike_state"], DT)
        close(current.times, start + np.arange(0, 50, 10) * DT)
        equal(current.sel(ids=["a"], start=start), ramp(5, 2)[1:, 1:])
        close(spikes.times, start + steps * DT)
        close(spikes.sel(ids="a", start=start).times, start + steps[2:] * DT)
        (batch,) = recording.batches(["I", "spike_state"], 5, 1)
        equal(batch["I"][0], ramp(5, 2))
        equal(batch["spike_state"][0], np.diff(counts.cumsum(0)[::10], axis=0, prepend=0))
    equal(read_stock(exported(path, "neurokernel", "out.h5")[1], "array"), counts)


@pytest.mark.parametrize(
    ("trace", "spike", "ids"),
    [
        ({}, {}, [-1, 0, 1]),
        ({"every": 10, "t0": 0.01}, {"t0": 0.01}, ["b", "é", "a"]),
        ({"start": 20 * DT, "select": [5, 7]}, {}, [7, 3, 5]),
        ({"stop": 9 * DT}, {"start": 20 * DT, "stop": 45 * DT}, [7, 3, 5]),
        ({"t0": 86400.0, "every": 3}, {"t0": 86400.0}, [7, 3, 5]),
        ({"t0": -1.0}, {"dt": DT / 4, "t0": 0}, [7, 3, 5]),
        ({"stamp": "start", "every": 7}, {"stamp": "start"}, [7, 3, 5]),
        ({"stamp": "start", "t0": 2.0}, {"t0": 2.0}, [7, 3, 5]),
        ({}, {"stamp": "start", "start": 20 * DT, "stop": 45 * DT}, [7, 3, 5]),
    ],
)
def test_an_export_reads_back_in_neurodriver_and_here(path, trace, spike, ids):
    with logger(path) as log:
        for lpu in "ab":
            log.create_array(f"{lpu}/V", 3, ids=ids, units="mV", **trace).extend(ramp(50, 3))
            log.create_spikes(f"{lpu}/spikes", 3, ids=ids, **spike).extend(COUNTS)
        log.create_spikes("b/more", 3, ids=ids, **spike).extend(COUNTS)
    outputs = exported(path, "neurodriver", "out.h5")
    assert [output.name for output in outputs] == ["out_a.h5", "out_b.h5", "out_b_more.h5"]
    with gpulog.open(path) as recording:
        own = {"V": recording["a/V"], "spike_state": recording["a/spikes"]}
        for output in outputs:
            with gpulog.open(output) as back:
                for name, (uids, times, values) in as_neurodriver_reads(output).items():
                    assert uids == back[name].ids.tolist() == own[name].ids.astype(str).tolist()
                    close(times, own[name].times)
                    close(back[name].times, own[name].times)
                    equal(values, own[name][:] if name == "V" else own[name].columns)
    dense = exported(outputs[0], "neurokernel", "dense.h5")[1]
    watched = slice(20, 45) if "start" in spike else slice(None)
    equal(read_stock(dense, "array"), COUNTS[watched])


def test_spikes_before_the_start_are_kept(path):
    neurodriver_file(path, 1.0, [-25 * DT, 0, 49 * DT])
    dense = read_stock(exported(path, "neurokernel", "out.h5")[1], "array")
    assert (len(dense), np.nonzero(dense)[0].tolist()) == (75, [0, 25, 74])


@pytest.mark.parametrize(
    ("steps", "units", "origin"),
    [([3, 14, 49], "pA", 0), ([3, 14, 50], "", 0), ([0, 14, 49], "", 10)],
)
def test_the_first_exports_are_known_by_their_units_or_times(path, steps, units, origin):
    neurodriver_file(path, 10 * DT, np.multiply(steps, DT), resizable=False)
    with h5py.File(path, "r+") as file:
        file["I/data"].attrs["units"] = units
    with gpulog.open(path) as recording:
        close(recording["spike_state"].times, np.add(steps, origin) * DT)
        assert recording["spike_state"].steps == 50


@pytest.mark.parametrize("origin", [0, 10 * DT])
def test_spikes_that_may_count_from_either_time_are_refused_until_the_file_says(path, origin):
    neurodriver_file(path, 10 * DT, times := np.array([3, 14, 49]) * DT, resizable=False)
    with gpulog.open(path) as recording:
        equal(recording["I"], ramp(5, 2))
        with pytest.raises(ValueError, match=r"attrs\['time_origin'\] to 0.001 or 0"):
            recording["spike_state"].trains()
    with h5py.File(path, "r+") as file:
        file["spike_state"].attrs["time_origin"] = origin
    with gpulog.open(path) as recording:
        close(recording["spike_state"].times, origin + times)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"index": [0, 2, 0]}, "without a uid"),
        ({"index": [0, -1, 0]}, "without a uid"),
        ({"times": [0, np.nan, 1]}, "without a time"),
        ({"dt": 0.0}, "dt must be above 0"),
        ({"sample_interval": 2.5}, "sample_interval must be a whole number"),
    ],
)
def test_a_flawed_file_is_refused_with_the_cause(path, flaw, words):
    neurodriver_file(path, 0.0, **{"times": [0, DT, DT], **flaw})
    with pytest.raises((OSError, ValueError), match=words):
        gpulog.open(path)


def test_stray_datasets_and_wrong_uids_are_named(path):
    with h5py.File(neurodriver_file(path, 0.0, [0, DT, DT]), "r+") as file:
        del file["I/uids"]
        file["I/uids"], file["I/gain"], file["notes"] = np.array([b"a"]), 2, [1, 2]
    with pytest.warns(UserWarning, match="skipped I/gain"), gpulog.open(path) as recording:
        equal(recording["notes"], [1, 2])
        with pytest.raises(ValueError, match="1 entries for 2 columns"):
            _ = recording["I"].ids
