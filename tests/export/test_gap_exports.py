"""Gaps and stamps in each export, as its real consumer reads them."""

import h5py
import libsonata
import numpy as np
import nwbinspector
import pandas
import protocol
import pynwb
import pytest
from protocol import COUNTS, IN_TRIALS, ODOUR, STRETCHES, TRIALS, V, kept, times, train
from support import DT, logger, read_stock
from test_exports import exported, exported_saying
from test_neurodriver import as_neurodriver_reads, neurodriver_file

import gpulog
from gpulog.export.job import FORMATS

equal = np.testing.assert_array_equal
either_stamp = pytest.mark.parametrize("stamp", ["end", "start"])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-14, atol=1e-14)


@pytest.mark.parametrize(
    ("stamp", "spike_stamp", "every", "t0"),
    [
        ("end", "end", 1, 0.0),
        ("start", "start", 1, 0.0),
        ("end", "start", 3, 86400.0),
        ("start", "end", 3, 0.7),
    ],
)
def test_nwb_has_true_times_and_each_trials_own_rows(
    path, monkeypatch, stamp, spike_stamp, every, t0
):
    monkeypatch.setattr("gpulog.export.nwb._TIMES_AT_ONCE", 5)
    protocol.write(path, stamp, spike_stamp, every, t0)
    (output,), said = exported_saying(path, "nwb", "out.nwb")
    table = "trials" if stamp == spike_stamp else f"trials_stamp_{stamp}"
    assert said.endswith(f"a/I, a/V are in the table {table}") if table != "trials" else not said
    with pynwb.NWBHDF5IO(output) as io:
        nwb = io.read()
        assert nwb.acquisition["a_I"].timestamps is None
        close(nwb.acquisition["a_V"].timestamps, times(kept(IN_TRIALS, stamp, every), stamp, t0))
        for unit in range(2):
            close(nwb.units.get_unit_obs_intervals(unit), t0 + np.array(STRETCHES) * DT)
        for number, ends in enumerate(TRIALS):
            rows = np.arange(*ends)
            limits = [nwb.trials[key][number] for key in ("start_time", "stop_time")]
            for unit in range(2):
                found = nwb.units.get_unit_spike_times(unit, in_interval=limits)
                close(found, train(rows, unit, spike_stamp, t0))
            start, stop = (nwb.intervals[table][key][number] for key in ("start_time", "stop_time"))
            for name, values in {"a_V": V[kept(rows, stamp, every)], "a_I": ODOUR[rows]}.items():
                at = np.asarray((series := nwb.acquisition[name]).get_timestamps())
                equal(series.data[:][(start <= at) & (at <= stop)], values)
        assert nwb.trials["start_time"][0] >= 0
    if not t0:
        assert not pynwb.validate(path=output)
        level = "BEST_PRACTICE_VIOLATION"
        found = nwbinspector.inspect_nwbfile(output, importance_threshold=level)
        assert not [message.message for message in found]


def test_nwb_says_when_each_neuron_was_observed(path):
    with logger(path) as log:
        own = {"t0": 0, "stamp": "start"}
        log.create_spikes("a/spikes", 2, start=4 * DT, stop=8 * DT, **own).extend(COUNTS)
        log.create_spikes("b/spikes", 1, **own).skip_to(9 * DT)
        log.create_spikes("c/spikes", 2, **own).extend(COUNTS)
        (late := log.create_array("a/V", 2, **own)).skip_to(50 * DT)
        late.extend(V[50:])
    with pynwb.NWBHDF5IO(exported(path, "nwb", "out.nwb")[0]) as io:
        nwb = io.read()
        observed = [np.rint(own / DT).tolist() for own in nwb.units["obs_intervals"][:]]
        assert observed == [[[4, 8]], [[4, 8]], [], [[0, 59]], [[0, 59]]]
        close([nwb.acquisition["a_V"].starting_time, nwb.acquisition["a_V"].rate], [0.005, 1e4])


