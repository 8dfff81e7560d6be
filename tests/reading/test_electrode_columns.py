"""The columns of a matrix in `reduce`, in every reader, export, merge and copy."""

import json

import h5py
import libsonata
import numpy as np
import pynwb
import pytest
from support import DT, cli_here, logger, ramp, read

import gpulog

equal = np.testing.assert_array_equal
ROWS, WEIGHTS = ramp(8, 3), ramp(3, 3) ** 2  # as many electrodes as neurons; all sums are exact
FIELD, ELECTRODES = ROWS @ WEIGHTS.T, ["electrode 0", "electrode 1", "electrode 2"]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    with logger(path := tmp_path_factory.mktemp("electrodes") / "run.h5") as log:
        V, current = log.create_array("a/V", 3, reduce=WEIGHTS), log.create_array("a/I", 3)
        spikes = log.create_spikes("a/spikes", 3)
        many = log.create_array("b/lfp", 3, reduce=ramp(12, 3))
        for array in (V, current, many):
            array.extend(ROWS)
        spikes.extend(ROWS % 2 == 0)
    return path


def weights_of(path, name):
    with h5py.File(path) as file:
        return file[file[name].attrs["gpulog_weights"]][:]


def test_readers_label_them_as_electrodes(recorded):
    with gpulog.open(recorded) as recording:
        field = recording["a/V"]
        assert field.ids.tolist() == ELECTRODES
        equal(field.sel(ids=["electrode 2"])[:], FIELD[:, 2:])
        with pytest.raises(ValueError, match="has no id 2"):
            field.sel(ids=[2])
        dataset = recording.to_xarray("a")
        assert (dataset.V.dims, dataset.I.dims) == (("time", "electrode"), ("time", "neuron"))
    assert "12 electrodes" in cli_here("info", recorded).stdout


def test_plots_name_them_and_keep_them_when_neurons_are_chosen(recorded):
    with gpulog.open(recorded) as recording:
        panels = {axes.get_ylabel(): axes for axes in gpulog.plot(recording, "a", ids=[1]).axes}
        (heat_map,) = gpulog.plot(recording, "b").axes
    assert [text.get_text() for text in panels["V"].get_legend().texts] == ELECTRODES
    equal(panels["V"].lines[2].get_ydata(), FIELD[:, 2])
    assert heat_map.get_ylabel() == "electrode"


def test_exports_keep_them_apart_from_the_neurons(recorded, tmp_path):
    for form, output in {"sonata": "out.h5", "nwb": "out.nwb", "csv": "out.csv"}.items():
        cli_here("export", recorded, "--format", form, "-o", tmp_path / output)
    reports = libsonata.SomaReportReader(tmp_path / "out.h5")
    assert libsonata.SpikeReader(tmp_path / "out.h5").get_population_names() == ["a"]
    assert sorted(reports.get_population_names()) == ["a_I", "a_V", "b_lfp"]
    equal(reports["a_V"].get(node_ids=[2]).data, FIELD[:, 2:])
    with pynwb.NWBHDF5IO(tmp_path / "out.nwb") as io:
        nwb = io.read()
        equal(nwb.acquisition["a_V"].data[:], FIELD)
        assert list(nwb.processing["ids"]["a_V"]["electrode"][:]) == ELECTRODES
    (table,) = tmp_path.glob("*a_V*.csv")
    assert table.read_text().splitlines()[0].split(",")[1:] == ELECTRODES


def test_a_value_that_is_not_finite_is_found_at_its_electrode(path):
    with logger(path) as log:
        log.create_array("lfp", 2, reduce=[[1, 1], [1e308, 1e308]]).append(np.ones(2))
    assert "inf at electrode 1, t" in cli_here("info", path, "--check", status=1).stdout
    report = json.loads(cli_here("info", path, "--check", "--json", status=1).stdout)
    assert report["not_finite"][0]["electrode"] == 1


def test_a_copy_of_some_neurons_keeps_all_electrodes_and_their_weights(recorded, path):
    gpulog.copy(recorded, path, names="a", ids=[1], stop=4 * DT)
    equal(read(path, "a/I"), ROWS[:4, 1:2])
    equal(read(path, "a/V"), FIELD[:4])
    equal(weights_of(path, "a/V"), WEIGHTS)
    with logger(path, mode="a") as log:
        log.create_array("a/V", 3, reduce=WEIGHTS).extend(ROWS[4:])
    equal(read(path, "a/V"), FIELD)


def test_the_same_numbers_in_another_shape_are_other_weights(path):
    weights = {"wide": ramp(2, 6), "tall": ramp(4, 3)}
    with logger(path) as log:
        for name, own in weights.items():
            log.create_array(name, own.shape[1], reduce=own)
    for name, own in weights.items():
        equal(weights_of(path, name), own)


def test_merge_adds_the_shares_of_ranks_and_joins_runs(tmp_path):
    def part(name, ids, first, weights=WEIGHTS):
        with logger(path := tmp_path / f"{name}.h5") as log:
            options = {"ids": ids, "t0": first * DT, "reduce": weights[:, ids]}
            log.create_array("lfp", len(ids), **options).extend(ROWS[first : first + 4, ids])
        return path

    shares = [part("left", [2, 0], 0), part("right", [1], 0)]
    early = gpulog.merge(shares, tmp_path / "early.h5")
    whole = gpulog.merge([part("late", [2, 0, 1], 4), early], tmp_path / "all.h5", virtual=True)
    equal(read(whole, "lfp"), FIELD)
    equal(weights_of(whole, "lfp"), WEIGHTS[:, [2, 0, 1]])
    with pytest.raises(ValueError, match="the number of electrodes is 3 and 1"):
        gpulog.merge([shares[0], part("fewer", [1], 0, WEIGHTS[:1])], tmp_path / "no.h5")
    with pytest.raises(ValueError, match="the weights of their reductions differ"):
        gpulog.merge([early, part("other", [2, 0, 1], 4, -WEIGHTS)], tmp_path / "no.h5")
