"""Prints the seconds of the compiled program. Its cascade takes Euler steps of 0.1 ms."""

import os
import subprocess
import sys
import time

import brian2
import numpy as np
from brian2_equations import CASCADE, somas

size, steps, folder = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
step = 0.1 * brian2.ms
brian2.set_device("cpp_standalone", build_on_run=False)
brian2.prefs.devices.cpp_standalone.openmp_threads = 2
cilia = brian2.NeuronGroup(size, CASCADE, method="euler", dt=step)
cilia.CaCaM, cilia.binding_rate = 1e-5, np.linspace(0, 1, size)
group = somas(size, "I = drive + 10 : 1\ndrive : 1 (linked)")
group.drive = brian2.linked_var(cilia, "I_drive")
currents = brian2.StateMonitor(cilia, "I_drive", record=True, dt=step)
voltages = brian2.StateMonitor(group, "V", record=True, dt=step)
brian2.run(steps * step)
brian2.device.build(directory=folder, run=False)
began = time.perf_counter()
subprocess.run(["./main", "--results_dir", "results/"], cwd=folder, check=True)
seconds = time.perf_counter() - began
name = brian2.device.get_array_filename(currents.variables["I_drive"])
np.save(f"{folder}/last.npy", np.memmap(os.path.join(folder, "results", name), float, "r")[-size:])
print(seconds)
