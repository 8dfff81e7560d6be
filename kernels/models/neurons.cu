// The CUDA entry: one thread for each neuron. The host puts a model's header before this, and
// defines NEURON, REAL, VARYING and MAY_BE_NOISY.
#include "advance.h"

using NeuronJob = Job<NEURON, REAL>;

// The first step whose input is outside the model's range, or else the number of steps.
INLINE int first_stray_step(const NeuronJob& job, int64_t neuron) {
    const REAL low = REAL(job.input_low);
    const REAL high = REAL(job.input_high);
    const int rows = job.input_step_stride ? int(job.steps) : 1;
    for (int step = 0; step < rows; ++step) {
        const REAL input = job.input.data[step * job.input_step_stride + neuron * job.input.stride];
        if (!(low <= input && input <= high)) return step;
    }
    return int(job.steps);
}

// The rows are logged before the host hears of the fault, so they must not look like results.
INLINE void void_results(const NeuronJob& job, int64_t neuron, int first_step) {
    constexpr int VARIABLES = NeuronJob::VARIABLES;
    const Real<REAL> nothing = NAN;
    const Real<REAL> no_spikes = 0;
    for (int step = first_step; step < job.steps; ++step) {
        EACH_FIELD for (int i = 0; i < VARIABLES; ++i)
            record<REAL>(nothing, job.outputs[i], step, job.size, neuron, 1);
        record<SpikeCount>(no_spikes, job.outputs[VARIABLES + 1], step, job.size, neuron, 1);
    }
    EACH_FIELD for (int i = 0; i < VARIABLES; ++i)
        keep(nothing, job.fields[NeuronJob::PARAMETERS + i], neuron, 1);
    keep(no_spikes, job.last_spikes, neuron, 1);
}

extern "C" __global__ void __launch_bounds__(128) advance_neurons(const NeuronJob job) {
    const int64_t neuron = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (neuron >= job.size) return;
    advance<VARYING>(job, neuron);
    // Apart from the steps, so that it takes none of their time or registers.
    if (!job.checks_input) return;
    const int step = first_stray_step(job, neuron);
    if (step == job.steps) return;
    mark_fault(job.faults->stimulus, job.steps_done + step, job.size, neuron);
    void_results(job, neuron, step);
}
