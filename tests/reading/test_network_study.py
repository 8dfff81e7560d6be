"""The worked study prints what NumPy finds in its file."""

import re

import h5py
import numpy as np
from matplotlib import image
from support import ROOT, example

import gpulog

SOURCE = ROOT / "examples/network_study.py"


def test_the_study_runs_and_its_answers_are_right(tmp_path, capfd):
    example(SOURCE.name, cwd=tmp_path)
    said = capfd.readouterr().out.splitlines()
    with gpulog.open(tmp_path / "network.h5") as recording:
        trials = recording.trials
    with h5py.File(tmp_path / "network.h5") as file:
        events, excitation = file["ring/spikes"][:], file["ring/excitation"][:]
    # Each trial has 500 steps, after a pause of 300.
    trial, step = np.divmod(events["step"] - 1, 800)
    angles, contrasts = np.array([(own["angle"], own["contrast"]) for own in trials])[trial].T
    is_shown, cells = (angles == 90) & (step >= 300), events["column"]
    for line, contrast in zip(said, (0.25, 0.5, 1.0), strict=False):
        own = cells[is_shown & (contrasts == contrast)]
        best, worst = np.bincount(own // 20)[[8, 0]] / (20 * 3 * 0.25)
        assert re.findall(r"(\S+) Hz", line) == [f"{best:.2f}", f"{worst:.2f}"]
        assert best > 3 * worst
    own = is_shown & (cells >= 160) & (cells < 168)
    at_spikes = excitation[500 * trial[own] + step[own] - 300, cells[own] - 160]
    assert said[3] == f"excitation at a spike: {at_spikes.mean():.3f} mV"
    assert image.imread(tmp_path / "network.png").std() > 0.05


def test_the_page_quotes_the_example():
    quoted = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/study.md").read_text(), re.M | re.S)
    lines = {line.strip() for text in quoted for line in text.splitlines()}
    assert lines and lines <= set(map(str.strip, SOURCE.read_text().splitlines()))
