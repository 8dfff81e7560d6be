"""Builds one standalone project, and times one run of it until its results are on disk.

Usage: python -m benchmarks.frameworks.brian2_project DEVICE ours|theirs|none NEURONS STEPS FOLDER
[BUFFER_BYTES]
"""

import json
import os
import shutil
import sys
import time
from pathlib import Path

import brian2
import numpy as np

import gpulog
from benchmarks.frameworks.timing import DT, peak_mib
from gpulog.logger.lifetime import shared_writer

device, way, size, steps = sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])
folder, is_cuda = Path(sys.argv[5]).resolve(), device == "cuda_standalone"
if is_cuda:
    import brian2cuda  # noqa: F401

    brian2.prefs.devices.cuda_standalone.cuda_backend.extra_compile_args_nvcc += ["-std=c++17"]
brian2.set_device(device, build_on_run=False)
equations = "dV/dt = (drive - V) / (20*ms) : 1\ndrive : 1"
neurons = brian2.NeuronGroup(size, equations, "euler", threshold="V > 1", reset="V = 0")
neurons.drive = np.linspace(0.9, 1.5, size)
# With one weight for all, the order in which a GPU adds them does not matter.
synapses = brian2.Synapses(neurons, neurons, on_pre="V_post -= 0.002", delay=brian2.ms)
synapses.connect(j="(i + 997 * k) % N_post for k in range(1, 21)")
network, chosen = brian2.Network(neurons, synapses), range(0, size, 100) if is_cuda else None

if way == "ours":
    options = {"buffer_bytes": int(sys.argv[6])} if sys.argv[6:] else {}
    log = gpulog.Logger(folder / "run.h5", DT, **options)
    network.add(gpulog.brian2.Monitor(neurons, log, "a", "V", select=chosen))
    network.add(gpulog.brian2.Monitor(neurons, log, "a", "spikes"))
else:
    copy_status = 'std::ofstream("status") << std::ifstream("/proc/self/status").rdbuf();'
    brian2.device.insert_code("after_end", copy_status)
if way == "theirs":
    states = brian2.StateMonitor(neurons, "V", chosen or True)
    network.add(states, spikes := brian2.SpikeMonitor(neurons))
network.run(steps * DT * brian2.second)
brian2.device.build(str(project := folder / f"{device}_{way}"), run=False)
os.sync()

began = time.perf_counter()
brian2.device.run(with_output=False)
if way == "ours":
    log.close()
for file in (project / "results").iterdir():
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
figures = {"seconds": time.perf_counter() - began, "peak": peak_mib("self")}

if way == "ours":
    figures["peak"] += peak_mib(shared_writer().process.pid)
    with gpulog.open(folder / "run.h5") as recording:
        figures["found"] = [recording["a/V"][-1].sum(), len(recording["a/spikes"])]
    (folder / "run.h5").unlink()
else:
    figures["peak"] += int((project / "status").read_text().split("VmHWM:")[1].split()[0]) / 1024
if way == "theirs":
    file = project / "results" / brian2.device.get_array_filename(states.variables["V"])
    figures["found"] = [np.memmap(file, "float64")[-len(states.record) :].sum(), len(spikes.i)]
shutil.rmtree(project / "results")
print(json.dumps(figures))
