"""format_1/experiment.h5 is this experiment as version 1 ran it. Never rewrite it."""

import shutil

import numpy as np
from support import ROOT, cli, read, read_stock

import gpulog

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
