"""`per_trial` and `around`, against NumPy on the values that were logged."""

import itertools
import pickle
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
import study
import xarray
from support import DT, ROOT, logger, ramp

import gpulog
from gpulog.format.sources import NodeSource

equal = np.testing.assert_array_equal
STEPS, BATCH, IDS = 150, 3, [71, 9, 300, 4]
# The steps before and after each trial, its dose, and its members' digits.
TRIALS = [
    (7, 31, 5, [1, 2, 3]),
    (31, 44, 20, [2, 2]),
    (55, 90, 5, [3, 1, 2]),
    (100, 110, 0.5, [7]),
    (110, 141, 20, [1, 7, 7]),
]
SKIPS = [(2, 4), (62, 69), (92, 95), (131, 141)]
TRACES = {
    f"{stamp}_{name}": {"stamp": stamp} | options
    for stamp in ("end", "start")
    for name, options in {
        "plain": {},
        "every": {"every": 4},
        "over": {"every": 3, "over": "sum"},
        "cut": {"start": 20 * DT, "stop": 120 * DT},
    }.items()
}
SPIKES = {
    f"{stamp}_{kind}": {"stamp": stamp, "exact": kind == "exact"}
    for stamp in ("end", "start")
    for kind in ("spikes", "exact")
}
WINDOWS = [None, (0, 12), (-9, 50), (5, None), (None, 40), (-20, -2)]  # in steps


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Row n of `values` and `counts` is step n + 1, and is NaN where it was not logged."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("answers") / "study.h5"
    values = random.integers(1, 999, (STEPS, BATCH, 4)).astype(float)
    counts = random.poisson(0.6, (STEPS, BATCH, 4)).astype(float)
    for first, last, _, digits in TRIALS:
        values[first:last, len(digits) :] = counts[first:last, len(digits) :] = np.nan
    for first, last in SKIPS:
        values[first:last] = counts[first:last] = np.nan
    events = np.argwhere(counts > 0).repeat(counts[counts > 0].astype(int), axis=0)
    exact = events[:, 0] + random.uniform(0.01, 0.99, len(events))
    with logger(path) as log:
        shared = {"ids": IDS, "batch": BATCH, "coords": {"cell": list("aabb"), "dose": range(4)}}
        traces = [
            log.create_array(name, 4, "int16", units="mV", chunkshape=(8, 2, 3), **shared, **own)
            for name, own in TRACES.items()
        ]
        spikes = [log.create_spikes(name, 4, **shared, **own) for name, own in SPIKES.items()]

        def give(first, last, members=BATCH):
            for step in range(first, last):
                for array in traces + spikes:
                    if np.isnan(values[step, 0, 0]):
                        array.skip_to((step + 1) * DT)
                    elif array in traces:
                        array.append(values[step, :members].astype("int16"))
                    else:
                        own = events[:, 0] == step
                        array.extend_events(
                            exact[own] * DT, tuple(events[own, 1:].T), (step + 1) * DT
                        )

        reached = 0
        for first, last, dose, digits in TRIALS:
            give(reached, first)
            with log.trial({"digit": digits}, dose=dose, odour="=a" if dose == 5 else "b"):
                give(first, reached := last, len(digits))
        give(reached, STEPS)
    with gpulog.open(path) as recording:
        yield SimpleNamespace(
            recording=recording, values=values, counts=counts, events=events, exact=exact
        )


def rows_by_stamp(made, name):
    """For each time, in steps, at which the array has a row: that row."""
    options, rows = TRACES[name], {}
    every, is_start = options.get("every", 1), options["stamp"] == "start"
    edges = [edge for trial in TRIALS for edge in trial[:2]]
    for first in range(0, STEPS - every * ("over" in options) + ("over" in options), every):
        stamp, own = first if is_start else first + every, made.values[first : first + every]
        if "over" in options:
            row = own.sum(axis=0) * (np.nan if any(0 < e - first < every for e in edges) else 1)
        elif is_start or len(own) == every:
            row = own[0 if is_start else -1]
        else:
            continue
        if "start" not in options or 20 <= first < 120:
            rows[stamp] = row
    return rows


