"""A Brian2 network that is restored for each of three trials, and recorded in one file."""

import brian2
from brian2 import ms, mV

import gpulog

neurons = brian2.NeuronGroup(
    100,
    "dv/dt = (drive - v) / (20*ms) : volt\ndrive : volt",
    threshold="v > 15*mV",
    reset="v = 0*mV",
    method="exact",
)

with gpulog.Logger("cortex.h5", brian2.defaultclock.dt, mode="w") as log:
    monitor = gpulog.brian2.Monitor(neurons, log, "cortex", ["v", "spikes"])
    network = brian2.Network(neurons, monitor)
    network.store()
    for drive in (10, 20, 40):
        network.restore()
        neurons.drive = drive * mV
        with log.trial(drive_mV=drive):
            network.run(100 * ms)
