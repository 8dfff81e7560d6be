"""`per_trial`, `around` and `plot` by a label on other programs' files, against NumPy."""

import h5py
import numpy as np
import pynwb
import pytest
from standard_files import add_report, add_spikes, new_nwb, save

import gpulog

equal, close = np.testing.assert_array_equal, np.testing.assert_allclose
RANDOM = np.random.default_rng(3)
RATE, TIMES = 30.0, 1.013 + np.arange(1500) / 30.0
# They are out of order. Some overlap, one lies in another, one has no row, and two begin early.
_EDGES = [(20, 22), (5, 7), (6.5, 8), (10, 16), (11, 12), (30, 30), (0, 0.5), (0.7, 2), (8.3, 9)]
STARTS, STOPS = (np.array(_EDGES) + RANDOM.uniform(0, 0.03, (len(_EDGES), 1))).T
TRAINS = [np.sort(RANDOM.uniform(0, 40, 2000)) for _ in range(2)]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    """Each value of the series is its own time."""
    nwb = new_nwb()
    series = pynwb.TimeSeries(name="F", data=TIMES, unit="s", rate=RATE, starting_time=TIMES[0])
    nwb.add_acquisition(series)
    for train in TRAINS:
        nwb.add_unit(spike_times=train)
    nwb.add_trial_column("correct", "d")
    for number, (start, stop) in enumerate(zip(STARTS, STOPS, strict=True)):
        nwb.add_trial(start, stop, correct=number % 2 == 0, id=101 + number)
    nwb.add_trial_column("contrast", "d", data=(np.arange(9) / 10).astype("f4"))
    with gpulog.open(save(nwb, tmp_path_factory.mktemp("nwb") / "session.nwb")) as recording:
        yield recording


def reach_of(number):
    """The trial with the pauses on both sides."""
    start, stop, others = STARTS[number], STOPS[number], STOPS > STARTS
    low = min(start, STOPS[others & (start > STARTS)].max(initial=-np.inf))
    return low, max(stop, STARTS[others & (stop < STOPS)].min(initial=np.inf))


def test_jittered_trials_share_one_grid(session):
    whole = session["acquisition/F"].per_trial()
    equal(whole.id, 101 + np.arange(9))
    close(whole.time, np.arange(len(whole.time)) / RATE)
    assert len(whole.time) <= 6 * RATE + 1 and 0 < abs(whole.moved).max() <= 0.5 / RATE
    close(whole, (whole.start + whole.time - whole.moved).where(whole.notnull()), atol=1e-6)
    found = session["acquisition/F"].per_trial(window=(-1, 3))
    close(found.time, np.arange(-30, 90) / RATE)
    for number, (start, stop) in enumerate(zip(STARTS, STOPS, strict=True)):
        equal(whole[number].dropna("time"), TIMES[(start <= TIMES) & (stop > TIMES)])
        wanted, (low, high) = start + found.time.values, reach_of(number)
        near = TIMES[abs(TIMES - wanted[:, None]).argmin(axis=1)]
        is_shown = (abs(near - wanted) <= 0.5 / RATE) & (low <= near) & (near < high)
        equal(found[number], np.where(is_shown, near, np.nan))


def test_a_label_in_float32_is_found_as_it_is_printed(session):
    wanted = [0.1, 0.5, np.float32(0.7), 0.30000000001, 1e300]
    equal(session["units"].per_trial(0.25, {"contrast": wanted}).trial, [1, 5, 7])


def test_spikes_of_jittered_trials(session):
    found = session["units"].per_trial(0.25, window=(-1, 3))
    for number, start in enumerate(STARTS):
        edges, (low, high) = start + np.arange(-4, 13) / 4, reach_of(number)
        counts = np.transpose([np.histogram(train, edges)[0] for train in TRAINS])
        is_whole = (edges[:-1] >= max(0, low) - 1e-9) & (edges[1:] <= high + 1e-9)
        equal(found[number], np.where(is_whole[:, None], counts, np.nan))


def test_an_event_has_the_trial_that_began_last_of_those_that_hold_it(session):
    times = np.r_[STARTS, STOPS, STARTS - 1e-4, RANDOM.uniform(0, 25, 200)]
    holds = (times[:, None] >= STARTS) & (times[:, None] < STOPS)
    numbers = np.where(holds.any(axis=1), np.where(holds, STARTS, -1).argmax(axis=1), -1)
    found = session["acquisition/F"].around(times, 0.1, 0.1)
    equal(found.trial, numbers)
    equal(found.correct, np.where(numbers < 0, np.nan, numbers % 2 == 0))
    close(found, (found.row_time + found.time).where(found.notnull()), atol=1e-9)
    assert abs(found.row_time - times).max() <= 0.5 / RATE


def test_a_plot_by_label_has_each_groups_rate(session):
    spikes = np.concatenate(TRAINS)
    axes = gpulog.plot(session, "/", by="correct").axes[-1]
    assert axes.get_xlabel() == "time in the trial (s)"  # which names no gap
    for correct, line in zip([False, True], axes.patches, strict=True):
        hertz, edges, _ = line.get_data()
        own = (np.arange(9) % 2 == 0) == correct
        starts, lengths = STARTS[own], (STOPS - STARTS)[own]
        times = [
            t - a for a, n in zip(starts, lengths, strict=True) for t in spikes if 0 <= t - a < n
        ]
        seconds = 2 * np.diff(np.minimum(edges, lengths[:, None])).sum(axis=0)
        close(hertz * seconds, np.histogram(times, edges)[0], atol=1e-6)


def test_a_report_around_its_spikes(path):
    values = RANDOM.random((200, 2)).astype("f4")
    with h5py.File(path, "w") as file:
        add_report(file, "cortex", values, [9, 4], time=(10.0, 0.5))
        add_spikes(file, "cortex", [4, 9, 4], [60.3, 20.0, 10.4])
    with gpulog.open(path) as recording:
        times = recording["spikes/cortex"].trains()[4]
        found = recording["report/cortex"].sel(ids=4).around(times, 0.001, 0.0005)
    equal(found.squeeze(), [[np.nan, *values[:3, 1]], values[99:103, 1]])
    assert (found.units, found.neuron.item()) == ("mV", 4)
