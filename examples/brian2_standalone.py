"""A Brian2 standalone project that is compiled once, and run for each of three trials."""

import brian2
from brian2 import ms, mV

import gpulog

brian2.set_device("cpp_standalone", build_on_run=False)
neurons = brian2.NeuronGroup(
    100,
    "dv/dt = (drive - v) / (20*ms) : volt\ndrive : volt",
    threshold="v > 15*mV",
    reset="v = 0*mV",
    method="exact",
)

with gpulog.Logger("cortex.h5", brian2.defaultclock.dt, mode="w") as log:
    monitor = gpulog.brian2.Monitor(neurons, log, "cortex", ["v", "spikes"])
    brian2.run(100 * ms)
    brian2.device.build(run=False)
    for drive in (10, 20, 40):
        with log.trial(drive_mV=drive):
            brian2.device.run(run_args={neurons.drive: drive * mV})
