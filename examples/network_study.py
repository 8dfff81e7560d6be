"""A study of a spiking network, from the protocol to the figure. docs/study.md goes through it."""

import itertools

import numpy as np
import xarray
from matplotlib import pyplot

import gpulog

DT, PAUSE, STIMULUS, BIN = 5e-4, 0.15, 0.25, 0.025  # in seconds
ANGLES, CONTRASTS, REPEATS = [0, 45, 90, 135], [0.25, 0.5, 1.0], 3
WATCHED = range(160, 168)  # cells that prefer 90 degrees, whose inputs are recorded
random = np.random.default_rng(1)

# The network: leaky integrate-and-fire neurons, each of which prefers one angle.
kind = np.repeat(["E", "I"], [320, 80])
preferred = np.r_[np.arange(320) // 20, np.arange(80) // 5] * 180 / 16
likeness = np.cos(np.radians(2 * (preferred[:, None] - preferred)))
weights = (random.random((400, 400)) < 0.2) * np.where(kind[:, None] == "E", 1 + likeness, 6.0)
np.fill_diagonal(weights, 0)
V, excitation, inhibition = np.full(400, -60.0), np.zeros(400), np.zeros(400)  # in mV


def step(drive):
    """Returns who has fired."""
    V[:] += DT / 0.02 * (-70 - V + drive + excitation - inhibition) + random.normal(0, 0.3, 400)
    fired = V > -50
    V[fired] = -65
    excitation[:] += weights[fired & (kind == "E")].sum(axis=0) * 1.2 - DT / 0.003 * excitation
    inhibition[:] += weights[fired & (kind == "I")].sum(axis=0) * 0.9 - DT / 0.006 * inhibition
    return fired


# The protocol: every angle at every contrast, in a random order, each after a pause.
protocol = list(itertools.product(ANGLES, CONTRASTS)) * REPEATS
random.shuffle(protocol)
with gpulog.Logger("network.h5", DT, mode="w") as log:
    spikes = log.create_spikes("ring/spikes", 400, coords={"kind": kind, "preferred": preferred})
    inputs = {
        log.create_array(f"ring/{name}", 400, units="mV", select=WATCHED): values
        for name, values in {"excitation": excitation, "inhibition": inhibition}.items()
    }
    for angle, contrast in protocol:
        for _ in range(round(PAUSE / DT)):
            spikes.append(step(16))
        drive = 16 + 10 * contrast * (1 + np.cos(np.radians(2 * (preferred - angle))))
        with log.trial(angle=angle, contrast=contrast):
            for _ in range(round(STIMULUS / DT)):
                spikes.append(step(drive))
                for array, values in inputs.items():  # the pauses are gaps in these
                    array.append(values)

# The answers.
with gpulog.open("network.h5") as recording:
    excitatory = recording["ring/spikes"].sel(where={"kind": "E"})
    hertz = excitatory.per_trial(BIN, where={"angle": 90}, window=(-0.05, 0.3)) / BIN
    response = hertz.sel(neuron=hertz.preferred == 90).mean("neuron").groupby("contrast").mean()
    during = hertz.sel(time=slice(0, STIMULUS)).mean("time")
    tuning = during.groupby("contrast").mean().groupby("preferred").mean()

    trains, triggered = recording["ring/spikes"].sel(ids=WATCHED).trains(), {}
    for name in ("excitation", "inhibition"):
        trace = recording[f"ring/{name}"]
        by_cell = [trace.sel(ids=cell).around(trains[cell], 0.03, 0.02) for cell in WATCHED]
        pieces = xarray.concat([own.squeeze("neuron", drop=True) for own in by_cell], "event")
        triggered[name] = pieces.sel(event=pieces.angle == 90).mean("event")

# The figure.
figure, panels = pyplot.subplots(1, 3, figsize=(11, 3.4), layout="constrained")
response.plot.line(x="time", ax=panels[0], drawstyle="steps-mid", add_legend=False)
panels[0].axvspan(0, STIMULUS, color="0.94", zorder=0)
panels[0].set(title="Cells that prefer 90°, shown 90°", xlabel="time (s)", ylabel="rate (Hz)")
tuning.plot.line(x="preferred", ax=panels[1], marker=".")
panels[1].set(title="Excitatory cells, shown 90°", xlabel="preferred angle (°)", ylabel="rate (Hz)")
for (name, average), colour in zip(triggered.items(), ["tab:red", "black"], strict=True):
    panels[2].plot(1000 * average.time, average - average.mean(), color=colour, label=name)
panels[2].axvline(0, color="0.8", zorder=0)
panels[2].set(title="Input around a cell's spike", xlabel="time (ms)", ylabel="from the mean (mV)")
panels[2].legend()
figure.savefig("network.png", dpi=110)

for contrast in CONTRASTS:
    best, worst = tuning.sel(contrast=contrast, preferred=[90, 0]).values
    print(f"contrast {contrast:4}: {best:.2f} Hz if 90 degrees is preferred, {worst:.2f} Hz if 0")
for name, average in triggered.items():
    print(f"{name} at a spike: {average.sel(time=0).item():.3f} mV")
print("wrote network.h5 and network.png")