def reach_of(number, window):
    """The steps that the trial may show, and those that it is asked for, from its start."""
    first, last = TRIALS[number][:2]
    start, stop = window or (None, None)
    low = first if start is None else TRIALS[number - 1][1] if number else 0
    high = last if stop is None else TRIALS[number + 1][0] if TRIALS[number + 1 :] else STEPS
    return low, high, start or 0, 35 if stop is None else stop


def in_seconds(window):
    return window and tuple(None if edge is None else edge * DT for edge in window)


@pytest.mark.parametrize("name", TRACES)
def test_each_row_of_a_trace_lies_at_the_nearest_time_of_one_grid(made, name):
    rows, is_end = rows_by_stamp(made, name), TRACES[name]["stamp"] == "end"
    every = TRACES[name].get("every", 1)
    for window in WINDOWS:
        found = made.recording[name].per_trial(window=in_seconds(window))
        steps, expected = np.rint(found.time.values / DT).astype(int), np.full(found.shape, np.nan)
        start, stop = window or (None, None)
        for number, (first, _, _, digits) in enumerate(TRIALS):
            low, high, *_ = reach_of(number, window)
            for stamp, row in rows.items():
                near = every * round((stamp - first) / every + (0.01 if is_end else -0.01))
                assert found.moved.values[number] == pytest.approx((near - stamp + first) * DT)
                is_asked = (start is None or start <= near - is_end) and (
                    stop is None or near - is_end < stop
                )
                if is_asked and low <= stamp - is_end < high:
                    place = steps.tolist().index(near)
                    expected[number, place, : len(digits)] = row[: len(digits)]
        equal(found, expected)
        assert start is None or start <= steps[0] - is_end < start + every
        assert stop is None or stop - every <= steps[-1] - is_end < stop
        assert (np.diff(steps) == every).all() and np.isfinite(expected).any()
        equal(made.recording[name].per_trial({"dose": 0.5}, (0, 8 * DT)).moved, found.moved[3])


@pytest.mark.parametrize("stamp", ["end", "start"])
def test_trials_in_phase_keep_their_rows_true_times(path, stamp):
    with logger(path, dt=1.0) as log:
        V = log.create_array("V", 1, every=4, stamp=stamp)
        V.append([0.0])
        for is_right in (True, False):
            with log.trial(is_right=is_right):
                V.extend(np.arange(8.0)[:, None] + (stamp == "end"))
    with gpulog.open(path) as recording:
        found = recording["V"].per_trial().squeeze()
        equal(recording["V"].around([0.5, 3, 12], 0, 0).is_right, [np.nan, True, False])
    equal([*found.values, found.time], [[3, 7]] * 3)
    equal(found.moved, [0, 0])


def expected_counts(made, width, window, limits=(0, STEPS), is_exact=False):
    _, _, start, stop = reach_of(0, window)
    edges = start + width * np.arange(int((stop - start) / width + 1e-9) + 1)
    expected = np.full((len(TRIALS), len(edges) - 1, BATCH, 4), np.nan)
    for number, (first, _, _, digits) in enumerate(TRIALS):
        low, high, *_ = reach_of(number, window)
        for place, (left, right) in enumerate(itertools.pairwise(np.round(first + edges, 9))):
            if max(low, limits[0]) <= left and right <= min(high, limits[1]):
                own = made.counts[int(left) : int(np.ceil(right))].sum(axis=0)
                if is_exact:
                    own *= 0
                    inside = (made.exact > left) & (made.exact < right)
                    np.add.at(own, tuple(made.events[inside, 1:].T), 1)
                expected[number, place, : len(digits)] = own[: len(digits)]
    return expected, (edges[:-1] + width / 2) * DT


