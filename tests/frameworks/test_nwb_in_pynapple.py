"""pynapple finds each trial's own spikes and rows in an NWB export."""

import numpy as np
import pynapple
import pytest
from support import logger, ramp

import gpulog
from gpulog.export.job import export

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize("stamp", ["end", "start"])
@pytest.mark.parametrize(("dt", "t0"), [(1e-3, 0.0), (1e-6, 3600.0)])
def test_trials_that_touch_or_follow_a_pause(path, stamp, dt, t0):
    """The spikes and I are recorded all the time, and V in the trials only."""
    rows, firsts = ramp(60, 2), [0, 8, 16, 44, 52]
    with logger(path, dt) as log:
        log.attrs["subject"] = {"species": "Drosophila melanogaster"}
        v, current = (log.create_array(name, 2, stamp=stamp, t0=t0) for name in "VI")
        spikes = log.create_spikes("spikes", 1, stamp=stamp, t0=t0)

        def run_until(step):
            current.extend(rows[current.steps : step])
            spikes.extend(np.ones((step - spikes.steps, 1), bool))

        for first in firsts:
            run_until(first)
            with log.trial(first=first):
                v.extend(rows[first : first + 8])
                run_until(first + 8)
    with gpulog.open(path) as recording:
        (output,) = export(recording, "nwb", path.with_suffix(".nwb"))
    nwb = pynapple.load_file(output)
    trials = nwb["trials"]
    assert trials["first"].tolist() == firsts
    assert nwb["units"].count(ep=trials).values.ravel().tolist() == [8] * 5
    for number, first in enumerate(firsts):
        for name in "VI":
            found = nwb[name].restrict(trials[number : number + 1])
            np.testing.assert_array_equal(found.values, rows[first : first + 8])
            steps = np.arange(first, first + 8) + (stamp == "end")
            np.testing.assert_allclose(found.t, t0 + steps * dt, rtol=0, atol=1e-9)
    nwb.close()
