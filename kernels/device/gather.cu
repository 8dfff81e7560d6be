// The logger's kernels. The host defines GIVEN and KEPT, the types of the values before and
// after, and one of GATHER, REDUCE and SPIKES; also PACKED if the values are not aligned.
// See gpulog/logger/lanes.py.
#include <cuda_fp16.h>
#include <stdint.h>
#include <string.h>

template <int SIZE, int ALIGNMENT>
struct alignas(ALIGNMENT) Bytes {
    char bytes[SIZE];
};

template <class T>
struct Complex {
    T real, imaginary;
};

using Given = GIVEN;
using Kept = KEPT;
constexpr int AXES = 8;

struct Job {
    const char* first;  // strides are in bytes
    int64_t rows, row_stride;
    const int64_t* selected;  // null for all columns
    int64_t columns, column_stride;
    int64_t inner, sizes[AXES], strides[AXES];  // the axes after the columns, the last first
    const double* weights;
    int64_t threads;
    void* target;
    union { int32_t* counts; int64_t parts; };
    union { int64_t* flag; int64_t divisor; };
    int64_t serial;
};

// What a value becomes on its way to another type. Half and complex values need help.
template <class T> __device__ T widen(T value) { return value; }
__device__ inline float widen(__half value) { return __half2float(value); }

template <class To>
struct Convert {
    template <class From> __device__ static To from(From value) { return To(widen(value)); }
};
template <>
struct Convert<__half> {
    template <class From> __device__ static __half from(From value) { return __double2half(double(widen(value))); }
};
template <class T>
struct Convert<Complex<T>> {
    template <class From> __device__ static Complex<T> from(From value) { return {T(widen(value)), 0}; }
    template <class U> __device__ static Complex<T> from(Complex<U> value) { return {T(value.real), T(value.imaginary)}; }
};

__device__ inline int64_t thread_index() { return int64_t(blockIdx.x) * blockDim.x + threadIdx.x; }

__device__ inline int64_t column_offset(const Job& job, int64_t column) {
    return (job.selected ? job.selected[column] : column) * job.column_stride;
}

// Splits an index into its column, which is returned, and an offset within that column.
__device__ inline int64_t split(const Job& job, int64_t index, int64_t& offset) {
    offset = 0;
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
        if (job.sizes[axis] == 1) break;
        offset += index % job.sizes[axis] * job.strides[axis];
        index /= job.sizes[axis];
    }
    return index;
}

__device__ inline Given read(const Job& job, int64_t row, int64_t offset) {
    const char* const address = job.first + row * job.row_stride + offset;
#ifdef PACKED
    Given value;
    memcpy(&value, address, sizeof value);
    return value;
#else
    return *reinterpret_cast<const Given*>(address);
#endif
}

#ifdef GATHER
extern "C" __global__ void gather(const Job job) {
    const int64_t index = thread_index();
    if (index >= job.threads) return;
    int64_t offset;
    const int64_t column = split(job, index, offset);
    offset += column_offset(job, column);
    for (int64_t row = blockIdx.y; row < job.rows; row += gridDim.y)
        static_cast<Kept*>(job.target)[row * job.threads + index] = Convert<Kept>::from(read(job, row, offset));
}
#endif

#ifdef REDUCE
template <class T> struct SumOf { using type = double; };
template <class T> struct SumOf<Complex<T>> { using type = Complex<double>; };
using Sum = SumOf<Given>::type;

__device__ inline void add(double& sum, double value, double weight) { sum += value * weight; }
__device__ inline void add(Complex<double>& sum, Complex<double> value, double weight) {
    add(sum.real, value.real, weight), add(sum.imaginary, value.imaginary, weight);
}
__device__ inline double divide(double sum, double by) { return sum / by; }
__device__ inline Complex<double> divide(Complex<double> sum, double by) { return {sum.real / by, sum.imaginary / by}; }

// Part p sums columns p, p + parts, ...: coalesced, and in the same order on every run.
extern "C" __global__ void sum_parts(const Job job) {
    const int64_t index = thread_index();
    if (index >= job.threads) return;
    int64_t offset;
    const int64_t part = split(job, index, offset), parts = job.threads / job.inner;
    for (int64_t row = blockIdx.y; row < job.rows; row += gridDim.y) {
        Sum sum{};
        for (int64_t column = part; column < job.columns; column += parts) {
            const Given value = read(job, row, offset + column_offset(job, column));
            add(sum, Convert<Sum>::from(value), job.weights ? job.weights[column] : 1.0);
        }
        static_cast<Sum*>(job.target)[row * job.threads + index] = sum;
    }
}

extern "C" __global__ void sum_finish(const Job job) {
    const int64_t index = thread_index();
    if (index >= job.inner) return;
    for (int64_t row = blockIdx.y; row < job.rows; row += gridDim.y) {
        const Sum* parts = reinterpret_cast<const Sum*>(job.first) + row * job.parts * job.inner + index;
        Sum sum{};
        for (int64_t part = 0; part < job.parts; ++part) add(sum, parts[part * job.inner], 1.0);
        static_cast<Kept*>(job.target)[row * job.inner + index] = Convert<Kept>::from(divide(sum, job.divisor));
    }
}
#endif

#ifdef SPIKES
extern "C" __global__ void pack_spikes(const Job job) {
    const int64_t word = thread_index(), words = job.threads;
    if (word >= words) return;
    for (int64_t row = blockIdx.y; row < job.rows; row += gridDim.y) {
        uint32_t bits = 0;
        for (int bit = 0; bit < 32; ++bit) {
            const int64_t column = bit * words + word;
            if (column >= job.columns) break;
            const int64_t count = read(job, row, column_offset(job, column));
            if (count == 0) continue;
            bits |= 1u << bit;
            job.counts[row * job.columns + column] = count < 0 ? -1 : count > INT32_MAX ? INT32_MAX : count;
            if (count != 1) *job.flag = job.serial;
        }
        static_cast<uint32_t*>(job.target)[row * words + word] = bits;
    }
}
#endif
