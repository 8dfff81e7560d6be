// Runs any model for many steps, with its state in registers. See gpulog/neurons/job.py.
#pragma once
#include "model.h"

#ifdef __CUDACC__
#define EACH_FIELD UNROLL  // registers have no addresses to loop over
#else
#define EACH_FIELD NO_UNROLL
#endif

template <class T>
struct Field {
    T* data;  // null for a parameter that all neurons share, or a variable that nobody keeps
    int64_t stride;
    alignas(8) T shared;
};

// The steps first, first + every, ... before `end` go to successive rows.
struct Output {
    void* rows;
    int64_t first, every, end;
};

template <template <class> class Model, class T>
struct Job {
    using Neuron = Model<Real<T>>;
    static constexpr int PARAMETERS = CountsOf<Neuron>::PARAMETERS, VARIABLES = CountsOf<Neuron>::VARIABLES;

    int64_t size, steps;  // no steps: only settle the states and find what is derived
    double dt;
    int64_t steps_done;
    NoiseSource noise;
    Field<T> input;
    int64_t input_step_stride;
    Output outputs[VARIABLES + 2];  // then the input and the spikes
    Field<T> fields[PARAMETERS + VARIABLES + 1];  // the parameters, the variables and the last input
    Field<int32_t> last_spikes;
    FaultMarks* faults;
    int64_t checks_input;  // on a GPU, where the host has not seen it
    double input_low, input_high;
};

// Copies between a neuron's fields and an array of them. Loops then run over the array, and since
// nothing takes the neuron's address, the compiler is free to keep it in registers.
template <bool INTO_NEURON, class real>
struct Copy : Visitor {
    real *parameters, *variables;
    INLINE void parameter(real& value, const Declaration&) { if (INTO_NEURON) value = *parameters++; }
    INLINE void variable(real& value, const Declaration&) { INTO_NEURON ? value = *variables++ : *variables++ = value; }
    template <class Part> INLINE void part(Part& part) { visit_all(part.model(), *this); }
};

// Lanes beyond `count` repeat the last neuron, and are never stored.
template <class T>
INLINE Real<T> load(const T* from, int64_t stride, int count) {
    Lanes<T> lanes;
    if (stride == 1 && count == lanes.COUNT)
        for (int i = 0; i < lanes.COUNT; ++i) lanes.values[i] = from[i];
    else
        for (int i = 0; i < lanes.COUNT; ++i) lanes.values[i] = from[(i < count ? i : count - 1) * stride];
    return same_bits<Real<T>>(lanes);
}

template <class To, class T>
INLINE void store(const Real<T>& value, To* to, int64_t stride, int count) {
    const auto lanes = same_bits<Lanes<T>>(value);
    if (stride == 1 && count == lanes.COUNT)
        for (int i = 0; i < lanes.COUNT; ++i) to[i] = To(lanes.values[i]);
    else
        for (int i = 0; i < count; ++i) to[i * stride] = To(lanes.values[i]);
}

template <class To, class T>
INLINE void keep(const Real<T>& value, const Field<To>& field, int64_t first, int count) {
    if (field.data) store(value, field.data + first * field.stride, field.stride, count);
}

template <class To, class T>
INLINE void record(const Real<T>& value, const Output& output, int step, int64_t size, int64_t first, int count) {
    if (step >= int(output.end) || step < int(output.first)) return;
    unsigned row = step - int(output.first);
    if (output.every != 1) {
        if (row % unsigned(output.every)) return;
        row /= unsigned(output.every);
    }
    To* const to = static_cast<To*>(output.rows) + row * size + first;
    store(value, to, 1, count);
#ifndef __CUDACC__
    // Rows lie too far apart for the processor to foresee, and a store that misses stalls all after it.
    for (int i = 0; i <= Real<T>::LANES; i += 64 / sizeof(To)) __builtin_prefetch(to + size + i, 1);
#endif
}

// Advances the neurons from `first` on that fit one real. A parameter whose bit in VARIES is
// clear is known to be shared, so that a GPU needs no register for it.
template <uint64_t VARIES, template <class> class Model, class T>
INLINE void advance(const Job<Model, T>& job, int64_t first) {
    using real = Real<T>;
    using Task = Job<Model, T>;
    const int count = real::LANES == 1 || job.size - first >= real::LANES ? real::LANES : int(job.size - first);
    Stepper<typename Task::Neuron, real> neuron;
    real fields[Task::PARAMETERS + Task::VARIABLES], *const variables = fields + Task::PARAMETERS;
    EACH_FIELD for (int i = 0; i < Task::PARAMETERS + Task::VARIABLES; ++i) {
        const Field<T>& field = job.fields[i];
        const bool varies = (i >= 64 || i >= Task::PARAMETERS || (VARIES >> i % 64 & 1)) && field.data;
        fields[i] = varies ? load(field.data + first * field.stride, field.stride, count) : real(field.shared);
    }
    Copy<true, real>{{}, fields, variables}.part(neuron);
    neuron.start({job.dt, job.steps_done, {job.noise.key, job.noise.first_neuron + first, job.noise.is_on}, job.steps == 0});

    real input = job.input.shared, spikes = 0;
    [[maybe_unused]] SpikeCheck<T> check;
    for (int step = 0; step < job.steps; ++step) {
        if (job.input.data && (step == 0 || job.input_step_stride)) {
            const T* row = job.input.data + step * job.input_step_stride;
            input = job.input.stride ? load(row + first * job.input.stride, job.input.stride, count) : real(*row);
        }
        spikes = neuron.template step<CHECKS_SPIKES>(input);
        if constexpr (CHECKS_SPIKES) spikes = check.checked(spikes);
        Copy<false, real>{{}, fields, variables}.part(neuron);
        EACH_FIELD for (int i = 0; i < Task::VARIABLES; ++i)
            record<T>(variables[i], job.outputs[i], step, job.size, first, count);
        record<T>(input, job.outputs[Task::VARIABLES], step, job.size, first, count);
        record<SpikeCount>(spikes, job.outputs[Task::VARIABLES + 1], step, job.size, first, count);
    }

    Copy<false, real>{{}, fields, variables}.part(neuron);
    EACH_FIELD for (int i = 0; i < Task::VARIABLES; ++i) keep(variables[i], job.fields[Task::PARAMETERS + i], first, count);
    if (job.steps == 0) return;
    keep(input, job.fields[Task::PARAMETERS + Task::VARIABLES], first, count);
    keep(spikes, job.last_spikes, first, count);
    if constexpr (CHECKS_SPIKES) check.report(job, first, count);
}
