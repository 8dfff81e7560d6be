// What a GPU does with a row. The threads of `source.groups` groups call `take` together.
#pragma once
#include "jobs.h"

// The place of an index within its column. What is left of the index is the column.
__device__ inline int64_t split(const Source& source, int64_t& index) {
    int64_t offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < source.axes; ++axis) {
        offset += index % source.sizes[axis] * source.strides[axis];
        index /= source.sizes[axis];
    }
    return offset;
}

template <class T>
__device__ inline T read(const char* address) { return *reinterpret_cast<const T*>(address); }

template <class Kept, class Given>
__device__ inline Kept narrow(Given value, bool& has_overflowed) {
    const Kept kept = convert<Kept>(value);
    has_overflowed |= overflows(widen(value), kept);
    return kept;
}

__device__ inline void mark_overflow(const Source& source, char* target) {
    *reinterpret_cast<uint64_t*>(target + source.pitch - MARK_BYTES) = source.overflow_mark;
}

// Neighbouring threads take neighbouring values.
template <class Given, class Kept>
struct Gather {
    __device__ static void take(const Source& source, const char* row, char* target, int64_t group, uint32_t) {
        const int64_t total = source.columns * source.inner, threads = source.groups * GROUP;
        int64_t next = group * GROUP + threadIdx.x;
        Kept* const kept = reinterpret_cast<Kept*>(target);
        bool has_overflowed = false;
        // A thread with several values to take has their loads in flight together.
        // An unaligned value takes a register for each byte, so fewer of those fit.
        constexpr int AT_ONCE = alignof(Given) == 1 && sizeof(Given) > 2 ? 2 : 4;
        for (; !source.axes && source.width == source.columns && next + (AT_ONCE - 1) * threads < total; next += AT_ONCE * threads) {
            Given values[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) values[i] = read<Given>(row + source.offset_in_member(next + i * threads));
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) kept[next + i * threads] = narrow<Kept>(values[i], has_overflowed);
        }
#pragma unroll 1
        for (; next < total; next += threads) {
            int64_t index = next;
            const int64_t offset = split(source, index);
            kept[next] = narrow<Kept>(read<Given>(row + offset + source.column_offset(index)), has_overflowed);
        }
        if (has_overflowed) mark_overflow(source, target);
    }
};

__device__ inline void add(double& sum, double value, double weight) { sum += value * weight; }
__device__ inline void add(Complex<double>& sum, Complex<double> value, double weight) {
    add(sum.real, value.real, weight), add(sum.imaginary, value.imaginary, weight);
}
__device__ inline double divide(double sum, double by) { return sum / by; }
__device__ inline Complex<double> divide(Complex<double> sum, double by) { return {sum.real / by, sum.imaginary / by}; }

template <class Total>
__device__ inline Total* group_totals() {
    __shared__ Total totals[GROUP];
    return totals;
}

// Leaves `parts` partial sums for each value of a column. A second pass over those, in one part,
// finishes the row. The order of the additions follows from the shape alone, so it is the same on
// every run and on every GPU. A batch is given as one more axis of a column.
template <class Given, class Total, class Kept>
struct Sum {
    __device__ static void take(const Source& source, const char* row, char* target, int64_t group, uint32_t) {
        const int span = source.span, lanes = GROUP / span, lane = threadIdx.x / span;
        const int64_t part = uint32_t(group) % uint32_t(source.parts), place = int64_t(uint32_t(group) / uint32_t(source.parts)) * span + threadIdx.x % span;
        Total total{};
        if (place < source.inner) {
            int64_t index = place;
            const char* const first = row + split(source, index);
#pragma unroll 4
            for (int64_t column = part * lanes + lane; column < source.columns; column += source.parts * lanes)
                add(total, convert<Total>(read<Given>(first + source.offset_in_member(column))), source.weights ? source.weights[column] : 1.0);
        }
        Total* const totals = group_totals<Total>();
        for (int half = lanes / 2; half; half /= 2) {
            if (lane >= half && lane < 2 * half) totals[threadIdx.x] = total;
            __syncthreads();
            if (lane < half) add(total, totals[threadIdx.x + half * span], 1.0);
        }
        if (lane == 0 && place < source.inner) {
            bool has_overflowed = false;
            const Kept kept = narrow<Kept>(divide(total, source.divisor), has_overflowed);
            reinterpret_cast<Kept*>(target)[part * source.inner + place] = kept;
            if (has_overflowed) mark_overflow(source, target);
        }
        __syncthreads();  // before the next row uses `totals`
    }
};

// A warp reads 32 neighbouring columns, and its vote is their bits.
template <class Given>
struct Spikes {
    __device__ static void take(const Source& source, const char* row, char* target, int64_t group, uint32_t serial) {
        uint32_t* const head = reinterpret_cast<uint32_t*>(target);
        const int64_t head_bytes = spike_head_bytes(source.columns);
        const int lane = threadIdx.x % WARP;
        for (int64_t column = group * GROUP + threadIdx.x; column - lane < source.columns; column += source.groups * GROUP) {
            const int32_t count = column < source.columns ? spike_count(widen(read<Given>(row + source.column_offset(column)))) : 0;
            const uint32_t fired = __ballot_sync(~0u, count != 0);
            if (lane == 0) head[1 + column / WARP] = fired;
            if (count == 0 || source.pitch == head_bytes) continue;
            reinterpret_cast<int32_t*>(target + head_bytes)[column] = count;
            if (count != 1) head[0] = serial;
        }
    }
};
