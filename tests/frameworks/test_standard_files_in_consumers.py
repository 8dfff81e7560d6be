"""An NWB session reaches Neo and pynapple with the times that pynapple itself reads from it."""

import numpy as np
import pynapple
import pynwb
from standard_files import PAUSED, TRAINS, TRIALS, UNEVEN, new_nwb, save, session

import gpulog


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-9, rtol=0)


def test_an_nwb_session(path):
    with gpulog.open(path := session(path.with_suffix(".nwb"))) as recording:
        ours, block = recording.to_pynapple(), recording.to_neo()
    theirs = pynapple.load_file(str(path))
    for name in ("raw", "speed", "paused"):
        close(ours[f"acquisition/{name}"].t, theirs[name].t)
    close(ours["acquisition/paused"].t, PAUSED)
    for number in TRAINS:
        close(ours["units"][number].t, theirs["units"][number].t)
    assert ours["units"].count(ep=ours["trials"]).values.tolist() == [[0, 2, 1], [0, 2, 2]]
    for segment, (start, stop) in zip(block.segments, TRIALS, strict=True):
        speed = segment.irregularlysampledsignals[0]
        close(speed.times.magnitude, UNEVEN[(start <= UNEVEN) & (stop > UNEVEN)])
        (raw,) = (own for own in segment.analogsignals if own.name == "acquisition/raw")
        assert (raw.dimensionality.string, list(raw.array_annotations["id"])) == ("V", [77, 40])
        for train in segment.spiketrains:
            close(
                train.magnitude, [t for t in TRAINS[train.annotations["id"]] if start <= t < stop]
            )


def test_jittered_trials_have_pynapples_rows_and_counts(path):
    nwb, random = new_nwb(), np.random.default_rng(0)
    nwb.add_acquisition(pynwb.TimeSeries(name="F", data=random.random(900), unit="n.a.", rate=30.0))
    nwb.add_unit(spike_times=np.sort(random.uniform(0, 30, 900)))
    for start in 1 + 2 * np.arange(12) + random.uniform(0, 0.5, 12):
        nwb.add_trial(start, start + 1)
    with gpulog.open(path := save(nwb, path.with_suffix(".nwb"))) as recording:
        rows, counts = recording["acquisition/F"].per_trial(), recording["units"].per_trial(0.1)
    theirs = pynapple.load_file(str(path))
    assert rows.shape == (12, 31)
    # pynapple lines up the first rows, even if one is nearly a period after its trial's start.
    packed = [own.dropna("time") for own in rows]
    close(packed, pynapple.build_tensor(theirs["F"], theirs["trials"]))
    close(counts[..., 0], pynapple.build_tensor(theirs["units"], theirs["trials"], 0.1)[0])
