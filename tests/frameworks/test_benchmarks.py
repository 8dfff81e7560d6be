import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "verdicts"),
    [
        ("adapters.torch", 3),
        ("adapters.jax", 4),
        ("adapters.brian2", 3),
        ("analysis.bins", 2),
        ("answers", 6),
        ("adapters.multi_step", 3),
    ],
)
def test_the_benchmarks_work_at_a_small_size(tmp_path, name, verdicts):
    command = [sys.executable, "-m", "benchmarks", name, "--small"]
    command += ["--frameworks", sys.executable, "--folder", tmp_path]
    assert subprocess.check_output(command, cwd=ROOT, text=True).count("=>") == verdicts
