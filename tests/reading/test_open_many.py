"""The files of a sweep as one Dataset. xarray's own outer join gives the expected values."""

import json
import os
import pickle
import resource
import shutil

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DT, ROOT, cli_here, copy_as_crashed, logger, ramp

import gpulog
from gpulog.format.sources import NodeSource


def simple(path, attrs=(), dt=DT, name="a/V", shape=2, rows=4, **options):
    with logger(path, dt, sync=False) as log:
        log.attrs.update(attrs)
        batch = [options["batch"]] if "batch" in options else []
        log.create_array(name, shape, **options).extend(ramp(rows, *batch, *np.atleast_1d(shape)))
    return path


def joined(paths, name, group=None):
    """In whole steps, since xarray would take times that differ in the last bit for two."""
    each = []
    for path in paths:
        own = xarray.open_dataset(path, engine="gpulog", group=group)[name].reset_coords(drop=True)
        each.append(own.assign_coords({own.dims[0]: np.rint(own[own.dims[0]] / DT)}))
        each[-1] = each[-1].rename({own.dims[0]: "time"})
    return xarray.concat(each, "run", join="outer")


def test_a_sweep_with_its_labels(tmp_path):
    doses, ids = [10, 0.25, -1, 2, 0.5, -5], ["x", "y", "z"]
    for dose in doses:
        with logger(tmp_path / f"dose_{dose}.h5") as log:
            log.attrs.update(dose=dose, model="lif", cell={"tau": 1 + (dose > 0), "rest": -65})
            log.attrs.update(nothing=np.nan, run=str(dose), **{"note": "high"} if dose > 5 else {})
            labels = {"ids": ids, "coords": {"layer": [4, 4, 5], "pre": [0, 1, int(dose > 0)]}}
            V = log.create_array("a/V", 3, "f4", units="mV", **labels)
            V.attrs.update(gain=dose * 2, probe="glass")
            V.extend(dose * ramp(6, 3, dtype="f4"))
            log.create_spikes("a/spikes", 3, **labels).extend(ramp(6, 3) < dose)
    (tmp_path / "dose_folder.h5").mkdir()
    runs, doses = gpulog.open_many(tmp_path / "dose_*"), sorted(doses)
    assert runs.V.dims == runs.spikes.dims == ("run", "time", "neuron")
    assert (runs.V.dtype, runs.spikes.dtype) == ("float32", "int32")
    np.testing.assert_array_equal(runs.V, [dose * ramp(6, 3) for dose in doses])
    np.testing.assert_array_equal(runs.spikes, [ramp(6, 3) < dose for dose in doses])
    np.testing.assert_array_equal(runs.time, DT * np.arange(1, 7))
    assert {k: v.values.tolist() for k, v in runs.coords.items() if k != "time"} == {
        "run": [0, 1, 2, 3, 4, 5],
        "file": [f"dose_{dose}.h5" for dose in doses],
        "dose": doses,
        "run_": [str(dose) for dose in doses],
        "cell.tau": [1, 1, 2, 2, 2, 2],
        "note": ["", "", "", "", "", "high"],
        "V.gain": [2 * dose for dose in doses],
        "neuron": ids,
        "layer": [4, 4, 5],
        "pre": [[0, 1, int(dose > 0)] for dose in doses],
    }
    assert (runs.V.attrs, runs.time.units) == ({"units": "mV", "probe": "glass"}, "s")
    assert runs.attrs.keys() == {"model", "cell", "nothing"}
    assert json.loads(runs.attrs["cell"]) == {"rest": -65}
    totals = runs.spikes.sum(["time", "neuron"]).groupby("cell.tau").sum()
    assert totals.values.tolist() == [0, 10]
    pickle.loads(pickle.dumps(runs)).to_netcdf(tmp_path / "all.nc", engine="scipy")
    np.testing.assert_array_equal(xarray.load_dataset(tmp_path / "all.nc").V, runs.V)
    listed = gpulog.open_many([tmp_path / "dose_2.h5", str(tmp_path / "dose_-1.h5")])
    assert listed.dose.values.tolist() == [2, -1]


RUN = st.fixed_dictionaries(
    {
        "start": st.integers(0, 5),
        "pieces": st.lists(st.tuples(st.integers(0, 7), st.integers(1, 9)), min_size=1, max_size=3),
        "ids": st.lists(st.integers(0, 5), min_size=1, max_size=4, unique=True),
        "batch": st.integers(1, 3),
    }
)


