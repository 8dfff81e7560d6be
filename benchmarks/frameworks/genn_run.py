import sys
from pathlib import Path

import numpy as np
import pygenn

import gpulog
from benchmarks.frameworks.timing import DT, main, save

SIZE = 4000

model = pygenn.GeNNModel("float", "benchmark", backend="single_threaded_cpu")
model.dt, model.seed = 1000 * DT, 1
lif = {"C": 1.0, "TauM": 20.0, "Vrest": -65.0, "Vreset": -65.0, "Vthresh": -50.0}
lif |= {"Ioffset": 0.8, "TauRefrac": 2.0}  # about 17 spikes a second
start = {"V": np.linspace(-65, -50, SIZE), "RefracTime": 0.0}
neurons = model.add_neuron_population("a", SIZE, "LIF", lif, start)
neurons.spike_recording_enabled = True
model.build(str(Path(sys.argv[3]).parent))


def ours(steps, log):
    model.load(num_recording_timesteps=1)
    monitor = gpulog.genn.Monitor(model, log, {neurons: ["V", "spikes"]})
    for _ in range(steps):
        model.step_time()
        monitor.sample()
    model.unload()


def theirs(steps, path):
    model.load(num_recording_timesteps=steps)
    V, rows = neurons.vars["V"], []
    for _ in range(steps):
        model.step_time()
        V.pull_from_device()
        rows.append(V.values)
    model.pull_recording_buffers_from_device()
    times, ids = neurons.spike_recording_data[0]
    save(path, V=rows, spikes=ids + 1, times=times)
    model.unload()


main(ours=ours, theirs=theirs)
