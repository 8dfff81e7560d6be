"""A Brian2CUDA simulation, of which the spikes and 50 voltages go from the GPU to the disk."""

import brian2
import brian2cuda  # noqa: F401
import numpy as np
from brian2 import ms, mV

import gpulog

brian2.set_device("cuda_standalone")
# CUDA 13 refuses the C++11 that Brian2CUDA asks for.
brian2.prefs.devices.cuda_standalone.cuda_backend.extra_compile_args_nvcc += ["-std=c++17"]
neurons = brian2.NeuronGroup(
    1000,
    "dv/dt = (drive - v) / (20*ms) : volt\ndrive : volt",
    threshold="v > 15*mV",
    reset="v = 0*mV",
    method="exact",
)
neurons.drive = np.linspace(10, 40, 1000) * mV

with gpulog.Logger("cortex.h5", brian2.defaultclock.dt, mode="w") as log:
    voltages = gpulog.brian2.Monitor(neurons, log, "cortex", "v", select=range(0, 1000, 20))
    spikes = gpulog.brian2.Monitor(neurons, log, "cortex", "spikes")
    brian2.run(100 * ms)