@pytest.mark.parametrize("name", SPIKES)
def test_a_bin_has_its_spikes_unless_it_was_not_wholly_recorded(made, name):
    is_exact = SPIKES[name]["exact"]
    widths, windows = [1, 4] + [0.4, 2.7] * is_exact, WINDOWS + [(-1.5, 20.25)] * is_exact
    for width, window in itertools.product(widths, windows):
        found = made.recording[name].per_trial(width * DT, window=in_seconds(window))
        expected, middles = expected_counts(made, width, window, is_exact=is_exact)
        equal(found, expected)
        np.testing.assert_allclose(found.time, middles, atol=1e-15)
    assert found.attrs == {"units": "count", "width": width * DT}


@pytest.mark.parametrize("name", TRACES)
def test_around_gives_the_rows_beside_the_nearest(made, name):
    rows, every = rows_by_stamp(made, name), TRACES[name].get("every", 1)
    times = np.r_[np.random.default_rng(1).uniform(-20, STEPS + 20, 60), 36, 36, 1e30]
    for before, after in [(9, 6), (0, 0), (-4, 13), (200, 200)]:
        found = made.recording[name].around(times * DT, before * DT, after * DT)
        offsets = [n for n in range(-before, after + 1) if n % every == 0]
        nearest, missing = np.rint(times / every) * every, np.full((BATCH, 4), np.nan)
        equal(found, [[rows.get(at + n, missing) for n in offsets] for at in nearest])
        np.testing.assert_allclose(found.time, np.array(offsets) * DT)
    np.testing.assert_allclose(found.row_time[:-1], nearest[:-1] * DT, atol=1e-15)
    equal(found.event_time, times * DT)


def test_events_have_their_trials_labels(made):
    for name, numbers in {"end_plain": [-1, 0, 1, -1], "start_plain": [0, 1, -1, -1]}.items():
        found = made.recording[name].around(np.array([7, 31, 44, 999]) * DT, DT, DT)
        equal(found.trial, numbers)
        equal(found.dose, [TRIALS[n][2] if n >= 0 else np.nan for n in numbers])
    equal(found.odour, ["=a", "b", "", ""])
    equal(found.digit[:2], [[1, 2, 3], [2, 2, np.nan]])
    assert found.dims == ("event", "time", "batch", "neuron")
    assert made.recording[name].around([], DT, DT).shape == (0, 3, BATCH, 4)
    assert made.recording[name].around(8 * DT, DT, DT).trial.values.tolist() == [0]


def test_labels_ids_coords_and_units_come_along_and_can_be_saved(made, tmp_path):
    found = made.recording["end_over"].per_trial()
    assert found.dims == ("trial", "time", "batch", "neuron") and found.name == "end_over"
    assert found.attrs == {"units": "mV", "over": "sum"} and found.time.units == "s"
    equal(found.neuron, IDS)
    equal(found.cell, list("aabb"))
    equal(found.dose_, range(4))
    equal(found.dose, [trial[2] for trial in TRIALS])
    np.testing.assert_allclose([found.start, found.stop], np.array([t[:2] for t in TRIALS]).T * DT)
    equal(found.digit[3], [7, np.nan, np.nan])
    found.to_netcdf(tmp_path / "found.nc", engine="scipy")
    with xarray.open_dataarray(tmp_path / "found.nc", decode_timedelta=False) as saved:
        equal(saved, found)
    by_digit = made.recording["end_spikes"].per_trial(5 * DT)[:, 0].groupby("digit").mean()
    sevens = [made.counts[100:105, 0], made.counts[110:115, 1], made.counts[110:115, 2]]
    equal(by_digit.sel(digit=7), np.sum(sevens, axis=1).mean(axis=0))
    means = made.recording["end_plain"].per_trial().groupby("dose").mean()
    equal(means.sel(dose=5, time=0.0003), (made.values[9] + made.values[57]) / 2)


