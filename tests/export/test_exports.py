"""Each export, as its real consumer reads it."""

import os
import shutil
import time
import warnings

import h5py
import libsonata
import numpy as np
import nwbinspector
import pandas
import pynwb
import pytest
import tables
from support import DT, ROOT, cli, copy_as_crashed, logger, python, refusal

import gpulog
from gpulog.export.job import FORMATS, export

equal, close = np.testing.assert_array_equal, np.testing.assert_allclose
RANDOM = np.random.default_rng(0)
V, ODOUR, COUNTS = (
    RANDOM.normal(0, 30, (40, 3)),
    RANDOM.random((40, 3)),
    RANDOM.poisson(0.3, (40, 3)),
)
COUNTS[:, 1] = 0
IDS, TIMES = [71, 9, 300], 0.5 + np.arange(1, 41) * DT
TRAINS = [np.repeat(TIMES, COUNTS[:, column]) for column in range(3)]


def write(path, lpus=("antenna",), ids=IDS):
    with logger(path) as log:
        for lpu in lpus:
            own = {"ids": ids, "t0": 0.5}
            log.create_array(f"{lpu}/V", 3, units="mV", every=2, **own).extend(V)
            log.create_array(f"{lpu}/I", 3, units="uM", **own).extend(ODOUR)
            log.create_spikes(f"{lpu}/spikes", 3, **own).extend(COUNTS)
    return path


def exported_saying(path, name, output, **options):
    """The files, and the warnings as one text."""
    with gpulog.open(path) as recording, warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        outputs = export(recording, name, path.parent / output, **options)
    return outputs, "\n".join(str(w.message) for w in said if w.category is UserWarning)


def exported(path, name, output, **options):
    return exported_saying(path, name, output, **options)[0]


def test_nwb(path):
    (output,) = exported(write(path, ["antenna", "palp"]), "nwb", "out.nwb")
    with pynwb.NWBHDF5IO(output) as io:
        nwb = io.read()
        series, units = nwb.acquisition["palp_V"], nwb.units.to_dataframe()
        close(series.get_data_in_units(), V[1::2] / 1000)
        close(series.get_timestamps(), TIMES[1::2])
        assert (series.unit, nwb.processing["ids"]["palp_V"]["neuron"][:].tolist()) == (
            "volts",
            IDS,
        )
        assert (units.neuron.tolist(), units.lpu.tolist()) == (
            2 * IDS,
            ["antenna"] * 3 + ["palp"] * 3,
        )
        for found, expected in zip(units.spike_times, 2 * TRAINS, strict=True):
            close(found, expected)
    assert pynwb.validate(path=output) == []
    serious = nwbinspector.inspect_nwbfile(output, importance_threshold="CRITICAL")
    assert [message.message for message in serious] == []


@pytest.mark.parametrize(("ids", "nodes"), [(IDS, IDS), (["b", "a", "é"], [0, 1, 2])])
def test_sonata(path, ids, nodes):
    (output,) = exported(write(path, ids=ids), "sonata", "out.h5")
    report = libsonata.SomaReportReader(output)["antenna"]
    assert (report.data_units, report.time_units, report.get_node_ids()) == ("mV", "ms", nodes)
    spikes = libsonata.SpikeReader(output)["antenna"]
    assert spikes.sorting == "by_time"
    for column, node in enumerate(nodes):
        frame = report.get([node])
        equal(frame.data[:, 0], V[1::2, column].astype("f4"))
        close(frame.times, 1e3 * TIMES[1::2])
        close([at for _, at in spikes.get([node])], 1e3 * TRAINS[column])
    equal(
        libsonata.SomaReportReader(output)["antenna_I"].get([nodes[0]]).data[:, 0],
        ODOUR[:, 0].astype("f4"),
    )


def test_returnn(path):
    from returnn.datasets.hdf import HDFDataset

    (output,) = exported(write(path), "returnn", "out.h5", window=16 * DT)
    dataset = HDFDataset(files=[str(output)])
    dataset.initialize()
    dataset.init_seq_order(1)
    dataset.load_seqs(0, dataset.num_seqs)
    assert [len(dataset.get_data(n, "data")) for n in range(dataset.num_seqs)] == [8, 8, 4]
    expected = {"data": ODOUR[1::2], "V": V[1::2], "spikes": COUNTS.reshape(20, 2, 3).sum(1)}
    for key, values in expected.items():
        equal(np.concatenate([dataset.get_data(n, key) for n in range(3)]), values.astype("f4"))
    assert (dataset.labels["V"], dataset.get_tag(1)) == (["71", "9", "300"], "antenna@0.5018s")


