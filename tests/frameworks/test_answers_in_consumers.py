"""`per_trial` and `around` against Elephant and pynapple, which get the logged values."""

import neo
import numpy as np
import pynapple
import pytest
import quantities as pq
from elephant.sta import spike_triggered_average
from elephant.statistics import time_histogram
from support import logger

import gpulog

DT, BIN = 1e-3, 0.01
TRIALS = [(20, 120, 5), (120, 180, 20), (230, 330, 5), (350, 410, 20)]  # steps, and the dose
_RANDOM = np.random.default_rng(0)
V, FIRED = _RANDOM.normal(-60, 5, (450, 3)), _RANDOM.random((450, 3)) < 0.2
WITHIN_STEP = _RANDOM.uniform(0.05, 0.95, FIRED.shape)
EXACT = (np.arange(450)[:, None] + WITHIN_STEP) * DT
TRAINS = [EXACT[FIRED[:, neuron], neuron] for neuron in range(3)]
close = np.testing.assert_allclose


@pytest.fixture(scope="module", params=["end", "start"])
def recording(request, tmp_path_factory):
    """V has a gap in each pause but the last."""
    path, stamp = tmp_path_factory.mktemp("answers") / "study.h5", request.param
    with logger(path, DT) as log:
        voltages = log.create_array("a/V", 3, units="mV", stamp=stamp)
        spikes = log.create_spikes("a/spikes", 3, stamp=stamp)
        exact = log.create_spikes("a/exact", 3, stamp=stamp, exact=True)

        def fire_until(step):
            steps = slice(spikes.steps, step)
            spikes.extend(FIRED[steps])
            exact.extend_events(EXACT[steps][FIRED[steps]], FIRED[steps].nonzero()[1], step * DT)

        for first, last, dose in TRIALS:
            fire_until(first)
            with log.trial(dose=dose):
                fire_until(last)
                voltages.extend(V[first:last])
        fire_until(450)
        voltages.extend(V[410:])
    with gpulog.open(path) as opened:
        yield opened


def intervals(margin=0.0):
    """pynapple would join trials that touch."""
    first, last, _ = np.transpose(TRIALS) * DT
    return pynapple.IntervalSet(first + margin + 1e-5, last + margin)


@pytest.mark.parametrize(("name", "width"), [("spikes", BIN), ("exact", BIN), ("exact", 0.0025)])
def test_counts_are_pynapples_and_histograms_elephants(recording, name, width):
    found = recording[f"a/{name}"].per_trial(width * 1000 * pq.ms)
    group = pynapple.TsGroup(dict(enumerate(map(pynapple.Ts, TRAINS))))
    close(found.transpose("neuron", ...), pynapple.build_tensor(group, intervals(), width))
    for dose, histogram in found.groupby("dose").mean().mean("neuron").groupby("dose"):
        trains = [
            neo.SpikeTrain(own[(own > 0) & (own < length)], length, "s")
            for first, last, label in TRIALS
            for own, length in ((train - first * DT, (last - first) * DT) for train in TRAINS)
            if label == dose
        ]
        theirs, ours = time_histogram(trains, width * pq.s, output="mean"), histogram.dropna("time")
        close(ours.squeeze(), theirs.magnitude.ravel())
        close(ours.time, theirs.times.rescale("s").magnitude + width / 2)


def voltages_in_pynapple(recording):
    """With its true times, and half a step of room at the ends of its recorded stretches."""
    is_start = recording["a/V"].times[0] < 20.5 * DT
    stretches, margin = np.array([(20, 180), (230, 330), (350, 450)]), (0.5 - is_start) * DT
    support = pynapple.IntervalSet(stretches * DT + margin)
    times = (np.arange(450) + 1 - is_start) * DT
    return pynapple.TsdFrame(times, V, time_support=support), margin


def test_the_trials_of_a_trace_are_pynapples(recording):
    frame, margin = voltages_in_pynapple(recording)
    theirs = pynapple.build_tensor(frame, intervals(margin))
    close(recording["a/V"].per_trial().transpose("neuron", ...), theirs)


def test_the_rows_around_spikes_are_pynapples(recording):
    frame, _ = voltages_in_pynapple(recording)
    events = pynapple.Ts(TRAINS[0]).restrict(frame.time_support)
    theirs = pynapple.compute_perievent(frame, events, (0.0125, 0.0055))  # or it may lose its ends
    found = recording["a/V"].around(events.t, 0.012, 0.005)
    assert found.isnull().any() and len(found) > 50
    close(found.transpose("time", ...), theirs.values)
    close(found.time, theirs.t, atol=1e-12)


def test_a_spike_triggered_average_is_elephants(recording):
    times = recording["a/spikes"].sel(ids=1, start=0.04, stop=0.17).times
    start = recording["a/V"].times[0]
    signal = neo.AnalogSignal(V[20:180], "mV", sampling_period=DT * pq.s, t_start=start * pq.s)
    # Elephant rounds down to a row, and leaves out the window's end.
    train = neo.SpikeTrain(times + DT / 100, signal.t_stop, "s", t_start=signal.t_start)
    theirs = spike_triggered_average(signal, train, (-10 * pq.ms, 5 * pq.ms))
    found = recording["a/V"].around(times * pq.s, 10 * pq.ms, 4 * pq.ms).mean("event")
    assert theirs.annotations["used_spikes"].tolist() == [len(times)] * 3
    close(found, theirs.magnitude)
