"""Opens a logger for a simulator in C or CUDA, which then logs its steps by itself.

Usage: python c_driver.py c_simulator.c|cuda_simulator.cu
"""

import ctypes
import subprocess
import sys

import gpulog

NEURONS, STEPS, DT = 1000, 2000, 1e-4

source = sys.argv[1]
on_gpu = source.endswith(".cu")
compiler = ["nvcc", "-Xcompiler", "-fPIC"] if on_gpu else ["cc", "-fPIC"]
options = ["-O2", "-shared", f"-I{gpulog.get_include()}", "-o", "simulator.so"]
subprocess.run([*compiler, *options, source], check=True)

simulate = ctypes.CDLL("./simulator.so").simulate
simulate.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_double
simulate.restype = ctypes.c_char_p

with gpulog.Logger("lamina.h5", DT, mode="w") as log:
    V = log.create_array("lamina/V", NEURONS, units="mV")
    spikes = log.create_spikes("lamina/spikes", NEURONS)
    if on_gpu:
        V.prepare_device()
        spikes.prepare_device()
    if failure := simulate(V.handle, spikes.handle, STEPS, DT):
        raise RuntimeError(failure.decode())

with gpulog.open("lamina.h5") as recording:
    print(recording["lamina/V"], "and", len(recording["lamina/spikes"]), "spikes")
