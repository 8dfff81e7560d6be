"""Batches and trials in the exports."""

import warnings

import h5py
import numpy as np
import nwbinspector
import pandas
import pynwb
import pytest
import study
from study import COUNTS, IDS, ODOUR, TRIALS, V
from support import DT, cli_here, logger

from gpulog.export.job import FORMATS

equal = np.testing.assert_array_equal


def exported(path, name, output, *flags, status=0):
    with warnings.catch_warnings(action="always"):
        return cli_here("export", path, "--format", name, "-o", output, *flags, status=status)


def values_in(folder):
    """Of every exported file, in a form that == compares. NWB's dates and ids differ anyway."""
    found = {}
    for file in (file for file in folder.rglob("*") if file.is_file()):
        if file.suffix == ".csv":
            found[file.name] = file.read_text()
            continue
        with h5py.File(file) as opened:
            opened.visit((names := []).append)
            for name in names:
                if isinstance(item := opened[name], h5py.Dataset) and item.dtype.kind in "iuf":
                    found[file.name, name] = item[()].tolist()
    return found


@pytest.mark.parametrize("name", FORMATS)
def test_a_member_is_exported_as_if_it_had_been_recorded_alone(tmp_path, path, name):
    with logger(alone := tmp_path / "alone.h5") as log:
        log.create_array("a/V", 4, ids=IDS).extend(V[:, 1])
        log.create_spikes("a/spikes", 4, ids=IDS).extend(COUNTS[:, 1])
        log.create_array("a/I", 1).extend(ODOUR)
    study.write(path, trials=[])
    exported(alone, name, tmp_path / "expected/out.nwb")
    said = exported(path, name, output := tmp_path / "found/out.nwb", status=2).stderr
    assert f"batch of 3, and the {name} export has no batch axis" in said and "--batch" in said
    assert "choose from 0 to 2" in exported(path, name, output, "--batch", 3, status=2).stderr
    assert "has none" in exported(alone, name, output, "--batch", 0, status=2).stderr
    assert not output.parent.exists()
    exported(path, name, output, "--batch", 1)
    assert values_in(output.parent) == values_in(tmp_path / "expected") != {}


def check_trials(table, start, stop, odour, moved=0):
    steps = np.add([[a, b] for a, b, _ in TRIALS], moved)
    np.testing.assert_allclose(table[[start, stop]], steps * DT)
    assert table["odour"].tolist() == ["cineole", odour, "cineole"]
    equal(table["dose"], [5, 0.5, np.nan])
    equal(table["blank"].to_numpy(), [False, True, False], strict=True)


def test_nwb_has_a_trials_table(tmp_path, path):
    exported(study.write(path), "nwb", output := tmp_path / "out.nwb", "--batch", 0)
    with pynwb.NWBHDF5IO(output) as io:
        table = io.read().trials.to_dataframe()
    check_trials(table, "start_time", "stop_time", "=1+1", moved=[0.02, 0.01])
    assert table["id_"].tolist() == ["", '[1, "a"]', ""]
    assert not pynwb.validate(path=output)
    messages = nwbinspector.inspect_nwbfile(output, importance_threshold="BEST_PRACTICE_VIOLATION")
    assert not [message for message in messages if message.object_name == "trials"]


def test_csv_has_a_file_of_trials(tmp_path, path):
    exported(study.write(path), "csv", tmp_path / "out", "--batch", 0)
    check_trials(pandas.read_csv(tmp_path / "out/trials.csv"), "start (s)", "stop (s)", "'=1+1")


def test_returnns_sequences_end_with_the_trials(tmp_path, path):
    output = tmp_path / "out.h5"
    said = exported(study.write(path), "returnn", output, "--batch", 0, "--window", 20 * DT).stderr
    with h5py.File(output) as file:
        equal(file["seqLengths"][:, 0], [14, 16, 6, 20, 4])
    assert "has no place for the trials" in said
