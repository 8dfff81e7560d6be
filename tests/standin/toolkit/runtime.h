// As much of the CUDA runtime and of cuRAND as Brian2CUDA uses. See runtime.cpp.
#pragma once
#include <stddef.h>

#include <functional>

#include "../include/launcher.h"

#define __global__
#define __device__
#define __host__
#define __shared__
#define __launch_bounds__(...)

enum cudaError { cudaSuccess, cudaErrorInvalidValue, cudaLastError = 999 };
using cudaError_t = cudaError;
enum cudaLimit { cudaLimitMallocHeapSize };
enum cudaMemcpyKind { cudaMemcpyHostToDevice, cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
struct cudaDeviceProp {
    int multiProcessorCount = 1, maxThreadsPerBlock = 64, maxThreadsPerMultiProcessor = 64;
    int sharedMemPerBlock = 49152, warpSize = 32;
};
struct cudaFuncAttributes {
    int maxThreadsPerBlock = 64, numRegs = 0, sharedSizeBytes = 0, localSizeBytes = 0, constSizeBytes = 0;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;
// Queues work in the default stream. Only such work can touch device memory.
void standin_queue(std::function<void()> work);

extern "C" {
cudaError cudaSetDevice(int ordinal);
cudaError cudaDeviceGetLimit(size_t* value, cudaLimit);
cudaError cudaDeviceSetLimit(cudaLimit, size_t value);
cudaError cudaDeviceSynchronize();
cudaError cudaMalloc(void** pointer, size_t bytes);
cudaError cudaFree(void* pointer);
cudaError cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind);
cudaError cudaMemsetAsync(void* to, int value, size_t bytes);
}

inline cudaError cudaMemset(void* to, int value, size_t bytes) { return cudaMemsetAsync(to, value, bytes); }
inline cudaError cudaGetLastError() { return cudaSuccess; }
inline cudaError cudaMemGetInfo(size_t* unused, size_t* all) { return *unused = *all = 1 << 30, cudaSuccess; }
inline cudaError cudaProfilerStop() { return cudaSuccess; }
inline cudaError cudaGetDeviceProperties(cudaDeviceProp*, int) { return cudaSuccess; }
inline const char* cudaGetErrorString(cudaError) { return "an error of the stand-in"; }

template <class Kernel>
cudaError cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) { return cudaSuccess; }

template <class Kernel>
cudaError cudaOccupancyMaxPotentialBlockSize(int* blocks, int* threads, Kernel, int, int) {
    *blocks = 1;
    *threads = 16;
    return cudaSuccess;
}

template <class Kernel>
cudaError cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Kernel, int, size_t) {
    *blocks = 1;
    return cudaSuccess;
}

template <class Symbol>
cudaError cudaMemcpyToSymbol(Symbol& symbol, const void* from, size_t bytes) {
    const cudaError result = cudaDeviceSynchronize();
    __builtin_memcpy(&symbol, from, bytes);
    return result;
}

// The last thread runs first, so that lists which atomics fill are not in order.
template <class... Parameters>
auto standin_launch(void (*kernel)(Parameters...), unsigned blocks, unsigned threads, size_t = 0) {
    return [=](Parameters... arguments) {
        standin_queue([=] {
            gridDim.x = blocks;
            blockDim.x = threads;
            for (blockIdx.x = blocks; blockIdx.x--;)
                for (threadIdx.x = threads; threadIdx.x--;) kernel(arguments...);
        });
    };
}

inline void __syncthreads() {}  // with one delay, it only keeps two spikes from racing
inline void __threadfence() {}

template <class Value, class Other>
Value atomicAdd(Value* sum, Other more) {
    const Value before = *sum;
    *sum += more;
    return before;
}

template <class Value, class Other>
Value atomicCAS(Value* place, Value expected, Other next) {
    const Value before = *place;
    *place = before == expected ? next : before;
    return before;
}

template <class Value, class Other>
Value atomicExch(Value* place, Other next) { return atomicCAS(place, *place, next); }

inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long value) { return __builtin_bit_cast(double, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __int_as_float(int value) { return __builtin_bit_cast(float, value); }

// Every project sets up a generator. One that draws numbers aborts.
enum curandStatus_t { CURAND_STATUS_SUCCESS };
enum { CURAND_RNG_PSEUDO_DEFAULT };
using curandGenerator_t = void*;
struct curandState {};
inline const char* _curandGetErrorEnum(curandStatus_t) { return ""; }
inline curandStatus_t curandCreateGenerator(...) { return {}; }
inline curandStatus_t curandDestroyGenerator(...) { return {}; }
inline curandStatus_t curandSetGeneratorOffset(...) { return {}; }
inline curandStatus_t curandSetPseudoRandomGeneratorSeed(...) { return {}; }
inline void curand_init(...) {}
inline curandStatus_t curandGeneratePoisson(...) { __builtin_abort(); }
inline curandStatus_t curandGenerateUniform(...) { __builtin_abort(); }
inline curandStatus_t curandGenerateUniformDouble(...) { __builtin_abort(); }
inline curandStatus_t curandGenerateNormal(...) { __builtin_abort(); }
inline curandStatus_t curandGenerateNormalDouble(...) { __builtin_abort(); }
