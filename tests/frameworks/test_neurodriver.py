"""The real Neurodriver, on a GPU or on the stand-in driver."""

import os
import pickle

import h5py
import numpy as np
from support import example

import gpulog
from gpulog.neurokernel import OutputProcessor


def test_both_files_of_the_example_agree(cuda_context, tmp_path):
    example(
        "neurodriver_lpu.py", "--both", cwd=tmp_path, env=os.environ | {"STANDIN_FREE_WAITS": "1"}
    )
    with gpulog.open(tmp_path / "lpu.h5") as ours, h5py.File(tmp_path / "neurodriver.h5") as theirs:
        about = theirs["metadata"].attrs
        for name in ("V", "g", "spike_state"):
            assert ours[name].ids.tolist() == theirs[name]["uids"].asstr()[:].tolist()
        for name in ("V", "g"):
            np.testing.assert_array_equal(ours[name], theirs[name]["data"][:], strict=True)
            times = about["start_time"] + np.arange(120) * about["dt"] * about["sample_interval"]
            np.testing.assert_allclose(ours[name].times, times, atol=1e-12)
            assert np.ptp(ours[name][:], axis=0).max() > 0
        spikes, events = ours["spike_state"], theirs["spike_state/data"]
        assert len(spikes) > 10
        np.testing.assert_array_equal(spikes.columns, events["index"])
        np.testing.assert_allclose(
            spikes.times, about["start_time"] + events["time"][:], atol=1e-12
        )


def test_a_manager_can_pickle_it(path):
    processor = OutputProcessor([("V", ["a"])], path, 2)
    assert vars(pickle.loads(pickle.dumps(processor))) == vars(processor)
    assert not path.exists()
