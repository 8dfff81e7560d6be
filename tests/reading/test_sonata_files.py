"""SONATA's reports and spikes open with the ids, times and values that libsonata gives."""

import pickle
import tracemalloc

import h5py
import libsonata
import numpy as np
import pytest
from standard_files import add_report, add_spikes
from support import cli_here, ramp

import gpulog
from gpulog.reading.standards import events

equal = np.testing.assert_array_equal


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-12)


def test_reports_of_somas_and_of_compartments(path):
    with h5py.File(path, "w") as file:
        add_report(file, "somas", ramp(8, 3), [9, 1, 4])
        add_report(file, "cells", ramp(8, 5), [7, 3], [[0, 2, 2], [0, 1]], time=(0, 0.025))
    with gpulog.open(path) as recording:
        assert (list(recording), recording.dt) == (["report/cells", "report/somas"], 2.5e-5)
        somas, cells = recording["report/somas"], recording["report/cells"]
        frames = libsonata.SomaReportReader(path)["somas"].get([4, 1], tstart=11, tstop=12.5)
        for array in (somas, recording["report/somas/data"], pickle.loads(pickle.dumps(somas))):
            chosen = array.sel(ids=frames.ids, start=0.011, stop=0.013)
            equal(chosen[:], frames.data)
            close(chosen.times * 1e3, frames.times)
        assert (somas.ids.tolist(), somas.units, somas.dt) == ([9, 1, 4], "mV", 5e-4)
        frames = libsonata.ElementReportReader(path)["cells"].get([7])
        chosen = cells.sel(where={"cell": 7})
        equal(chosen[:], frames.data)
        equal(np.transpose([chosen.coords["cell"], chosen.coords["section"]]), frames.ids)
        assert cells.ids.tolist() == ["7:0:0", "7:2:0", "7:2:1", "3:0:0", "3:1:0"]
        with pytest.raises(ValueError, match="has no id 3"):
            cells.sel(ids=[3])
        equal(recording["report/somas/mapping/node_ids"][:], [9, 1, 4])
        equal(recording.to_xarray("report").somas.sel(neuron_somas=1), ramp(8, 3)[:, 1])
    with pytest.raises(ValueError, match=r"stores dt = 2\.5e-05 s, not the 0\.1 s given"):
        gpulog.open(path, dt=0.1)


