"""Prints the seconds of simulation, without compiling, and the number of spikes."""

import sys

import brian2
from brian2_equations import somas

brian2.set_device("cpp_standalone", directory=sys.argv[3])
group = somas(int(sys.argv[1]), "I = 10 : 1")
spikes = brian2.SpikeMonitor(group, record=False)
brian2.run(float(sys.argv[2]) * brian2.second)
print(brian2.device._last_run_time, spikes.count[:].sum())
