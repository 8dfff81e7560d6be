// What a GPU does with a row. The threads of `layout.groups` groups call `take` together.
#pragma once
#include "jobs.h"

// The place of an index within its column. What is left of the index is the column.
__device__ inline int64_t split_index(const RowLayout& layout, int64_t& index) {
    int64_t offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < layout.axes; ++axis) {
        offset += index % layout.sizes[axis] * layout.strides[axis];
        index /= layout.sizes[axis];
    }
    return offset;
}

template <class T>
__device__ inline T read(const char* address) {
    return *reinterpret_cast<const T*>(address);
}

template <class Kept, class Given>
__device__ inline Kept narrow(Given value, bool& has_overflowed) {
    const Kept kept = convert<Kept>(value);
    has_overflowed |= overflows(widen(value), kept);
    return kept;
}

__device__ inline void mark_overflow(const RowLayout& layout, char* target) {
    *reinterpret_cast<uint64_t*>(target + layout.pitch - MARK_BYTES) = layout.overflow_mark;
}

// Neighbouring threads take neighbouring values.
template <class Given, class Kept>
struct Gather {
    __device__ static void take(const RowLayout& layout, const char* row, char* target,
                                int64_t group, uint32_t) {
        const int64_t total = layout.columns * layout.inner;
        const int64_t threads = layout.groups * GROUP;
        int64_t next = group * GROUP + threadIdx.x;
        Kept* const kept = reinterpret_cast<Kept*>(target);
        bool has_overflowed = false;
        // A thread with several values to take has their loads in flight together.
        // An unaligned value takes a register for each byte, so fewer of those fit.
        constexpr int AT_ONCE = alignof(Given) == 1 && sizeof(Given) > 2 ? 2 : 4;
        for (; !layout.axes && layout.width == layout.columns &&
               next + (AT_ONCE - 1) * threads < total;
             next += AT_ONCE * threads) {
            Given values[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i)
                values[i] = read<Given>(row + layout.offset_in_member(next + i * threads));
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i)
                kept[next + i * threads] = narrow<Kept>(values[i], has_overflowed);
        }
#pragma unroll 1
        for (; next < total; next += threads) {
            int64_t index = next;
            const int64_t offset = split_index(layout, index);
            kept[next] = narrow<Kept>(read<Given>(row + offset + layout.column_offset(index)),
                                      has_overflowed);
        }
        if (has_overflowed)
            mark_overflow(layout, target);
    }
};

__device__ inline void add(double& sum, double value, double weight) {
    sum += value * weight;
}
__device__ inline void add(Complex<double>& sum, Complex<double> value, double weight) {
    add(sum.real, value.real, weight);
    add(sum.imaginary, value.imaginary, weight);
}
__device__ inline double divide(double sum, double by) {
    return sum / by;
}
__device__ inline Complex<double> divide(Complex<double> sum, double by) {
    return {sum.real / by, sum.imaginary / by};
}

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
    __device__ static void take(const RowLayout& layout, const char* row, char* target,
                                int64_t group, uint32_t) {
        const int span = layout.span;
        const int lanes = GROUP / span;
        const int lane = threadIdx.x / span;
        const int64_t part = uint32_t(group) % uint32_t(layout.parts);
        const int64_t own_span = uint32_t(group) / uint32_t(layout.parts);
        const int64_t place = own_span * span + threadIdx.x % span;
        Total total{};
        if (place < layout.inner) {
            int64_t index = place;
            const char* const first = row + split_index(layout, index);
#pragma unroll 4
            for (int64_t column = part * lanes + lane; column < layout.columns;
                 column += layout.parts * lanes) {
                const Given value = read<Given>(first + layout.offset_in_member(column));
                add(total, convert<Total>(value), layout.weights ? layout.weights[column] : 1.0);
            }
        }
        Total* const totals = group_totals<Total>();
        for (int half = lanes / 2; half; half /= 2) {
            if (lane >= half && lane < 2 * half)
                totals[threadIdx.x] = total;
            __syncthreads();
            if (lane < half)
                add(total, totals[threadIdx.x + half * span], 1.0);
        }
        if (lane == 0 && place < layout.inner) {
            bool has_overflowed = false;
            const Kept kept = narrow<Kept>(divide(total, layout.divisor), has_overflowed);
            reinterpret_cast<Kept*>(target)[part * layout.inner + place] = kept;
            if (has_overflowed)
                mark_overflow(layout, target);
        }
        __syncthreads();  // before the next row uses `totals`
    }
};

// A warp reads 32 neighbouring columns, and its vote is their bits.
template <class Given>
struct Spikes {
    __device__ static int32_t count_at(const RowLayout& layout, const char* row, int64_t column) {
        return spike_count(widen(read<Given>(row + layout.column_offset(column))));
    }

    __device__ static void take(const RowLayout& layout, const char* row, char* target,
                                int64_t group, uint32_t serial) {
        uint32_t* const head = reinterpret_cast<uint32_t*>(target);
        const int64_t head_bytes = spike_head_bytes(layout.columns);
        const int lane = threadIdx.x % WARP;
        for (int64_t column = group * GROUP + threadIdx.x; column - lane < layout.columns;
             column += layout.groups * GROUP) {
            const int32_t count = column < layout.columns ? count_at(layout, row, column) : 0;
            const uint32_t fired = __ballot_sync(~0u, count != 0);
            if (lane == 0)
                head[1 + column / WARP] = fired;
            if (count == 0 || layout.pitch == head_bytes)
                continue;
            reinterpret_cast<int32_t*>(target + head_bytes)[column] = count;
            if (count != 1)
                head[0] = serial;
        }
    }
};
