"""NWB's series, units and trials open with what pynwb gives, and a series plays as a stimulus."""

import json

import h5py
import numpy as np
import pynwb
import pytest
from standard_files import PAUSED, TRAINS, TRIALS, UNEVEN, new_nwb, save, session
from support import cli_here, read

import gpulog

equal = np.testing.assert_array_equal
SERIES = ["acquisition/paused", "acquisition/raw", "acquisition/speed", "processing/behavior/place"]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.fixture(scope="module")
def nwb_path(tmp_path_factory):
    return session(tmp_path_factory.mktemp("nwb") / "session.nwb")


@pytest.fixture
def recording(nwb_path):
    with gpulog.open(nwb_path) as opened:
        yield opened


def test_series(nwb_path, recording):
    assert list(recording) == [*SERIES, "units"]
    with pynwb.NWBHDF5IO(nwb_path) as io:
        nwb = io.read()
        for series in (*nwb.acquisition.values(), nwb.processing["behavior"]["place"]):
            array = recording[next(name for name in SERIES if name.endswith(series.name))]
            values, times = series.get_data_in_units(), np.asarray(series.get_timestamps())
            close(array[:], values)
            close(array.times, times)
            assert array.units == series.unit
            close(array.sel(start=times[3], stop=times[-2])[:], values[3:-2])
            for number, (start, stop) in enumerate(TRIALS):
                close(array.sel(trial=number)[:], values[(times >= start) & (times < stop)])
        raw, table = recording["acquisition/raw"], nwb.acquisition["raw"].electrodes[:]
        equal(raw.ids, table.index)
        equal(raw.coords["location"], table.location)
        close(raw.sel(ids=[40])[5:9, 0], nwb.acquisition["raw"].get_data_in_units()[5:9, 1])
        stored = recording["acquisition/raw/data"]
        equal(stored[:], nwb.acquisition["raw"].data[:], strict=True)
        assert (stored.units, stored.ids.tolist()) == ("", [77, 40])
    close(recording["acquisition/paused"].gaps, [(2.12, 2.2)])
    assert [recording[name].dt for name in SERIES] == [0.004, 1 / 300, None, None]
    equal(recording["acquisition/speed"].times, UNEVEN)


def test_units_and_trials(recording):
    units = recording["units"]
    assert {key: own.tolist() for key, own in units.trains().items()} == TRAINS
    assert units.sel(where={"quality": "good"}).ids.tolist() == [31, 17]
    equal(units.fields["amplitudes"], units.times * units.ids[units.columns])
    equal(units.sel(trial=0).times, [0.25, 0.25, 0.9999])
    equal(units.sel(trial=1).bin(0.65), [[1, 0, 1], [0, 0, 0], [1, 0, 1]])
    assert recording.trials[1] == {"start": 1.0, "stop": 2.95, "dose": 1, "tags": ["a", "b"]}


def test_units_that_were_not_always_observed(path):
    nwb, usual = new_nwb(), [[1.0, 2.0], [3.0, 4.0]]
    nwb.add_unit(id=8, spike_times=[1.0, 2.0, 3.5], obs_intervals=usual)
    nwb.add_unit(id=2, spike_times=[3.25], obs_intervals=[[3.0, 4.0]])
    nwb.add_unit(id=5, spike_times=[2.5, 3.75], obs_intervals=usual)
    warns = pytest.warns(UserWarning, match="units/0 at some spikes: these lie outside")
    with warns, gpulog.open(save(nwb, path.with_suffix(".nwb"))) as recording:
        assert list(recording) == ["units/0", "units/1"]
        alike, whole = recording["units/0"], recording["units"]
        assert alike.ids.tolist() == [8, 5]
        close(alike.gaps, [(2, 2.5)])  # a spike shows that the pause was shorter
        equal(alike.sel(stop=2.0).bin(0.5), [[1, 0], [1, 0]])
        equal(whole.times, [1, 2, 2.5, 3.25, 3.5, 3.75])
        equal(whole.sel(start=3.0).bin(0.5), [[0, 1, 0], [1, 0, 1]])
        with pytest.raises(ValueError, match="would count as silence"):
            whole.sel(stop=2.0).bin(0.5)
        with recording.to_xarray("units") as dataset:
            assert dataset["0"].sum() == 5


@pytest.mark.filterwarnings("ignore:.*these lie outside")
@pytest.mark.parametrize("pauses_have_spikes", [True, False])
def test_spikes_outside_the_observed_intervals_leave_the_rate_true(path, pauses_have_spikes):
    times, nwb = np.arange(0.01, 9, 0.02), new_nwb()
    times = times if pauses_have_spikes else times[times % 4 < 1.1]
    nwb.add_unit(id=0, spike_times=times, obs_intervals=[[0.0, 1.0], [4.0, 5.0], [8.0, 9.0]])
    with gpulog.open(save(nwb, path.with_suffix(".nwb"))) as recording:
        equal(recording["units"].times, times)
        seconds = 9 - np.diff(recording["units"].gaps).sum()
    assert len(times) / seconds == pytest.approx(50, rel=0.01)