def test_csv(path):
    ids = ["=1+1", 'say "a,b"', "@é"]
    with logger(write(path, ids=ids), mode="a") as log:
        log.create_table("notes", [("text", "S9"), ("at", "f4", 2)], t0=0).append(
            (b"-cmd", [0.1, -2])
        )
        log.create_ragged("fired", int, t0=0).extend([[4, 5], [], [6]])
    cli("export", path, "--format", "csv", "-o", folder := path.parent / "tables")
    v, spikes, notes, fired = (
        pandas.read_csv(folder / f"{name}.csv", engine="python")
        for name in ("antenna/V", "antenna/spikes", "notes", "fired")
    )
    shown = ["'=1+1", 'say "a,b"', "'@é"]
    assert list(v) == ["time (s)", *(f"{label} (mV)" for label in shown)]
    equal(v.to_numpy()[:, 1:], V[1::2])
    close(v["time (s)"], TIMES[1::2])
    for label, train in zip(shown, TRAINS, strict=True):
        close(spikes["time (s)"][spikes.id == label], train)
    assert notes.to_dict("records") == [
        {"time (s)": DT, "text": "'-cmd", "at[0]": 0.1, "at[1]": -2}
    ]
    assert fired.to_numpy().tolist() == [[DT, 4], [DT, 5], [0.0003, 6]]


def test_neurokernel(path):
    outputs = exported(write(path), "neurokernel", "out.h5")
    assert [output.name for output in outputs] == ["out_gpot.h5", "out_I.h5", "out_spike.h5"]
    for output, expected in zip(outputs, (V[1::2], ODOUR, COUNTS), strict=True):
        with tables.open_file(output) as file:
            np.testing.assert_array_equal(
                file.root.array.read(), expected.astype(float), strict=True
            )


def test_neurodriver(path):
    first, second = exported(write(path), "neurodriver", "out.h5")
    with h5py.File(first) as file, h5py.File(second) as other:
        about = file["metadata"].attrs
        close(
            about["start_time"] + np.arange(20) * about["dt"] * about["sample_interval"],
            TIMES[1::2],
        )
        equal(file["V/data"], V[1::2])
        equal(other["I/data"], ODOUR)
        assert (
            file["V/uids"][:].tolist()
            == file["spike_state/uids"][:].tolist()
            == [b"71", b"9", b"300"]
        )
        times = about["start_time"] + file["spike_state/data/time"][:]
        close(times[file["spike_state/data/index"][:] == 2], TRAINS[2])


@pytest.mark.parametrize("name", FORMATS)
def test_silence_exports_and_nothing_is_replaced(path, name):
    with logger(path) as log:
        log.create_array("I", ()).extend(np.ones(4))
        log.create_spikes("spikes", 2).extend(np.zeros((4, 2), bool))
    outputs = exported(path, name, "out")
    before = sorted(path.parent.rglob("*"))
    assert all(output.stat().st_size for output in outputs)
    with pytest.raises(ValueError, match="exists"):
        exported(path, name, "out")
    assert sorted(path.parent.rglob("*")) == before


def test_a_missing_library_names_its_extra(path):
    code = "import sys; sys.modules['pynwb'] = None; from gpulog.cli import main; main()"
    done = python(code, "export", write(path), "--format", "nwb", "-o", path.with_suffix(".nwb"))
    assert done.returncode == 2 and "gpulog[nwb]" in done.stderr and done.stderr.count("\n") == 1
    assert "did you mean 'sonata'" in refusal("export", path, "--format", "sonta", "-o", "x")


@pytest.mark.parametrize(
    ("name", "arrays", "subject", "message"),
    [
        ("sonata", ["a/I_drive", "a_I/drive"], None, "a_I/drive .* is taken"),
        ("nwb", ["a/I_drive", "a_I/drive"], None, "a_I/drive .* is taken"),
        ("neurodriver", ["a/metadata"], None, "a/metadata .* is taken"),
        ("nwb", ["a/V"], {"age": 3}, "subject does not fit"),
    ],
)
def test_what_a_format_has_no_place_for_is_named(path, name, arrays, subject, message):
    with logger(path) as log:
        log.attrs["subject"] = subject
        for array in arrays:
            log.create_array(array, 3).extend(V)
    with pytest.raises(ValueError, match=message):
        exported(path, name, "out.h5")