@pytest.mark.parametrize(("name", "width"), [("end_plain", ()), ("start_exact", (2 * DT,))])
def test_where_and_sel_choose_trials_members_and_neurons(made, name, width):
    array, window = made.recording[name], (0, 10 * DT)
    whole = array.per_trial(*width, window=window)

    def check(part, where, expected):
        found = part.per_trial(*width, where=where, window=window)
        equal(found, expected)
        for key in ("trial", "neuron", "cell", "dose", "digit"):
            equal(found[key], expected[key])

    check(array, {"dose": 5}, whole[[0, 2]])
    check(array, {"dose": np.array([0.5, 20]), "odour": {"b", "c"}}, whole[[1, 3, 4]])
    check(array, {"dose": whole.dose[3]}, whole[[3]])
    check(array, {"digit": 7}, whole.where(whole.digit == 7)[[3, 4]])
    check(array.sel(batch=1), {"digit": (2, 7)}, whole[[0, 1, 4], :, 1])
    check(array.sel(batch=2), None, whole[:, :, 2])
    check(array.sel(ids=[4, 71], trial=2), None, whole[[2]].sel(neuron=[4, 71]))
    check(pickle.loads(pickle.dumps(array.sel(where={"cell": "b"}))), {}, whole[..., 2:])


def test_what_a_selection_of_times_leaves_out_is_nan(made):
    for name, limits in {"end_spikes": (36, 80), "start_exact": (35.5, 79.25)}.items():
        found = made.recording[name].sel(None, *in_seconds(limits)).per_trial(2 * DT)
        equal(found, expected_counts(made, 2, None, limits, "exact" in name)[0][1:3])
    part, values = made.recording["end_plain"].sel([9], 36 * DT, 80 * DT, batch=0), made.values
    equal(part.per_trial()[0, :13, 0], np.r_[[np.nan] * 5, values[36:44, 0, 1]])
    equal(part.around(80 * DT, DT, DT)[0, :, 0], [*values[78:80, 0, 1], np.nan])


def test_mistakes_are_named(made, path, monkeypatch):
    V, spikes = made.recording["end_plain"], made.recording["end_spikes"]
    with logger(path) as log:
        log.create_array("V", 1).extend(ramp(3, 1))
        log.write("fixed", np.ones(3))
    with gpulog.open(path) as plain:
        equal(plain["V"].around(DT, DT, DT).squeeze(), [np.nan, 1, 2])
        for mistake, cause in [
            (plain["V"].per_trial, "V cannot be cut by trial: .* has none"),
            (lambda: plain["fixed"].around([0], 1, 1), "has no times"),
            (lambda: V.per_trial({"dosis": 5}), "unknown label 'dosis'; did you mean 'dose'"),
            (lambda: V.per_trial({"dose": "5"}), "no trial where {'dose': '5'}"),
            (lambda: V.per_trial(0.01), "where must be a dict"),
            (V.sel(start=45 * DT, stop=50 * DT).per_trial, "no trial between"),
            (lambda: V.per_trial(window=0.5), r"window must be \(start, stop\)"),
            (lambda: V.per_trial(window=(0.2, 0.1)), "stop must lie after its start"),
            (lambda: V.per_trial(window=(0, np.inf)), "window's stop must be a finite"),
            (lambda: V.per_trial(window=(0, 1e300)), "too far"),
            (lambda: spikes.per_trial(2.5 * DT), "multiple of dt"),
            (lambda: spikes.per_trial(10), "a bin of 10 s does not fit into the 0.0035 s"),
            (lambda: V.per_trial(window=(0, DT / 2)), "the window holds none"),
            (lambda: spikes.per_trial(0), "width must be above 0"),
            (lambda: V.around([np.nan], 1, 1), "times must be finite"),
            (lambda: V.around(spikes, 1, 1), "such as spikes.times"),
            (lambda: V.around([0], -0.02, 0.01), "both count away from the event"),
        ]:
            with pytest.raises((ValueError, TypeError), match=cause):
                mistake()
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ImportError, match=r"gpulog\[xarray\]"):
        V.per_trial()


