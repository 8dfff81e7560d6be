// How a kernel says that a run has gone wrong. See gpulog/neurons/faults.py.
#pragma once
#include "real.h"

// The built-in models only count crossings, so their counts are right and need no check.
#ifdef IS_LOADED_MODEL
constexpr bool CHECKS_SPIKES = true;
using SpikeCount = int16_t;
#else
constexpr bool CHECKS_SPIKES = false;
using SpikeCount = uint8_t;
#endif
constexpr int MOST_SPIKES = 255;  // of a neuron in a step
constexpr int NO_COUNT = -1;      // stands for a wrong count, and no logger stores it

// In the host's memory. Each is 0, or 1 + step * size + neuron for a place of that fault.
struct FaultMarks {
    volatile uint64_t stimulus, spikes;
};

// Threads that race may leave a later place than the first. It is one word, so it is a true one.
INLINE void mark_fault(volatile uint64_t& mark, int64_t step, int64_t size, int64_t neuron) {
    const uint64_t place = 1 + uint64_t(step) * size + neuron;
    const uint64_t earlier = mark;
    if (!earlier || place < earlier) mark = place;
}

// NaN, unless it is a whole number from 0 to MOST_SPIKES.
template <class T>
INLINE Real<T> count_or_nan(const Real<T>& spikes) {
    constexpr double WHOLE = uint64_t(1) << Format<T>::FRACTION;  // adding this rounds
    const Real<T> nearest = (clamp(spikes, 0, MOST_SPIKES) + WHOLE) - WHOLE;
    return if_less(0, abs(nearest - spikes), NAN, spikes);
}

// Counts each neuron's steps up to its first wrong number of spikes.
template <class T>
struct SpikeCheck {
    Real<T> is_right = 1;
    Real<T> right_steps = 0;

    INLINE Real<T> checked(const Real<T>& spikes) {
        const Real<T> count = if_nan(count_or_nan(spikes), NO_COUNT);
        is_right = if_less(count, 0, 0, is_right);
        right_steps += is_right;
        return count;
    }

    template <class Task>
    INLINE void report(const Task& job, int64_t first, int count) const {
        const auto lanes = same_bits<Lanes<T>>(right_steps);
        for (int i = 0; i < count; ++i) {
            const int64_t step = int64_t(lanes.values[i]);
            if (step == job.steps) continue;
            mark_fault(job.faults->spikes, job.steps_done + step, job.size, first + i);
        }
    }
};
