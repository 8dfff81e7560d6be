"""Plants faults in the write calls of child processes. See faults.c."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FAULT_MARKS = [
    pytest.mark.skipif(sys.platform != "linux", reason="faults are planted through LD_PRELOAD"),
    pytest.mark.timeout(3600),
]
KINDS = {"kill": 0, "tear": 1, "fail_once": 2, "stay_full": 3}


class Faults:
    def __init__(self, tmp_path, monkeypatch, config):
        self.folder, self.is_exhaustive = tmp_path / "disk", config.getoption("--all-faults")
        library, source = tmp_path / "faults.so", Path(__file__).with_name("faults.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-w", source, "-o", library, "-ldl"], check=True)
        self._plan = np.memmap(tmp_path / "plan", np.int64, "w+", shape=3)
        monkeypatch.setenv("LD_PRELOAD", str(library))
        monkeypatch.setenv("FAULT_FOLDER", str(self.folder))
        monkeypatch.setenv("FAULT_PLAN", str(tmp_path / "plan"))

    def arm(self, at=0, kind="kill"):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        self._plan[:] = 0, at, KINDS[kind]

    def disarm(self):
        self._plan[1] = 0

    def points(self, sample, seed):
        """Among the calls made since `arm`."""
        calls = np.arange(1, self._plan[0] + 1)
        print(f"{len(calls)} write calls")
        if self.is_exhaustive:
            return calls
        return [1, *np.random.default_rng(seed).choice(calls[1:], sample - 1, replace=False)]

    def was_reached(self):
        """The number of calls varies a little from run to run."""
        return self._plan[0] >= self._plan[1]