def test_arrays_on_other_clocks_count_from_the_trials_start(path):
    with logger(path, dt=1.0) as log:
        fine, coarse = log.create_array("fine", 1), log.create_array("coarse", 1, dt=4.0)
        loss = log.create_table("loss", [("value", "f4"), ("time", "i4", 2)])
        rare, grid = log.create_spikes("rare", 1), log.create_array("grid", (1, 2), "complex64")
        log.create_array("ahead", 1, dt=2.0, ahead=True).extend(2.0 * ramp(9, 1))
        late = None
        for number in range(3):
            with log.trial(time=number, trial=[number, "a"], **{"x": np.nan} if number else {}):
                loss.append((number, [1, 2]))
                grid.append(np.array([[1j, number]], "complex64"))
                for time in 6.0 * number + np.arange(1, 7):
                    fine.append([time])
                    if time % 4 == 0:
                        coarse.append([time])
                    if late:
                        late.append([time])
                    elif time == 9:
                        late = log.create_array("late", 1, t0=log.time)
                if number == 1:
                    rare.extend(np.ones((6, 1), bool))
    with gpulog.open(path) as recording:
        for name, count in {"fine": 18, "coarse": 4, "ahead": 9, "late": 9}.items():
            found = recording[name].per_trial().squeeze("neuron")  # each value is its own time
            equal(found, (found.start + found.time - found.moved).where(found.notnull()))
            assert found.count() == count
        equal(recording["rare"].per_trial(3.0).squeeze(), [[np.nan] * 2, [3, 3], [np.nan] * 2])
        equal(recording["grid"].per_trial().squeeze(), [[1j, 0], [1j, 1], [1j, 2]])
        table = recording["loss"].per_trial({"x": np.nan, "trial": [2, "a"]})
    assert (table.value.item(), table.time_.item(), table.trial_.item()) == (2, 2, '[2, "a"]')
    assert table.time__.values.tolist() == [[[1, 2]]] and table.value.dtype == "f4"


@pytest.mark.parametrize("t0", [5.0, DT / 2, -DT])
def test_arrays_that_t0_sets_apart_keep_their_rows_together(path, t0):
    with logger(path) as log:
        arrays = [log.create_array("a", 1), log.create_array("b", 1, t0=t0)]
        for number in range(3):
            with log.trial():
                for array in arrays:
                    array.extend(ramp(4, 1, first=4 * number))
    with gpulog.open(path) as recording:
        for name in "ab":
            equal((found := recording[name].per_trial()), ramp(3, 4, 1))
            equal(found.time, [0.0001, 0.0002, 0.0003, 0.0004])


@pytest.mark.parametrize("name", ["2/closed", "2/lagging", "2/sweep", "3/closed", "3/crashed"])
def test_a_trial_of_a_released_file_has_what_sel_gives(name):
    checked = 0
    with gpulog.open(ROOT / f"tests/format_{name}.h5") as recording:
        arrays = [recording[key] for key in recording]
        for array, number in itertools.product(arrays, range(len(recording.trials))):
            if hasattr(array, "trains"):
                found = array.per_trial(array.dt)[number]
                assert found.sum() == len(array.sel(trial=number))
            elif hasattr(array, "around") and array.dt and not array.dtype.names:
                found = array.per_trial()[number].dropna("time", how="all")
                equal(found, array.sel(trial=number)[:])
                checked += found.size
    assert checked


