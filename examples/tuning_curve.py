"""From a recording with trials to a tuning curve and a peri-stimulus time histogram (PSTH)."""

import numpy as np
from matplotlib import pyplot

import gpulog

DT, BIN = 1e-4, 0.025
ONSET, OFFSET, END = 0.25, 0.75, 1.75  # of the odour and of the trial, in seconds
DOSES = [0, 10, 30, 100, 300, 1000]  # in uM

receptors = gpulog.OlfactoryReceptor(50, DT, noise=2)
with gpulog.Logger("tuning.h5", DT, mode="w") as log:
    receptors.record(log, "antenna", "spikes")
    for dose in DOSES * 3:
        receptors.reset()
        with log.trial(dose=dose):
            receptors.run(round(ONSET / DT), 0.0)
            receptors.run(round((OFFSET - ONSET) / DT), dose)
            receptors.run(round((END - OFFSET) / DT), 0.0)

with gpulog.open("tuning.h5") as recording:
    # By dose, bin and neuron. A silent neuron has its column too.
    hertz = recording["antenna/spikes"].per_trial(BIN).groupby("dose").mean() / BIN
responses = hertz.sel(time=slice(ONSET, OFFSET)).mean("time")

figure, (tuning, psth) = pyplot.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
for dose, colour in zip(DOSES, pyplot.cm.viridis(np.linspace(0, 0.9, len(DOSES))), strict=True):
    rate = hertz.sel(dose=dose).mean("neuron")
    psth.step(rate.time - ONSET, rate, where="mid", color=colour, label=f"{dose} uM")
    print(f"{dose:5} uM: {responses.sel(dose=dose).mean().item():.1f} Hz")

tuning.plot(DOSES, responses, color="0.85", linewidth=0.6)
tuning.plot(DOSES, responses.mean("neuron"), "ko-", label="mean of the neurons")
tuning.set_xscale("symlog", linthresh=10)
tuning.set(title="Tuning curve", xlabel="dose (uM)", ylabel="rate during the odour (Hz)")
psth.axvspan(0, OFFSET - ONSET, color="0.93", zorder=0)
psth.set(title="PSTH", xlabel="time from the odour's onset (s)", ylabel="mean rate (Hz)")
psth.set_xlim(-ONSET, 1.5)
tuning.legend(frameon=False)
psth.legend(frameon=False, fontsize="small", loc="upper right", ncols=3)
figure.savefig("tuning.png", dpi=120)
print("wrote tuning.h5 and tuning.png")