@pytest.mark.parametrize("order", ["none", "by_id", "by_time", "mislabelled"])
def test_spikes_in_any_order(path, monkeypatch, order):
    monkeypatch.setattr(events, "_BUCKET", 256)
    random, last = np.random.default_rng(1), 1 << 40 if order == "none" else 70
    nodes, times = random.choice([5, 2, last, 11], 3000), random.integers(0, 400, 3000) * 0.25
    rows = np.argsort({"by_id": nodes, "by_time": times}.get(order, np.arange(3000)))
    with h5py.File(path, "w") as file:
        sorting = {"none": 0, "by_id": 1}.get(order, 2)
        add_spikes(file, "net", nodes[rows], times[rows], sorting)
        add_spikes(file, "silent", [], [])
    expected = sorted(zip(times, nodes, strict=True))
    if order != "mislabelled":
        assert sorted((t, n) for n, t in libsonata.SpikeReader(path)["net"].get()) == expected
    with gpulog.open(path) as recording:
        spikes = recording["spikes/net"]
        equal(spikes.ids, [2, 5, 11, last])
        equal(spikes.times, [time / 1e3 for time, _ in expected])
        equal(spikes.ids[spikes.columns], [node for _, node in expected])
        own = np.sort(times[(nodes == 11) & (times >= 20.25) & (times < 70.5)]) / 1e3
        equal(spikes.sel(ids=[11], start=0.02025, stop=0.0705).times, own)
        equal(spikes.bin(0.0125)[:, 1], np.bincount((times[nodes == 5] // 12.5).astype(int)))
        assert (len(recording["spikes/silent"]), recording["spikes/silent"].trains()) == (0, {})


def test_bmtks_spellings_and_other_units_of_time(path):
    with h5py.File(path, "w") as file:
        file.attrs["magic"] = np.uint32(0x0A7A)
        file["data"], file["mapping/gids"] = ramp(4, 3), [6, 2]
        file["mapping/index_pointer"], file["mapping/time"] = [0, 2, 3], [0, 0.4, 0.1]
        file["mapping/element_id"], file["mapping/element_pos"] = [0, 1, 0], [0.5, 0.1, 0.5]
        file["spikes/gids"], file["spikes/timestamps"] = [6, 2], [3.0, -1.5]
        add_spikes(file, "slow", [1], [2.0], units=np.bytes_("s"))
    with gpulog.open(path) as recording:
        data = recording["data"]
        assert data.ids.tolist() == ["6:0", "6:1", "2:0"]
        equal(data.coords["position"], [0.5, 0.1, 0.5])
        close(data.times, np.arange(4) * 1e-4)
        assert recording["spikes"].trains() == {2: [-0.0015], 6: [0.003]}
        assert recording["spikes/slow"].times == [2.0]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("report/bad/mapping/time", [0, 4, 0.1], "gives 40 rows, but it has 4"),
        ("report/bad/mapping/time", [0, 4, 0], "no start, stop and step"),
        ("report/bad/mapping/index_pointers", [0, 1, 3], "do not fit its 2 columns"),
        ("report/bad/mapping/node_ids", np.array([1 << 63, 1], "u8"), "no integer"),
        ("spikes/bad/node_ids", [1], "differ in length"),
        ("spikes/bad/timestamps", [1, np.nan], "not finite"),
        ("spikes/bad/timestamps", "ticks", "times are in 'ticks'"),
    ],
)
def test_what_cannot_be_read_truly_has_no_times(path, name, values, reason):
    with h5py.File(path, "w") as file:
        for population in ("good", "bad"):
            add_report(file, population, ramp(4, 2), [3, 1], time=(0, 1))
            add_spikes(file, population, [3, 1], [1, 2])
        if isinstance(values, str):
            file[name].attrs["units"] = values
        else:
            del file[name]
            file[name] = values
    with pytest.warns(UserWarning, match=reason), gpulog.open(path, dt=1e-3) as recording:
        assert {name, "report/good", "spikes/good"} <= set(recording)
        assert name[:10] not in list(recording)
        with pytest.raises(ValueError, match="has no times"):
            _ = recording[name].times


def test_the_commands(path, tmp_path):
    with h5py.File(path, "w") as file:
        add_report(file, "net", ramp(8, 2), [9, 1])
        add_spikes(file, "net", [9, 1, 9], [12.3456, 10.0, 11.0])
    cli_here("plot", path, "--lpu", "report,spikes", "--ids", "9", "-o", tmp_path / "a.png")
    cli_here("copy", path, "--ids", "9", "--start", "0.011", "-o", tmp_path / "cut.h5")
    with gpulog.open(tmp_path / "cut.h5") as cut:
        equal(cut["report/net"][:, 0], ramp(8, 2)[2:, 0])
        assert cut["report/net"].coords["cell"] == [9]
        equal(cut["spikes/net"].times, [11.0 / 1e3, 12.3456 / 1e3])
    cli_here("export", path, "--format", "sonata", "-o", again := tmp_path / "again.h5")
    found = libsonata.SpikeReader(again)["spikes"].get()
    close(found, [(1, 10.0), (9, 11.0), (9, 12.3456)])


def test_unsorted_spikes_take_little_memory(path, monkeypatch):
    monkeypatch.setattr(events, "_BUCKET", 4096)
    random, count = np.random.default_rng(2), 500_000
    with h5py.File(path, "w") as file:
        add_spikes(file, "net", random.integers(0, 50, count), times := random.random(count) * 1e4)
    tracemalloc.start()
    try:
        with gpulog.open(path) as recording:
            found = recording["spikes/net"].sel(start=5.0, stop=5.1).times
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    equal(found, np.sort(times[(times >= 5000) & (times < 5100)]) / 1e3)
    assert peak < 8 * count  # which the times alone would take
