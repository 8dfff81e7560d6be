"""Sweeps of SONATA and NWB files."""

import h5py
import numpy as np
import pynwb
from standard_files import add_spikes, new_nwb, save

import gpulog


def test_uneven_timestamps_are_lined_up(tmp_path):
    """One run repeats a time, and the last happens to be even, with a pause."""
    stamps = [[0.25, 0.3, 0.3, 1.7], [0.1, 0.3, 1.0], np.r_[0:9, 12:20] / 4]
    for run, times in enumerate(stamps):
        data, nwb = np.arange(len(times)) + 100 * run, new_nwb()
        nwb.add_acquisition(pynwb.TimeSeries(name="x", data=data, unit="m", timestamps=times))
        nwb.add_trial(0.2, 1.1 + run)
        save(nwb, tmp_path / f"{run}.nwb")
    runs = gpulog.open_many(tmp_path / "*.nwb").compute()
    assert runs.time.values.tolist() == sorted([*set(np.concatenate(stamps)), 0.3])
    for run, times in enumerate(map(np.array, stamps)):
        own = runs.x[run].dropna("time")
        np.testing.assert_array_equal(own.time, times)
        np.testing.assert_array_equal(own, np.arange(len(times)) + 100 * run)
        np.testing.assert_array_equal(own.trial == 0, (times >= 0.2) & (times < 1.1 + run))


def test_what_sonata_leaves_out_is_silence(tmp_path):
    """Its files name only the nodes that fired, so NaN would raise the quiet runs' rates."""
    for run, spikes in enumerate([([], []), ([7], [0.5]), ([3, 7, 3], [0.5, 2.5, 9.5])]):
        with h5py.File(tmp_path / f"{run}.h5", "w") as file:
            add_spikes(file, "cortex", *spikes)
    runs = gpulog.open_many(tmp_path / "*.h5")
    expected = np.zeros((3, 10, 2), np.int32)
    expected[[1, 2, 2, 2], [0, 0, 2, 9], [1, 0, 1, 0]] = 1
    assert runs.neuron.values.tolist() == [3, 7]
    np.testing.assert_array_equal(runs.cortex.values, expected, strict=True)
    np.testing.assert_array_equal(runs.cortex_id[1], [7, np.nan, np.nan])
    assert gpulog.open_many([tmp_path / "0.h5"]).cortex.values.shape == (1, 0, 0)
