// Runs any model for many steps, with its state in registers. See gpulog/neurons/job.py.
//
// A model has structures `p` and `x` of reals, in the order of its table, and two functions:
// prepare(dt, settle), and step(input), which returns the number of spikes.
#pragma once
#include "real.h"

#ifdef __CUDACC__
#define EACH_FIELD UNROLL  // registers have no addresses to loop over
#else
#define EACH_FIELD _Pragma("GCC unroll 1")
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
    static constexpr int PARAMETERS = sizeof(Neuron::p) / sizeof(Real<T>);
    static constexpr int VARIABLES = sizeof(Neuron::x) / sizeof(Real<T>);

    int64_t size, steps;  // no steps: only settle the gates and find the currents
    double dt;
    Field<T> input;
    int64_t input_step_stride;
    Output outputs[VARIABLES + 2];  // then the input and the spikes
    Field<T> parameters[PARAMETERS], variables[VARIABLES], last_input;
    Field<int32_t> last_spikes;
};

template <class T>
struct Lanes {
    static constexpr int COUNT = Real<T>::LANES;
    T values[COUNT];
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
    typename Task::Neuron neuron;
    real* const parameters = reinterpret_cast<real*>(&neuron.p);
    real* const variables = reinterpret_cast<real*>(&neuron.x);
    EACH_FIELD for (int i = 0; i < Task::PARAMETERS; ++i) {
        const Field<T>& field = job.parameters[i];
        const bool varies = (i >= 64 || (VARIES >> i % 64 & 1)) && field.data;
        parameters[i] = varies ? load(field.data + first * field.stride, field.stride, count) : real(field.shared);
    }
    EACH_FIELD for (int i = 0; i < Task::VARIABLES; ++i) {
        const Field<T>& field = job.variables[i];
        variables[i] = field.data ? load(field.data + first * field.stride, field.stride, count) : real(0);
    }
    neuron.prepare(job.dt, job.steps == 0);

    real input = job.input.shared, spikes = 0;
    for (int step = 0; step < job.steps; ++step) {
        if (job.input.data && (step == 0 || job.input_step_stride)) {
            const T* row = job.input.data + step * job.input_step_stride;
            input = job.input.stride ? load(row + first * job.input.stride, job.input.stride, count) : real(*row);
        }
        spikes = neuron.step(input);
        EACH_FIELD for (int i = 0; i < Task::VARIABLES; ++i)
            record<T>(variables[i], job.outputs[i], step, job.size, first, count);
        record<T>(input, job.outputs[Task::VARIABLES], step, job.size, first, count);
        record<uint8_t>(spikes, job.outputs[Task::VARIABLES + 1], step, job.size, first, count);
    }

    EACH_FIELD for (int i = 0; i < Task::VARIABLES; ++i) keep(variables[i], job.variables[i], first, count);
    if (job.steps == 0) return;
    keep(input, job.last_input, first, count);
    keep(spikes, job.last_spikes, first, count);
}
