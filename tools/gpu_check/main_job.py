"""The main job, from the command line to its plot and exports: 355 receptors and a staircase."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import reference
from matplotlib import image, pyplot

import gpulog
from benchmarks.main_job import DT, IDS, ODOURS, STEPS, write_inputs

SAMPLED = [0, 177, 354]  # the columns that are looked at closely
equal, close = np.testing.assert_array_equal, np.testing.assert_allclose


def timed(folder: Path, command: str) -> float:
    print("gpulog", command, flush=True)
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "gpulog", *command.split()], cwd=folder, check=True)
    return time.perf_counter() - began


def drive_error(run: h5py.Group, steps: int) -> float:
    """The largest difference from SciPy's I_drive, as a share of the peak."""
    times, errors = DT * np.arange(1, steps + 1), []
    assert run["I_drive"].shape == run["V"].shape == (steps, len(IDS))
    for column in SAMPLED:
        odours = run["binding_rate"][column] * ODOURS
        expected = reference.drive_at(times[9::10], odours, DT * STEPS / len(ODOURS))
        errors.append(np.abs(run["I_drive"][9::10, column] - expected).max() / expected.max())
    return float(np.max(errors))


def check_spikes(run: h5py.Group, times: np.ndarray, ids: np.ndarray) -> None:
    """They are the steps in which V rises through the threshold."""
    equal(np.unique(ids), IDS)
    for column in SAMPLED:
        is_above = np.r_[False, run["V"][:, column] >= 25]
        close(times[ids == IDS[column]], DT * (1 + np.flatnonzero(is_above[1:] > is_above[:-1])))


def check_plot(folder: Path, run: h5py.Group) -> None:
    assert image.imread(folder / "run.png").std() > 0.1, "the picture is blank"
    with gpulog.open(folder / "run.h5") as recording:
        panels = gpulog.plot(recording, ids=IDS[SAMPLED]).axes
    for name in ("I_drive", "V"):
        (panel,) = [axes for axes in panels if axes.get_ylabel().startswith(f"{name} (")]
        for line, column in zip(panel.lines, SAMPLED, strict=True):
            trace, (times, drawn) = run[name][:, column], line.get_data()
            equal([drawn.min(), drawn.max()], [trace.min(), trace.max()])
            close(times[drawn.argmax()], DT * (1 + trace.argmax()), atol=DT * len(trace) / 500)
    pyplot.close()


def check_neurodriver(path: Path, run: h5py.Group, times: np.ndarray, ids: np.ndarray) -> None:
    """By the arithmetic of Neurodriver's reader."""
    with h5py.File(path) as file:
        clock, spikes = dict(file["metadata"].attrs), file["spike_state"]
        close([clock["start_time"], clock["dt"] * clock["sample_interval"]], DT)
        close(clock["start_time"] + spikes["data/time"][:], times, rtol=0, atol=1e-9)
        equal(spikes["uids"][:].astype(int)[spikes["data/index"][:]], ids)
        for name in ("I_drive", "V"):
            equal(file[f"{name}/uids"][:].astype(int), IDS)
            equal(file[f"{name}/data"][::97], run[name][::97])
            equal(file[f"{name}/data"][-1], run[name][-1])


def check_sonata(path: Path, run: h5py.Group, times: np.ndarray, ids: np.ndarray) -> None:
    with h5py.File(path) as file:
        close(file["spikes/antenna/timestamps"][:] / 1e3, times, rtol=0, atol=1e-9)
        equal(file["spikes/antenna/node_ids"][:], ids)
        report, steps = file["report/antenna"], len(run["V"])
        start, stop, period = report["mapping/time"][:]
        close([start, period], 1e3 * DT, rtol=1e-9)
        assert int((stop - start) / period) == len(report["data"]) == steps
        equal(report["mapping/node_ids"][:], IDS)
        equal(report["data"][::97], run["V"][::97].astype(np.float32))


def run_and_check(folder: Path, device: str, steps: int, figures: dict[str, float]) -> None:
    write_inputs(folder)
    job = f"run antenna.gexf --input odour_staircase.h5 --dt {DT} -o run.h5 --device {device}"
    figures["simulated_seconds"] = steps * DT
    figures["run_seconds"] = timed(folder, job + f" --duration {steps * DT}" * (steps < STEPS))
    with gpulog.open(folder / "run.h5") as recording:
        spikes = recording["antenna/spikes"]
        times, ids = spikes.times, spikes.ids[spikes.columns]
    with h5py.File(folder / "run.h5") as file:
        run = file["antenna"]
        error = figures["I_drive_error"] = drive_error(run, steps)
        assert error < 1e-3, f"I_drive differs from SciPy's by {error:.2%} of its peak"
        figures["spikes"] = len(times)
        check_spikes(run, times, ids)
        figures["plot_seconds"] = timed(folder, "plot run.h5 -o run.png")
        check_plot(folder, run)
        for name, check in {"neurodriver": check_neurodriver, "sonata": check_sonata}.items():
            figures[f"{name}_seconds"] = timed(folder, f"export run.h5 --format {name} -o out.h5")
            check(folder / "out.h5", run, times, ids)
            (folder / "out.h5").unlink()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path, help="a JSON file to write")
    parser.add_argument("--seconds", type=float, default=STEPS * DT, help="of simulated time")
    parser.add_argument("--device", default="cuda")
    options, figures = parser.parse_args(), {}
    print("gpulog is", gpulog.__file__)
    try:
        with tempfile.TemporaryDirectory(dir=".") as folder:
            run_and_check(Path(folder), options.device, round(options.seconds / DT), figures)
    finally:
        options.figures.write_text(json.dumps(figures))
    print(", ".join(f"{name} {value:.3g}" for name, value in figures.items()))


if __name__ == "__main__":
    main()
