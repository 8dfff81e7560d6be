"""gpulog's NWB and SONATA exports open with what was recorded."""

import compartments
import h5py
import libsonata
import numpy as np
import protocol
import pynwb
import pytest
from support import DT, cli_here, logger, ramp, read
from test_exports import exported

import gpulog

equal = np.testing.assert_array_equal
PATHS = {
    "nwb": {"a/V": "acquisition/a_V", "a/I": "acquisition/a_I", "a/spikes": "units"},
    "sonata": {"a/V": "report/a", "a/I": "report/a_I", "a/spikes": "spikes/a"},
}


def assert_same(back, recorded):
    for key in ("ids", "times", "gaps", "dt", "steps", "attrs"):
        equal(getattr(back, key), getattr(recorded, key), key)
    compartments.assert_coords(back.coords, recorded.coords)
    if hasattr(recorded, "fields"):
        equal(back.columns, recorded.columns)
        compartments.assert_coords(back.fields, recorded.fields)
    else:
        assert (back.units, back.over, back.shape) == (
            recorded.units,
            recorded.over,
            recorded.shape,
        )
        equal(back[:], recorded[:].astype(back.dtype))


@pytest.mark.parametrize(("stamp", "spike_stamp"), [("end", "start"), ("start", "end")])
def test_gaps_stamps_and_trials(path, stamp, spike_stamp):
    protocol.write(path, stamp, spike_stamp, every=3, t0=0.5)
    for name, paths in PATHS.items():
        with gpulog.open(path) as source, gpulog.open(*exported(path, name, name)) as back:
            assert (set(back), back.attrs, back.dt) == (set(paths.values()), source.attrs, DT)
            assert back.trials == (source.trials if name == "nwb" else [])
            for old, new in paths.items():
                for trial in (None, *range(len(back.trials))):
                    assert_same(back[new].sel(trial=trial), source[old].sel(trial=trial))
    with gpulog.open(path) as source, gpulog.open(path.parent / "sonata") as back:
        np.testing.assert_allclose(back["report/a_2"].times, source["a/V"].sel(trial=3).times)


def test_labels_shapes_exact_times_and_fields(path):
    random = np.random.default_rng(3)
    with logger(path) as log:
        compartments.fill(log)
        log.create_array("b/mean", 3, reduce="mean", every=2, over="max").extend(ramp(6, 3))
        log.create_array("b/cube", (2, 3), "i2", ids=["y", "é"]).extend(ramp(6, 2, 3, dtype="i2"))
        log.create_array("b/flag", (), bool).extend(np.arange(6) % 2 == 0)
        log["b/cube"].attrs["about"] = {"k": [1, None]}
        options = {"ids": ["é", "y", "z"], "coords": {"cell": ["y", "y", "é"], "id": [1.5, 2, 3]}}
        events = log.create_spikes("b/w", 3, exact=True, fields={"w": "f2", "lpu": "i1"}, **options)
        times = np.sort(np.r_[random.uniform(0, 6 * DT, 30), DT, DT, 6 * DT])
        fields = {"w": random.random(33).astype("f2"), "lpu": np.arange(33, dtype="i1")}
        events.extend_events(times, random.integers(0, 2, 33), 6 * DT, **fields)
    traces = ["b/mean", "b/cube", "b/flag"]
    paths = {
        "nwb": {"c/V": "acquisition/c_V", "c/spikes": "units/c", "b/w": "units/b"},
        "sonata": {"c/V": "report/c", "c/spikes": "spikes/c", "b/w": "spikes/b"},
    }
    for name, folder in (("nwb", "acquisition"), ("sonata", "report")):
        own = paths[name] | {old: f"{folder}/{old.replace('/', '_')}" for old in traces}
        with gpulog.open(path) as source, gpulog.open(*exported(path, name, name)) as back:
            assert set(back) == set(own.values())
            for old, new in own.items():
                assert_same(back[new], source[old])
            for old in traces:
                assert back[own[old]].dtype == (source[old].dtype if name == "nwb" else "f4")
            equal(back[own["c/V"]].sel(ids=[54, 52])[1:4], compartments.V[1:4, [4, 2]])
    assert not pynwb.validate(path=path.parent / "nwb")


def test_a_member_that_leaves_in_an_open_window(path):
    with logger(path) as log:
        V = log.create_array("V", 1, batch=2, every=3, over="mean")
        for members in (2, 1):
            with log.trial({"digit": [7, 4][:members]}):
                V.extend(ramp(4, members, 1))
    with gpulog.open(*exported(path, "nwb", "nwb", member=1)) as back:
        assert [trial["digit"] for trial in back.trials] == [4, None]
        equal(back["acquisition/V"][:], [ramp(4, 2, 1)[:3, 1].mean(axis=0)])
        np.testing.assert_allclose(back["acquisition/V"].gaps, [(3 * DT, 8 * DT)])


def test_a_changed_export_is_read_as_the_format_says(path):
    with logger(path) as log, log.trial(dose=1):
        log.create_array("a/V", 2, ids=[8, 5], units="mV").extend(ramp(4, 2))
        log.create_array("a/I", 1, units="uA/cm2").extend(ramp(4, 1))
    (nwb,), (sonata,) = exported(path, "nwb", "nwb"), exported(path, "sonata", "sonata")
    with h5py.File(nwb, "r+") as file:
        file["acquisition/a_V/starting_time"][()] = 7.0
        file["intervals/trials/stop_time"][0] = 2.5 * DT
    with h5py.File(sonata, "r+") as file:
        file["report/a/mapping/node_ids"][:] = [1, 2]
    with gpulog.open(nwb) as back:
        V = back["acquisition/a_V"]
        assert (V.times[0], V.units, V.ids.tolist()) == (7.0, "volts", [8, 5])
        equal(V[:], ramp(4, 2) * 1e-3)
        equal(back["acquisition/a_I"].sel(trial=0)[:], ramp(2, 1))
    with gpulog.open(sonata) as back:
        equal(back["report/a"].ids, [1, 2])
    (experiment := path.parent / "e.yaml").write_text(
        "lpus:\n  a: {model: HodgkinHuxley, size: 1, record: [I]}\n"
    )
    for given in (nwb, sonata):
        output = given.with_suffix(".out")
        cli_here("run", experiment, "--input", given, "--device", "cpu", "-o", output)
        equal(read(output, "a/I"), ramp(4, 1))


@pytest.mark.parametrize("coords", [None, {"cell": [0, 0, 0, 1, 1]}])
def test_compartments_with_names_beside_their_cells_spikes(path, coords):
    with logger(path) as log:
        ids = ["0:0", "0:1", "0:2", "1:0", "1:1"]
        log.create_array("c/V", 5, ids=ids, coords=coords).extend(ramp(2, 5))
        log.create_spikes("c/spikes", 2).extend(np.eye(2, dtype=bool))
    if coords is None:
        with pytest.raises(ValueError, match=r"c/V has ids such as '0:0'.* the coord \"cell\""):
            exported(path, "sonata", "out.h5")
        assert list(path.parent.iterdir()) == [path]
        return
    (output,) = exported(path, "sonata", "out.h5")
    assert libsonata.ElementReportReader(output)["c"].get_node_ids() == [0, 1]
    assert [node for node, _ in libsonata.SpikeReader(output)["c"].get()] == [0, 1]