def test_info_plot_xarray_and_exports(nwb_path, recording, tmp_path):
    arrays = json.loads(cli_here("info", nwb_path, "--json", "--check", "--stats").stdout)["arrays"]
    assert (arrays["units"]["events"], arrays["acquisition/speed"]["dt"]) == (8, None)
    figure = gpulog.plot(recording, ["acquisition", "processing/behavior", "/"], start=0.2)
    (speed,) = (axes for axes in figure.axes if "speed" in axes.get_ylabel())
    equal(speed.lines[0].get_xdata(), UNEVEN)
    ticks = gpulog.plot(recording, "/").axes[2].collections[0].get_segments()
    close([tick[0, 0] for tick in ticks], [0.14997, 0.14997, 0.89987, 0, 0.25001, 1.5, 1.9])
    with recording.to_xarray("acquisition") as dataset:
        equal(dataset.speed[dataset.speed.dims[0]], UNEVEN)
    said = cli_here("export", nwb_path, "--format", "nwb", "-o", again := tmp_path / "again.nwb")
    assert "times outside" not in said.stderr
    with gpulog.open(again) as back:
        for name in SERIES:
            own = back[f"acquisition/{name.replace('/', '_')}"]
            close(own.times, recording[name].times)
            equal(own[:], recording[name][:])
            equal(own.sel(trial=1)[:], recording[name].sel(trial=1)[:])
        equal(back["units"].sel(trial=1).times, [1.0, 1.25001, 2.5, 2.9])
    cli_here("export", nwb_path, "--format", "csv", "-o", tmp_path / "csv")
    close(
        np.loadtxt(tmp_path / "csv/acquisition/speed.csv", delimiter=",", skiprows=1)[:, 0], UNEVEN
    )
    said = cli_here("export", nwb_path, "--format", "sonata", "-o", tmp_path / "s").stderr
    assert "no place for acquisition/speed" in said


def test_what_needs_even_steps_refuses_uneven_ones(recording, tmp_path):
    with pytest.raises(ValueError, match="speed has timestamps that are not evenly spaced"):
        next(recording.batches(["acquisition/speed"], 2, 2))
    with pytest.raises(ValueError, match="uneven timestamps; leave it out"):
        gpulog.copy(recording, tmp_path / "all.h5")
    names = ["acquisition/raw", "acquisition/paused", "units"]
    with gpulog.open(gpulog.copy(recording, tmp_path / "some.h5", names=names)) as copy:
        assert copy.trials == recording.trials
        close(copy["acquisition/paused"].times, PAUSED)
        for name in names:
            equal(copy[name].sel(trial=1).times, recording[name].sel(trial=1).times)
            equal(copy[name].ids, recording[name].ids)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("acquisition/paused/timestamps", PAUSED[::-1], "do not ascend"),
        ("acquisition/paused/timestamps", PAUSED[1:], "49 timestamps for 50 rows"),
        ("acquisition/paused/timestamps", h5py.ExternalLink("b.nwb", "t"), "in another file"),
        ("acquisition/raw/data", np.zeros((2, 600)), "for 600 channels"),
        ("units/spike_times_index", [4, 2, 8], "does not fit"),
    ],
)
def test_what_cannot_be_read_truly_stays_plain(nwb_path, path, name, values, reason):
    path.write_bytes(nwb_path.read_bytes())
    with h5py.File(path, "r+") as file:
        del file[name]
        file[name] = values
    with pytest.warns(UserWarning) as said, gpulog.open(path, dt=0.004) as recording:
        assert reason in " ".join(str(warning.message) for warning in said)
        group = recording[name.rpartition("/")[0]]
        assert all(array.dt is None for array in group.values())
        assert recording["acquisition/speed"].units == "m/s"


def played(tmp_path, status=0, **series):
    nwb = new_nwb()
    nwb.add_stimulus(pynwb.TimeSeries(name="current", data=[1.0, 2.0, 3.0], **series))
    nwb.add_acquisition(pynwb.TimeSeries(name="V", data=[0.0], unit="volts", rate=1.0))
    (experiment := tmp_path / "e.yaml").write_text(
        "lpus:\n  a: {model: HodgkinHuxley, size: 1, record: [I]}\n"
    )
    options = "--input", save(nwb, tmp_path / "s.nwb"), "--device", "cpu", "-o", tmp_path / "r.h5"
    said = cli_here("run", experiment, *options, status=status)
    return said.stderr if status else read(tmp_path / "r.h5", "a/I")[:, 0]


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ({"unit": "uA/cm2", "rate": 5e3, "conversion": 2.0}, [2, 2, 4, 4, 6, 6]),
        ({"unit": "amperes/meter^2", "rate": 1e4, "conversion": 0.01}, [1, 2, 3]),
        ({"unit": "n.a.", "timestamps": [0.0, 3e-4, 4e-4]}, [1, 1, 1, 2, 3]),
    ],
)
def test_a_series_plays(tmp_path, series, expected):
    close(played(tmp_path, **series), expected)


@pytest.mark.parametrize(
    ("series", "reason"),
    [
        ({"unit": "amperes", "rate": 1e4}, "is in amperes, but the model's input is in uA/cm2"),
        ({"unit": "uA/cm2", "rate": 1e4, "starting_time": 1e-4}, "a stimulus starts at 0 s"),
    ],
)
def test_a_series_that_does_not_fit_is_refused(tmp_path, series, reason):
    assert reason in played(tmp_path, 2, **series)
