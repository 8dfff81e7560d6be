"""Runs that versions 1 and 2 stored, in format_1/ and format_2/. Never rewrite those."""

import shutil

import numpy as np
import pytest
from support import ROOT, cli, cli_here, read, read_stock
from test_version_2 import SWEEP

import gpulog
from gpulog.experiment.runner import Run

EXPERIMENT = """
duration: 40 ms
compression: zlib
lpus:
  soma: {model: HodgkinHuxley, size: 2, stimulus: [10, 20]}
"""


def test_a_run_of_version_1_resumes(tmp_path):
    stored = ROOT / "tests/format_1/experiment.h5"
    path = shutil.copy(stored, tmp_path / "run.h5")
    (tmp_path / "run.yaml").write_text(EXPERIMENT)
    said = cli("run", "run.yaml", "--device", "cpu", "--resume", cwd=tmp_path).stdout
    assert "from 0.02" in said
    cells = gpulog.HodgkinHuxley(2, 1e-4, device="cpu")
    cells.run(400, [10, 20])
    voltages = read_stock(path, "soma/V")
    np.testing.assert_array_equal(voltages[:200], read(stored, "soma/V"))
    np.testing.assert_allclose(voltages[399], cells["V"], rtol=1e-9)  # processors round differently


@pytest.mark.parametrize(
    ("stored", "experiment", "step"),
    [("format_1/experiment.h5", EXPERIMENT, 200), ("format_2/sweep.h5", SWEEP, 30)],
    ids=["1", "2"],
)
def test_a_released_run_resumes_again_and_again(tmp_path, monkeypatch, stored, experiment, step):
    shutil.copy(ROOT / "tests" / stored, tmp_path / "run.h5")
    (tmp_path / "run.yaml").write_text(experiment)
    monkeypatch.chdir(tmp_path)
    run, save = ["run", "run.yaml", "--device", "cpu", "--checkpoint", "1 ms"], Run._save

    def fail_from(last):
        def failing(self):
            if self._done >= last:
                raise OSError("cut off")
            save(self)

        with monkeypatch.context() as patch:
            patch.setattr(Run, "_save", failing)
            assert "cut off" in cli_here(*run, "--resume", status=2).stderr

    for last in (step + 10, step + 10, step + 20):  # twice before any new checkpoint
        fail_from(last)
    assert f"from {(step + 10) / 1e4:g} s" in cli_here(*run, "--resume").stdout
    assert "(0 steps" in cli_here(*run, "--resume").stdout
    cli_here(*run, "-o", "whole.h5")
    with gpulog.open("run.h5") as resumed, gpulog.open("whole.h5") as whole:
        assert resumed.trials == whole.trials
        for name in ("soma/V", "soma/spikes", "_gpulog/stimulus/soma"):
            np.testing.assert_array_equal(resumed[name].times, whole[name].times)
        # Processors round differently.
        np.testing.assert_allclose(resumed["soma/V"], whole["soma/V"], rtol=1e-9, atol=1e-9)
