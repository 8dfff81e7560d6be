"""An NWB session reaches Neo and pynapple with the times that pynapple itself reads from it."""

import numpy as np
import pynapple
from standard_files import PAUSED, TRAINS, TRIALS, UNEVEN, session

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
