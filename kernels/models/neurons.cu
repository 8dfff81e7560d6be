// The CUDA entry: one thread for each neuron. The host puts a model's header before this, and
// defines NEURON, REAL, VARYING and MAY_BE_NOISY.
#include "advance.h"

extern "C" __global__ void __launch_bounds__(128) advance_neurons(const Job<NEURON, REAL> job) {
    const int64_t neuron = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (neuron < job.size) advance<VARYING>(job, neuron);
}
