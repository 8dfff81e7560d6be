"""Runs dose_response.yaml, and plots the model's peak currents beside those of a real cell."""

import subprocess
import sys
from pathlib import Path

from matplotlib import pyplot

import gpulog

# From Dougherty, Wright and Yew (2005), PNAS 102:10415: the dose in uM, and the peak in pA.
RECORDED = {5: 21.7, 10: 39.6, 20: 48.9, 50: 65.6, 100: 77.9, 300: 89.6}

experiment = Path(__file__).with_suffix(".yaml")
command = ["gpulog", "run", experiment, "--overwrite", "-o", "dose_response.h5"]
subprocess.run([sys.executable, "-m", *command], check=True)

with gpulog.open("dose_response.h5") as recording:
    by_dose = recording["receptor/I_drive"].per_trial().squeeze("neuron").swap_dims(trial="dose")
peaks = by_dose.max("time")

figure, (currents, curve) = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for dose, peak in zip(peaks.dose.values, peaks.values, strict=True):
    currents.plot(by_dose.time, by_dose.sel(dose=dose), label=f"{dose} uM")
    print(f"{dose:4} uM: {peak:.2f} pA in the model, {RECORDED[dose]} pA recorded")

currents.set(title="A pulse of odour from 0.2 to 1.2 s", xlabel="time (s)", ylabel="current (pA)")
curve.plot(peaks.dose, peaks, "k.-", label="model")
curve.plot(list(RECORDED), list(RECORDED.values()), "o", label="recorded (Dougherty et al. 2005)")
curve.set(title="Dose and response", xscale="log", xlabel="dose (uM)", ylabel="peak current (pA)")
currents.legend(frameon=False, ncols=2, loc="upper right")
curve.legend(frameon=False)
figure.savefig("dose_response.png", dpi=120)
print("wrote dose_response.png")
