// Neurokernel's update_I: each neuron's current inputs, less its conductances' g (V - reverse).
#include <stdint.h>

// Neuron i reads the synapses sources[starts[i]] to sources[starts[i + 1] - 1].
struct Inputs {
    const int64_t *starts, *sources;
};

struct Job {
    int64_t size;
    const double *synapses, *V, *reverse;
    double* I;
    Inputs currents, conductances;
};

extern "C" __global__ void sum_inputs(const Job job) {
    const int64_t neuron = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (neuron >= job.size)
        return;
    double inward = 0;
    double outward = 0;
    for (int64_t k = job.currents.starts[neuron]; k < job.currents.starts[neuron + 1]; ++k)
        inward += job.synapses[job.currents.sources[k]];
    for (int64_t k = job.conductances.starts[neuron]; k < job.conductances.starts[neuron + 1]; ++k)
        outward += job.synapses[job.conductances.sources[k]] * (job.V[neuron] - job.reverse[k]);
    job.I[neuron] = inward - outward;
}
