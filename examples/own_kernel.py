"""A driver with its own PyCUDA kernel: leaky integrate-and-fire neurons, logged on every step."""

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
from pycuda import driver, gpuarray
from pycuda.compiler import SourceModule

import gpulog

NEURONS, STEPS, DT = 1000, 2000, 1e-4
KERNEL = """
__global__ void step(int size, double dt, const double* drive, double* V, int* fired) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= size) return;
    const double v = V[i] + dt / 0.02 * (drive[i] - V[i]);
    fired[i] = v > 15;
    V[i] = fired[i] ? 0 : v;
}
"""

step = SourceModule(KERNEL).get_function("step").prepare("idPPP")
drive = gpuarray.to_gpu(np.linspace(10, 40, NEURONS))
V = gpuarray.to_gpu(np.zeros(NEURONS))
fired = gpuarray.to_gpu(np.zeros(NEURONS, np.int32))
driver.Context.synchronize()
stream, grid, block = driver.Stream(), ((NEURONS + 127) // 128, 1), (128, 1, 1)

with gpulog.Logger("lamina.h5", DT, mode="w") as log:
    log.create_array("lamina/V", NEURONS, units="mV")
    log.create_array("lamina/mean_V", NEURONS, units="mV", reduce="mean", every=10)
    log.create_spikes("lamina/spikes", NEURONS)
    probe = log.probe({"lamina/V": V, "lamina/mean_V": V, "lamina/spikes": fired})
    for _ in range(STEPS):
        step.prepared_async_call(grid, block, stream, NEURONS, DT, drive.ptr, V.ptr, fired.ptr)
        probe.sample(stream)

with gpulog.open("lamina.h5") as recording:
    print(recording["lamina/V"], "and", len(recording["lamina/spikes"]), "spikes")