def test_exact_events_logged_ahead_are_cut_inside_their_steps(path):
    times = np.random.default_rng(2).uniform(0, 20, 200)
    with logger(path, dt=1.0) as log:
        cues = log.create_spikes("cues", 1, dt=4.0, exact=True, ahead=True)
        cues.extend_events(times, np.zeros(200, int), until=20)
        lfp = log.create_array("lfp", 2, reduce=[[1.0, 0], [0, 2]])
        for length in (5, 6, 3):
            with log.trial():
                lfp.extend(np.ones((length, 2)))
    with gpulog.open(path) as recording:
        equal(recording["lfp"].per_trial().isel(electrode=1).sum("time"), [10, 12, 6])
        found = recording["cues"].per_trial(1.5).squeeze()
    for own, start, bins in zip(found, (0, 5, 11), (3, 4, 2), strict=True):
        counts = np.histogram(times, start + 1.5 * np.arange(bins + 1))[0]
        equal(own, np.r_[counts, [np.nan] * (4 - bins)])


def test_a_live_recording_gives_its_finished_trials(path):
    with logger(path, compression="delta") as log:
        V, spikes = log.create_array("V", 2), log.create_spikes("spikes", 2)
        recording = gpulog.open(path)
        for number in range(3):
            with log.trial(number=number):
                V.extend(ramp(4, 2, first=4 * number))
                spikes.extend(np.full((4, 2), number))
                log.flush()
                recording.refresh()
                if number:
                    equal(recording["V"].per_trial(), ramp(number, 4, 2))
                    equal(recording["spikes"].per_trial(4 * DT)[:, 0, 0], 4 * np.arange(number))
        equal(recording["V"].around(12 * DT, 0, DT)[0], [[23, 24], [np.nan] * 2])
        recording.close()


@pytest.mark.parametrize("virtual", [False, True])
def test_joined_files_give_what_one_would(tmp_path, virtual):
    parts = itertools.product([range(30), range(30, 60)], [slice(2), slice(2, 4)])
    paths = [study.write(tmp_path / f"{n}.h5", *part) for n, part in enumerate(parts)]
    halves = [gpulog.merge(paths[n : n + 2], tmp_path / f"half{n}.h5") for n in (0, 2)]
    with gpulog.open(gpulog.merge(halves, tmp_path / "all.h5", virtual=virtual)) as recording:
        V, spikes = (recording[name].sel(ids=study.IDS) for name in ("a/V", "a/spikes"))
        values, counts = V.per_trial(), spikes.per_trial(DT)
        equal(V.around(30 * DT, 2 * DT, 2 * DT)[0], study.V[27:32])
    for number, (first, last, _) in enumerate(study.TRIALS):
        equal(values[number].dropna("time"), study.V[first:last])
        equal(counts[number].dropna("time"), study.COUNTS[first:last])


def test_only_what_is_needed_is_read_and_held(path, monkeypatch):
    with logger(path) as log:
        V, spikes = log.create_array("V", 64, chunkshape=(500, 16)), log.create_spikes("s", 64)
        for number in range(40):
            with log.trial(number=number):
                V.extend(ramp(1000, 64, first=1000 * number))
                spikes.extend(np.ones((1000, 64), bool))
    loaded, load = [], NodeSource.load

    def noting(source, numbers):
        if source._node.spec.name in ("V", "s"):
            loaded.append(numbers)
        return load(source, numbers)

    monkeypatch.setattr(NodeSource, "load", noting)
    with gpulog.open(path) as recording:
        recording["V"].sel(ids=20).per_trial({"number": [3, 30]}, (0, 0.01))
        recording["V"].sel(ids=0).around([1.0, 0.52, 0.521], DT, DT)
        assert loaded == [(6, 1), (60, 1), (10, 0), (19, 0), (20, 0)]
        tracemalloc.start()
        sparse = recording["V"].around(np.arange(1, 400) * 0.01, 0, DT)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        equal(sparse[:, 0], ramp(40_000, 64)[99:-1:100])
        assert peak < 3 * sparse.nbytes
        loaded.clear()
        equal(recording["s"].per_trial(0.05, {"number": [0, 39]}), np.full((2, 2, 64), 500))
        few = len(set(loaded))
        loaded.clear()
        equal(recording["s"].per_trial(0.05), np.full((40, 2, 64), 500))
        assert few < len(set(loaded)) / 2
