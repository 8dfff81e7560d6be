"""`per_trial` and `around` of NWB series whose timestamps are not quite even, against pandas."""

import numpy as np
import pandas as pd
import pynwb
import pytest
from standard_files import UNEVEN, new_nwb, save

import gpulog
from gpulog.reading.standards import timestamps

equal, close = np.testing.assert_array_equal, np.testing.assert_allclose
RANDOM = np.random.default_rng(8)
FRAMES = np.arange(1200)
TIMES = {
    "rounded": np.round(1.013 + FRAMES / 30, 6),
    "float32": (1.013 + FRAMES * 0.03).astype("f4").astype(float),
    "dropped": (1 + (FRAMES + RANDOM.uniform(-0.2, 0.2, 1200)) / 30)[RANDOM.random(1200) > 0.03],
    "blocks": 1 + FRAMES / 30 + RANDOM.uniform(0.1, 0.9, 12).cumsum().repeat(100),
    "doubled": np.sort(np.r_[1 + FRAMES / 30, RANDOM.uniform(1, 40, 40)]),
}
TRIALS = [(20.01, 24.3), (0.4, 2.02), (5.11, 7.0), (7.0, 9.55), (39.2, 50.0), (60.0, 61.0)]


@pytest.fixture(scope="module")
def nwb_path(tmp_path_factory):
    """The values are each row's time and its negative."""
    nwb = new_nwb()
    for name, times in (TIMES | {"random": UNEVEN}).items():
        values = np.c_[times, -times]
        nwb.add_acquisition(pynwb.TimeSeries(name=name, data=values, unit="s", timestamps=times))
    for start, stop in TRIALS:
        nwb.add_trial(start, stop)
    return save(nwb, tmp_path_factory.mktemp("nwb") / "session.nwb")


@pytest.fixture
def session(nwb_path, monkeypatch):
    monkeypatch.setattr(timestamps, "_TIMES_AT_ONCE", 500)
    with gpulog.open(nwb_path) as recording:
        yield recording


def nearest(times, wanted, step):
    series = pd.Series(times, times)
    return series.reindex(np.asarray(wanted), method="nearest", tolerance=step / 2).values


def step_of(found):
    return np.diff(found.time).mean()


@pytest.mark.parametrize("name", TIMES)
def test_each_time_around_an_event_has_the_nearest_row(session, name):
    times, events = TIMES[name], np.random.default_rng(1).uniform(0, 50, 300)
    array = session[f"acquisition/{name}"]
    found = array.around(events, 0.5, 1.0)
    assert array.dt is None
    step = step_of(found)
    close(step, 0.03 if name == "float32" else 1 / 30, rtol=2e-3)
    wanted = (found.row_time + found.time).values.ravel()
    equal(found[..., 0].values.ravel(), nearest(times, wanted, step))
    equal(found[..., 1], -found[..., 0])
    own = nearest(times, events, 1.5 * step)
    equal(found.sel(time=0)[~np.isnan(own), 0], own[~np.isnan(own)])
    assert abs(found.row_time - events).max() <= 0.75 * step
    holds = [(start <= events) & (events < stop) for start, stop in TRIALS]
    equal(found.trial, np.select(holds, range(len(TRIALS)), -1))
    part = array.sel(ids=1, start=10, stop=20).around(events, 0.5, 1.0)
    equal(part.values.ravel(), -nearest(times[(times >= 10) & (times < 20)], wanted, step))


@pytest.mark.parametrize("name", TIMES)
@pytest.mark.parametrize("window", [None, (-0.5, 3)])
def test_each_time_of_a_trial_has_the_nearest_row(session, name, window):
    times, found = TIMES[name], session[f"acquisition/{name}"].per_trial(window=window)
    step = step_of(found)
    assert abs(found.moved).max() <= step / 2
    for own, (start, stop) in zip(found, TRIALS, strict=True):
        if window:
            start = max([0, *(other for _, other in TRIALS if other <= start)])
            stop = min([99, *(other for other, _ in TRIALS if other >= stop)])
        allowed = times[(start <= times) & (times < stop)]
        equal(own[:, 0], nearest(allowed, own.start + own.time - own.moved, step))
        if not window and name in ("rounded", "float32", "blocks"):
            equal(own[:, 0].dropna("time"), allowed)


@pytest.mark.parametrize(("name", "rate"), [("rounded", 30), ("float32", 100 / 3)])
def test_a_step_or_rate_that_only_rounding_hides_is_found(session, name, rate):
    array = session[f"acquisition/{name}"]
    close(array.around([5.0], 0.3, 3).time, np.arange(-0.3 * rate, 3 * rate + 0.5) / rate)
    close(array.per_trial(window=(0, 3)).time, np.arange(round(3 * rate)) / rate)
    assert array.around([], 0, 0).shape == (0, 1, 2)


def test_rows_at_random_times_are_refused(session):
    array = session["acquisition/random"]
    for answer in (array.per_trial, lambda: array.around([1.0], 0.1, 0.1)):
        with pytest.raises(ValueError, match="random has timestamps without a usual step"):
            answer()