def test_nwb_observes_a_foreign_spike_that_lies_after_the_last_step(path):
    neurodriver_file(path, 1.0, [0, DT, 49.3 * DT])
    with pynwb.NWBHDF5IO(exported(path, "nwb", "out.nwb")[0]) as io:
        close(io.read().units.get_unit_obs_intervals(0)[0, 1], 1 + 49.3 * DT)


def test_nwb_names_an_array_whose_times_lie_outside_its_trial(path):
    with logger(path) as log:
        arrays = [log.create_array(name, 2, t0=t0) for name, t0 in {"V": 0, "W": 1}.items()]
        for _ in range(2):
            with log.trial():
                for array in arrays:
                    array.extend(V)
    assert "steps that V got in one have times outside" in exported_saying(path, "nwb", "o.nwb")[1]


@either_stamp
def test_csv_lists_the_gaps(path, stamp):
    said = exported_saying(protocol.write(path, stamp, every=3), "csv", "out")[1]
    v, spikes, gaps = (
        pandas.read_csv(path.parent / f"out/{name}.csv") for name in ("a/V", "a/spikes", "gaps")
    )
    close(v["time (s)"], times(kept(IN_TRIALS, stamp, 3), stamp))
    close(spikes["time (s)"][spikes.id == 1], train(IN_TRIALS, 1, stamp))
    assert gaps["array"].tolist() == ["a/V"] * 2 + ["a/spikes"] * 2 and "gaps.csv" in said
    close(gaps[["start (s)", "stop (s)"]], np.array([(16, 30), (38, 51)] * 2) * DT)


def test_csv_keeps_an_array_that_is_called_gaps(path):
    with logger(path) as log:
        (fired := log.create_ragged("gaps", int, t0=1, stamp="start")).append([7])
        fired.skip_to(2)
        fired.append([8, 9])
    own, gaps = (pandas.read_csv(file).to_numpy().tolist() for file in exported(path, "csv", "out"))
    assert (own, gaps) == ([[1, 7], [2, 8], [2, 9]], [["gaps", 1.0001, 2]])


@either_stamp
def test_sonata_has_a_population_for_each_stretch(path, stamp):
    (output,), said = exported_saying(protocol.write(path, stamp, every=3), "sonata", "out.h5")
    assert "a/V has gaps" in said and "a/spikes has gaps" in said
    reports, spikes = libsonata.SomaReportReader(output), libsonata.SpikeReader(output)
    assert sorted(reports.get_population_names()) == ["a_0", "a_1", "a_2", "a_I"]
    for number, ends in enumerate(STRETCHES):
        frame, rows = reports[f"a_{number}"].get(), kept(range(*ends), stamp, 3)
        equal(frame.data, V[rows].astype("f4"))
        close(frame.times, 1e3 * times(rows, stamp))
        found = [at for _, at in spikes[f"a_{number}"].get([1])]
        close(found, 1e3 * train(np.arange(*ends), 1, stamp))
        with h5py.File(output) as file:
            close(file[f"spikes/a_{number}/recorded_time"], 1e3 * DT * np.array(ends))


@either_stamp
@pytest.mark.parametrize("pauses", [["V"], ["spikes"], ["V", "spikes"]], ids="+".join)
def test_neurodriver_has_a_file_for_each_stretch_and_they_merge_again(path, stamp, pauses):
    outputs = exported(protocol.write(path, stamp, every=3, pauses=pauses), "neurodriver", "out.h5")
    rows = {name: IN_TRIALS if name in pauses else np.arange(59) for name in ("V", "spikes")}
    files = [as_neurodriver_reads(output) for output in outputs]
    at, values = (np.concatenate([f["V"][part] for f in files if "V" in f]) for part in (1, 2))
    close(at, times(kept(rows["V"], stamp, 3), stamp))
    equal(values, V[kept(rows["V"], stamp, 3)])
    spikes = [file["spike_state"] for file in files if "spike_state" in file]
    assert len(spikes) == (3 if "spikes" in pauses else 1)
    expected = train(rows["spikes"], 1, stamp)
    close(np.concatenate([when[who == 1] for _, when, who in spikes]), expected)
    with gpulog.open(gpulog.merge(outputs, path.with_stem("back"))) as back:
        close(back["V"].times, at)
        close(back["spike_state"].sel(ids="1").times, expected)
        gaps = [(16, 30), (38, 51)] if "spikes" in pauses else []
        close(back["spike_state"].gaps, np.array(gaps) * DT)


