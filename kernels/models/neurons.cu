// The CUDA entry: one thread for each neuron. The host defines MODEL, REAL and VARYING.
#include "advance.h"
#include "models.h"

extern "C" __global__ void __launch_bounds__(128) advance_neurons(const Job<MODEL, REAL> job) {
    const int64_t neuron = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (neuron < job.size) advance<VARYING>(job, neuron);
}