@settings(max_examples=12)
@given(st.lists(RUN, min_size=2, max_size=3), st.sampled_from(["start", "end"]), st.randoms())
def test_unequal_runs_line_up_by_time_and_id(tmp_path_factory, plans, stamp, random):
    folder, numbers = tmp_path_factory.mktemp("sweep"), np.random.default_rng(0)
    paths = [folder / f"{number}.h5" for number in range(len(plans))]
    for path, plan in zip(paths, plans, strict=True):
        ids, batch, t0 = plan["ids"], plan["batch"], 2 * plan["start"] * DT
        options = {"ids": ids, "batch": batch, "t0": t0, "stamp": stamp}
        with logger(path, sync=False) as log:
            V = log.create_array("V", len(ids), "int64", every=2, **options)
            for array in (V, log.create_spikes("spikes", len(ids), **options)):
                for gap, steps in plan["pieces"]:
                    array.skip_to(t0 + (array.steps + gap) * DT)
                    array.extend(numbers.integers(0, 4, (steps, batch, len(ids))))
    runs = gpulog.open_many(paths)
    for name, found in runs.items():
        expected = joined(paths, name).sel(neuron=found.neuron)
        np.testing.assert_allclose(found[found.dims[1]], expected.time * DT, atol=1e-15)
        np.testing.assert_array_equal(found, expected)
        index = tuple(random.sample(range(size), -(-size // 2)) for size in found.shape)
        np.testing.assert_array_equal(found[index], expected[index])
        np.testing.assert_array_equal(found[-1, ::-2, 0], expected[-1, ::-2, 0])


def test_what_a_run_lacks_is_nan(tmp_path):
    with logger(tmp_path / "1.h5") as log:
        V, spikes = log.create_array("a/V", 2, "i2", batch=2), log.create_spikes("a/spikes", 2)
        with log.trial({"digit": [7]}):
            V.extend(ramp(3, 1, 2, dtype="i2"))
            spikes.extend(np.ones((3, 2), bool))
        log.flush()
        copy_as_crashed(tmp_path / "1.h5", tmp_path / "2.h5")
        simple(tmp_path / "3.h5", rows=0, batch=2)
        runs = gpulog.open_many(f"{tmp_path}/*")  # which matches the journals too
        V.extend(ramp(3, 2, 2, dtype="i2"))
    present = np.concatenate([ramp(3, 1, 2), np.full((3, 1, 2), np.nan)], axis=1)
    np.testing.assert_array_equal(runs.V, [present, present, np.nan * present])
    np.testing.assert_array_equal(runs.spikes.mean(["time", "neuron"]), [1, 1, np.nan])
    assert runs.trial.values.tolist() == [[0, 0, 0], [0, 0, 0], [-1, -1, -1]]


def test_trials_and_their_labels_lie_along_time(tmp_path):
    for number, odours in enumerate(["ab", "ab", "bac"]):
        with logger(tmp_path / f"{number}.h5") as log:
            V = log.create_array("V", 1)
            for odour in odours:
                V.append([0.0])
                with log.trial(odour=odour, dose=ord(odour)):
                    V.extend(np.full((2, 1), float(ord(odour))))
    same = gpulog.open_many(tmp_path / "[01].h5")
    assert same.trial.values.tolist() == [-1, 0, 0, -1, 1, 1]
    assert same.V.groupby("dose").mean(...).values.tolist() == [97, 98]
    runs = gpulog.open_many(tmp_path / "*.h5")
    assert ["".join(own) for own in runs.odour.values] == ["aabb", "aabb", "bbaacc"]
    np.testing.assert_array_equal(runs.dose, runs.V.where(runs.V > 0)[..., 0])


def test_exact_events_keep_their_times_and_fields(tmp_path):
    for number, times in enumerate([[1.5e-4], [0.2e-4, 2.7e-4]]):
        with logger(tmp_path / f"{number}.h5") as log:
            events = log.create_spikes("s", 2, ids=["p", "q"], exact=True, fields={"w": "f8"})
            events.extend_events(times, [1, 0][: len(times)], 3e-4, w=np.multiply(times, 2))
    runs = gpulog.open_many(tmp_path / "*.h5")
    np.testing.assert_array_equal(runs.s_time, [[1.5e-4, np.nan], [0.2e-4, 2.7e-4]])
    np.testing.assert_array_equal(runs.s_w, 2 * runs.s_time)
    assert runs.s_id.values.tolist() == [["q", ""], ["q", "p"]]
    assert runs.s.sum("neuron").values.tolist() == [[0, 1, 0], [1, 0, 1]]


def test_the_files_of_gpulog_run(tmp_path):
    for seed, size in ((1, 2), (2, 3)):
        (plan := tmp_path / "plan.yaml").write_text(
            "duration: 0.01\ntrials: {dose: [5, 50]}\nlpus:\n"
            f"  a: {{model: HodgkinHuxley, size: {size}, record: [V, spikes], stimulus: $dose}}\n"
        )
        cli_here("run", plan, "--device", "cpu", "--seed", seed, "-o", tmp_path / f"{seed}.h5")
    shutil.copy(tmp_path / "2.h5", tmp_path / "2.rank0.h5")
    runs = gpulog.open_many(tmp_path / "*.h5")
    along = {k: v.values.tolist() for k, v in runs.coords.items() if v.dims == ("run",)}
    size = "experiment.lpus.a.size"
    assert along == {"run": [0, 1], "file": ["1.h5", "2.h5"], "seed": [1, 2], size: [2, 3]} | {
        "experiment.seed": [1, 2]
    }
    assert runs.dose.values.tolist() == [5] * 100 + [50] * 100
    np.testing.assert_array_equal(runs.V, joined([tmp_path / "1.h5", tmp_path / "2.h5"], "V"))


def test_released_files_and_another_dt(tmp_path):
    for path in (ROOT / f"tests/format_{version}/closed.h5" for version in (1, 2, 3)):
        with gpulog.open(path) as recording:
            group = next(name for name in recording if name.endswith("/V")).rpartition("/")[0]
        pair = [path, path.with_name("crashed.h5")]
        V = gpulog.open_many(pair, group).V
        np.testing.assert_array_equal(V, joined(pair, "V", group).sel({V.dims[-1]: V[V.dims[-1]]}))
    fine = simple(tmp_path / "fine.h5", dt=DT / 10, rows=40, every=10)
    runs = gpulog.open_many([fine, simple(tmp_path / "coarse.h5")])
    np.testing.assert_array_equal(runs.V, [ramp(40, 2)[9::10], ramp(4, 2)])
    assert runs["dt"].values.tolist() == [DT / 10, DT]


def test_only_what_is_asked_for_is_read_from_the_files_that_were_seen(tmp_path, monkeypatch):
    paths = [simple(tmp_path / f"{n}.h5", shape=8, rows=64, chunkshape=(8, 2)) for n in range(3)]
    loaded, load = [], NodeSource.load

    def counting(source, numbers):
        loaded.append((os.path.basename(source._file.name), numbers))
        return load(source, numbers)

    monkeypatch.setattr(NodeSource, "load", counting)
    runs = gpulog.open_many(paths)
    assert float(runs.V.isel(run=1, time=20, neuron=5)) == ramp(64, 8)[20, 5]
    assert loaded == [("1.h5", (2, 2))]
    paths[2].unlink()
    simple(paths[2], shape=8, rows=64)
    with pytest.raises(OSError, match=r"2\.h5 has been replaced"):
        runs.V.load()


def test_more_files_than_descriptors(tmp_path):
    first = simple(tmp_path / "0.h5")
    for number in range(1, 100):
        shutil.copy(first, tmp_path / f"{number}.h5")
    gpulog.open_many(first).load()  # which imports all that it needs
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    room = len(os.listdir("/proc/self/fd")) + 20
    resource.setrlimit(resource.RLIMIT_NOFILE, (room, limits[1]))
    try:
        values = gpulog.open_many(tmp_path / "*.h5").V.compute(num_workers=4)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_array_equal(values, [ramp(4, 2)] * 100)
    assert values.file.values.tolist() == [f"{number}.h5" for number in range(100)]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"units": "V"}, "differ in units: '' in a.h5 and 'V' in b.h5"),
        ({"every": 1}, "between two rows: 0.0002 in a.h5 and 0.0001 in b.h5"),
        ({"t0": DT}, "by a part of a row: 0.0002 in a.h5 and 0.0003"),
        ({"over": "max"}, "over: None in a.h5 and 'max' in b.h5"),
        ({"ids": ["0", "1"]}, "ids: 'numbers' in a.h5 and 'text' in b.h5"),
        ({"batch": 2}, "axes: 'time, neuron' in a.h5 and 'time, batch, neuron' in b.h5"),
        ({"name": "a/I"}, "arrays: 'V' in a.h5 and 'I' in b.h5"),
        ({"name": "b/V"}, "b.h5: unknown LPU 'a'"),
    ],
)
def test_files_that_do_not_line_up_are_named(tmp_path, options, said):
    simple(tmp_path / "a.h5", every=2)
    simple(tmp_path / "b.h5", **{"every": 2} | options)
    with pytest.raises(ValueError, match=said):
        gpulog.open_many(tmp_path / "*.h5")