@pytest.mark.parametrize("name", ["V", "spikes"])
def test_neurokernel_refuses_a_gap(path, name):
    protocol.write(path, "end", pauses=[name])
    with pytest.raises(ValueError, match=f"a/{name} has gaps, and Neurokernel's format"):
        exported(path, "neurokernel", "new/out.h5")
    assert list(path.parent.iterdir()) == [path]


@either_stamp
def test_gaps_at_the_ends_or_between_two_rows_split_nothing(path, stamp):
    with logger(path) as log:
        v = log.create_array("V", 2, stamp=stamp, every=4)
        spikes = log.create_spikes("spikes", 2, stamp=stamp)
        for array, rows in ((v, V[10:13]), (spikes, COUNTS[10:30])):
            array.skip_to(10 * DT)
            array.extend(rows)
        v.skip_to(15 * DT)
        v.extend(V[15:30])
        for array in (v, spikes):
            array.skip_to(50 * DT)
    outputs, said = exported_saying(path, "neurokernel", "out.h5")
    equal(read_stock(outputs[0], "array"), V[rows := kept(range(10, 30), stamp, 4)])
    equal(read_stock(outputs[1], "array"), COUNTS[10:30])
    for first in times([rows[0], 10], stamp):
        assert f"its rows start at {first:.12g} s" in said


@either_stamp
def test_returnns_sequences_end_at_the_gaps(path, stamp):
    from returnn.datasets.hdf import HDFDataset

    with logger(path) as log:
        log.create_array("a/I", 1, stamp=stamp, ahead=True).extend(ODOUR)
        log.create_array("a/V", 2, stamp=stamp).extend(V)
        spikes = log.create_spikes("a/spikes", 2, stamp=stamp, t0=0)
        for first, last in STRETCHES:
            spikes.skip_to(first * DT)
            spikes.extend(COUNTS[first:last])
    (output,), said = exported_saying(path, "returnn", "out.h5")
    assert "of a/I, a/V only 32 samples" in said
    dataset = HDFDataset(files=[str(output)])
    dataset.initialize()
    dataset.init_seq_order(1)
    dataset.load_seqs(0, dataset.num_seqs)
    assert dataset.num_seqs == 3
    for number, (first, last) in enumerate(STRETCHES):
        assert dataset.get_tag(number) == f"a@{times(first, stamp):.12g}s"
        for key, values in {"data": ODOUR, "V": V, "spikes": COUNTS}.items():
            equal(dataset.get_data(number, key), values[first:last].astype("f4"))


@pytest.mark.parametrize("name", FORMATS)
def test_a_parameters_changes_stop_no_export(path, name):
    with logger(path) as log:
        (cells := gpulog.HodgkinHuxley(2, DT, device="cpu")).record(log, "a", ["I", "V"])
        for value in (120, 100, [1, 2]):
            cells["gNa"] = value
            cells.run(5, 0)
    outputs, said = exported_saying(path, name, "out")
    if name == "csv":
        assert sorted(output.stem for output in outputs) == ["I", "V", "gNa"]
        changes = pandas.read_csv(path.parent / "out/a/parameter_changes/gNa.csv")
        close(changes, [[5 * DT, 100], [10 * DT, 1], [10 * DT, 2]])
    else:
        assert "no place for a/parameter_changes/gNa" in said and "gaps" not in said
