"""Noisy Brian2 trials that may be killed at any moment. Run it again, and it goes on."""

import tempfile
from pathlib import Path

import brian2
from brian2 import ms, mV

import gpulog

DRIVES = (15, 20, 40)  # in mV, one for each trial
brian2.prefs.codegen.target = "numpy"  # Cython's random state is valid in one process only
brian2.seed(1)
neurons = brian2.NeuronGroup(
    100,
    "dv/dt = (drive - v) / (20*ms) + mV * xi / ms**0.5 : volt\ndrive : volt",
    threshold="v > 15*mV",
    reset="v = 0*mV",
    method="euler",
)


def state_of(network):
    with tempfile.TemporaryDirectory() as folder:
        network.store(filename=(file := Path(folder, "state")))
        return file.read_bytes()


def bring_back(network, state):
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "state")).write_bytes(state)
        network.restore(filename=file, restore_random_state=True)


with gpulog.Logger("noisy.h5", brian2.defaultclock.dt, mode="resume") as log:
    monitor = gpulog.brian2.Monitor(neurons, log, "cortex", ["v", "spikes"])
    network = brian2.Network(neurons, monitor)
    network.store("start")
    if log.restored:
        bring_back(network, log.restored["network"])
    for trial in range(log.restored["trial"] if log.restored else 0, len(DRIVES)):
        neurons.drive = DRIVES[trial] * mV
        with log.trial(drive_mV=DRIVES[trial]):
            while network.t < 99 * ms:
                network.run(25 * ms)
                log.checkpoint({"trial": trial, "network": state_of(network)})
                print(f"{log.time:.3f} s are safe", flush=True)
        network.restore("start")
    log.checkpoint({"trial": len(DRIVES), "network": state_of(network)})
