// The kernels of a probe. The host defines KINDS, as a list of those in kinds.h, and ARRAYS.
#include "kinds.h"

struct Sample {
    SampleJob job;
    char* targets[ARRAYS];
};

// Calls the `take` of the array's own kind. The first of these kinds has this number.
template <int NUMBER, class Kind, class... Later>
__device__ void take(const ProbeArray& array, char* target, uint32_t serial) {
    if (array.kind == NUMBER)
        Kind::take(array.layout, array.row, target, blockIdx.x - array.first_group, serial);
    if constexpr (sizeof...(Later) > 0)
        take<NUMBER + 1, Later...>(array, target, serial);
}

// Each group works on one array. Room for four groups on a multiprocessor bounds the registers.
extern "C" __global__ void __launch_bounds__(GROUP, 4) take_sample(const IN_PLACE Sample sample) {
    const ProbeTables& tables = sample.job.tables;
    const int number = tables.array_of_group[blockIdx.x];
    const ProbeArray& array = tables.arrays[number];
    char* target = sample.targets[number];
    uint32_t serial = sample.job.serial;
    uint32_t done = 0;
    if (sample.job.capture) {
        const Gate gate = *tables.gate;
        const Reservation reservation = tables.reservations[number];
        done = tables.progress[blockIdx.x];
        if (gate.capture != sample.job.capture || done >= gate.samples) {
            if (blockIdx.x == 0 && threadIdx.x == 0)
                ++tables.gate->strays;
            return;
        }
        const int64_t step = reservation.steps + done + 1;
        const int64_t row =
            array.clock.rows_after(step - 1) - array.clock.rows_after(reservation.steps);
        target = array.clock.keeps(step) ? reservation.target + row * array.layout.pitch : nullptr;
        serial = gate.serial;
    }
    if (target)
        take<0, KINDS>(array, target, serial);
    if (!sample.job.capture)
        return;
    __syncthreads();
    if (threadIdx.x == 0)
        tables.progress[blockIdx.x] = done + 1;
}

// One group runs each of these, before and after a launch of the graph.
extern "C" __global__ void __launch_bounds__(GROUP) open_gate(const IN_PLACE GateJob job) {
    if (int(threadIdx.x) < job.count)
        job.tables.reservations[job.first + threadIdx.x] = job.reservations[threadIdx.x];
    if (job.first)
        return;
    for (int64_t group = threadIdx.x; group < job.tables.groups; group += GROUP)
        job.tables.progress[group] = 0;
    Gate& gate = *job.tables.gate;
    if (threadIdx.x == 0) {
        gate.capture = job.capture;
        gate.samples = job.samples;
        gate.serial = job.serial;
    }
}

extern "C" __global__ void __launch_bounds__(GROUP) close_gate(const GateJob job) {
    const ProbeTables& tables = job.tables;
    const uint32_t expected = job.is_optional && tables.progress[0] == 0 ? 0 : job.samples;
    if (threadIdx.x == 0)
        tables.gate->capture = 0;
    for (int64_t group = threadIdx.x; group < tables.groups; group += GROUP)
        if (tables.progress[group] != expected && !tables.gate->first_missed)
            tables.gate->first_missed = job.serial;
}
