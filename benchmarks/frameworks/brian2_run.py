import brian2

import gpulog
from benchmarks.frameworks.timing import DRIVE, DT, SIZE, main, save

brian2.prefs.codegen.target = "cython"


def population():
    """Fixed names let Brian2 find its compiled code again."""
    equations = "dV/dt = (drive - V) / (20*ms) : 1\ndrive : 1"
    neurons = brian2.NeuronGroup(
        SIZE, equations, "euler", threshold="V > 1", reset="V = 0", name="a"
    )
    neurons.drive = DRIVE
    return neurons


def ours(steps, log):
    monitor = gpulog.brian2.Monitor(neurons := population(), log, "a", ["V", "spikes"])
    brian2.Network(neurons, monitor).run(steps * DT * brian2.second)


def theirs(steps, path):
    states = brian2.StateMonitor(neurons := population(), "V", True, name="states")
    spikes = brian2.SpikeMonitor(neurons, name="fired")
    brian2.Network(neurons, states, spikes).run(steps * DT * brian2.second)
    save(path, V=states.variables["V"].get_value(), spikes=spikes.i[:] + 1, times=spikes.t_[:])


main(ours=ours, theirs=theirs)
