"""Records a CUDA graph of 100 steps of leaky integrate-and-fire neurons.

PyCUDA has no graphs, so this captures one with the CUDA driver's own calls. In Torch or CuPy, use
the library's capture and launch in their places.
"""

import ctypes

import numpy as np
import pycuda.autoprimaryctx  # noqa: F401
from pycuda import driver, gpuarray
from pycuda.compiler import SourceModule

import gpulog

NEURONS, STEPS, STEPS_IN_GRAPH, DT = 1000, 2000, 100, 1e-4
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

cuda, handle = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(stream.handle)
captured, graph = ctypes.c_void_p(), ctypes.c_void_p()


def check(code):
    if code:
        raise RuntimeError(f"CUDA error {code}")


with gpulog.Logger("lamina.h5", DT, mode="w") as log:
    log.create_array("lamina/V", NEURONS, units="mV")
    log.create_array("lamina/mean_V", NEURONS, units="mV", reduce="mean", every=10)
    log.create_spikes("lamina/spikes", NEURONS)
    probe = log.probe({"lamina/V": V, "lamina/mean_V": V, "lamina/spikes": fired})

    check(cuda.cuStreamBeginCapture_v2(handle, 0))
    for _ in range(STEPS_IN_GRAPH):  # nothing runs yet, and no step counts
        step.prepared_async_call(grid, block, stream, NEURONS, DT, drive.ptr, V.ptr, fired.ptr)
        probe.sample(stream)
    check(cuda.cuStreamEndCapture(handle, ctypes.byref(captured)))
    check(cuda.cuGraphInstantiateWithFlags(ctypes.byref(graph), captured, ctypes.c_uint64()))

    for _ in range(STEPS // STEPS_IN_GRAPH):
        with probe.replay(stream):  # waits for room, and counts the steps
            check(cuda.cuGraphLaunch(graph, handle))

with gpulog.open("lamina.h5") as recording:
    print(recording["lamina/V"], "and", len(recording["lamina/spikes"]), "spikes")