def nwb_start(path):
    (output,) = exported(path, "nwb", f"{path.stem}.nwb")
    with pynwb.NWBHDF5IO(output) as io:
        return io.read().session_start_time.timestamp()


def test_nwb_starts_when_the_run_did_through_continuing_recovery_and_merging(path):
    before = time.time()
    with logger(path) as log:
        after = time.time()
        log.create_array("V", 3).extend(V)
        log.flush()
        crashed = copy_as_crashed(path, path.with_stem("crashed"))
    logger(path, mode="a").close()
    recovered = gpulog.recover(crashed, path.with_stem("recovered"))
    merged = gpulog.merge([write(path.with_stem("later")), path], path.with_stem("merged"))
    for file in (path, crashed, recovered, merged):
        os.utime(file, (after + 3600, after + 3600))
        assert before <= nwb_start(file) <= after


def test_nwb_finds_the_start_of_a_file_that_does_not_state_it(path):
    shutil.copy(ROOT / "tests/format_1/closed.h5", path)
    with tables.open_file(path) as file:
        made = file.get_node("/_gpulog/marker")._get_obj_timestamps().ctime
    assert nwb_start(path) == made


@pytest.mark.parametrize("subject", [{}, {"species": "Drosophila melanogaster"}])
def test_nwb_is_compressed_and_says_whether_dandi_lacks_a_species(path, subject):
    wide = np.arange(300 * 1100 * 2).reshape(300, 1100, 2) % 7  # chunks are cut on two axes
    with logger(path) as log:
        log.attrs["subject"] = subject
        log.create_array("wide", (1100, 2), int).extend(wide)
        log.create_array("on", 3, bool, t0=0).extend(V > 0)
        log.create_spikes("spikes", 3, t0=0).extend(COUNTS)
    (output,), said = exported_saying(path, "nwb", "out.nwb")
    assert output.stat().st_size < wide.nbytes / 10
    with pynwb.NWBHDF5IO(output) as io:
        nwb = io.read()
        equal(nwb.acquisition["wide"].data[:], wide)
        equal(nwb.acquisition["on"].data[:], V > 0)
        assert nwb.units.spike_times.data.compression == "gzip"
    dandi = nwbinspector.inspect_nwbfile(
        output, config=nwbinspector.load_config("dandi"), importance_threshold="CRITICAL"
    )
    lacks = any("species" in message.message for message in dandi)
    assert lacks == ("DANDI needs a species" in said) == (not subject)


def test_nwb_groups_spikes_that_come_in_many_blocks(path, monkeypatch):
    monkeypatch.setattr("gpulog.reading.spikes._EVENTS_AT_ONCE", 4)
    (output,) = exported(write(path), "nwb", "out.nwb")
    with pynwb.NWBHDF5IO(output) as io:
        for found, expected in zip(io.read().units["spike_times"][:], TRAINS, strict=True):
            close(found, expected)


@pytest.mark.parametrize("name", FORMATS)
def test_what_an_export_leaves_out_is_named(path, name):
    with logger(path) as log:
        cells = gpulog.OlfactoryReceptor(3, DT, device="cpu")
        cells.record(log, "lpu", ["I", "V"])
        cells.run(4, 1.0)
        log.create_table("trials", [("n", int)], t0=0).append((1,))
        log.create_ragged("fired", int, t0=0).append([1])
        log.write("gain", 2)
    with h5py.File(path, "r+") as file:
        file["lpu/added"] = np.ones(2)
    said = exported_saying(path, name, "out")[1]
    named = said.partition("has no place for ")[2].split(", ")
    expected = {"gain", "trials", "fired", "lpu/added"}
    held = {"csv": {"trials", "fired"}, "neurokernel": {"lpu/added"}}.get(name, set())
    assert set(named) == expected - held


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("csv", "antenna/spikes has no line for the neurons that never spiked: 9"),
        ("returnn", "of antenna/I only 20 samples are exported"),
        ("neurokernel", "start at 0.5002 s and are 0.0002 s apart, and that its columns are 71, 9"),
    ],
)
def test_times_and_ids_that_a_format_loses_are_named(path, name, words):
    assert words in exported_saying(write(path), name, "out")[1]


@pytest.mark.parametrize("name", ["sonata", "returnn"])
def test_a_value_beyond_float32_is_refused(path, name):
    with logger(path) as log:
        log.create_array("I", 1).append(np.ones(1))
        log.create_array("V", 1).append(np.full(1, 1e39))
    with pytest.raises(ValueError, match="V has values too large for the float32"):
        exported(path, name, "out")
    assert list(path.parent.iterdir()) == [path]