def test_wrong_arguments(tmp_path):
    path = simple(tmp_path / "[a].h5")
    assert gpulog.open_many(path).sizes["run"] == 1
    (tmp_path / "notes.txt").write_text("not a recording")
    for arguments, error, said in [
        ([tmp_path / "*.hdf"], FileNotFoundError, "no file matches"),
        ([tmp_path], ValueError, "is a folder"),
        ([[]], ValueError, "no file to open"),
        ([[path, path]], ValueError, "listed twice"),
        ([[path, tmp_path / "gone.h5"]], FileNotFoundError, "gone.h5"),
        ([tmp_path / "*"], OSError, "notes.txt is not an HDF5 file"),
        ([3], TypeError, "a pattern or a list of paths, not 3"),
        ([path, path], TypeError, "group must be"),
    ]:
        with pytest.raises(error, match=said):
            gpulog.open_many(*arguments)


def test_a_link_keeps_its_name(tmp_path):
    """As in git-annex, whose files are links to names that say nothing."""
    (tmp_path / "store").mkdir()
    (link := tmp_path / "dose_5.h5").symlink_to(target := simple(tmp_path / "store/f3a9"))
    runs = gpulog.open_many([link, simple(tmp_path / "dose_7.h5")])
    assert runs.file.values.tolist() == ["dose_5.h5", "dose_7.h5"]
    np.testing.assert_array_equal(runs.V[0], ramp(4, 2))
    with pytest.raises(ValueError, match="listed twice"):
        gpulog.open_many([link, target])
