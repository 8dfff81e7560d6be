"""A GeNN network that is reset for each of two trials, and recorded in one file."""

import numpy as np
import pygenn

import gpulog

model = pygenn.GeNNModel("float", "cortex")  # on a GPU, if GeNN was built for one
model.dt = 0.1  # ms
lif = {"C": 1.0, "TauM": 20.0, "Vrest": -65.0, "Vreset": -65.0, "Vthresh": -50.0}
lif |= {"Ioffset": 1.0, "TauRefrac": 2.0}
neurons = model.add_neuron_population("cortex", 100, "LIF", lif, {"V": -65.0, "RefracTime": 0.0})
neurons.spike_recording_enabled = True
synapses = model.add_synapse_population(
    "recurrent",
    "SPARSE",
    neurons,
    neurons,
    pygenn.init_weight_update("StaticPulse", {}, {"g": 0.05}),
    pygenn.init_postsynaptic("ExpCurr", {"tau": 5.0}),
    pygenn.init_sparse_connectivity("FixedProbability", {"prob": 0.1}),
)
model.build()
model.load(num_recording_timesteps=1)  # the monitor takes each step's spikes at once

with gpulog.Logger("cortex.h5", model.dt / 1000, mode="w") as log:
    activity = gpulog.genn.Monitor(model, log, {neurons: ["V", "spikes"]}, units="mV")
    weights = gpulog.genn.Monitor(model, log, {synapses: ["g"]}, units="nA", every=1000)
    for start in (-65, -55):
        model.timestep = 0
        neurons.vars["V"].values = start + np.linspace(0, 4, 100)
        neurons.vars["V"].push_to_device()
        with log.trial(start_mV=start):
            for _ in range(1000):
                model.step_time()
                activity.sample()
                weights.sample()
