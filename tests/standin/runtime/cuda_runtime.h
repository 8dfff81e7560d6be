// As much of CUDA's runtime as the example needs, since NVIDIA's refuses the stand-in driver.
#pragma once
#include <stdint.h>

#include "prelude.h"

typedef void* cudaStream_t;

extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxGetCurrent(void**);
int cuCtxPushCurrent_v2(void*);
int cuMemAlloc_v2(void*, size_t);
int cuMemFree_v2(void*);
int cuStreamCreate(cudaStream_t*, unsigned);
int cuStreamSynchronize(cudaStream_t);
int cuStreamDestroy_v2(cudaStream_t);
int cuLaunchKernel(const void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cudaStream_t, void**, void**);
}

// As in the real one, a thread without a context gets the primary one.
inline void* runtime_context() {
    void* context;
    cuInit(0);
    cuCtxGetCurrent(&context);
    if (!context) cuDevicePrimaryCtxRetain(&context, 0), cuCtxPushCurrent_v2(context);
    return context;
}

template <auto KERNEL>
int launch_on_standin(dim3 grid, dim3 block, void** arguments, unsigned shared, cudaStream_t stream) {
    static const Launcher launcher = StandinLaunch<KERNEL>::layout();
    const void* function[] = {&launcher, runtime_context()};  // a CUfunc_st of state.h
    return cuLaunchKernel(function, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, arguments, nullptr);
}

#define cudaLaunchKernel(kernel, ...) launch_on_standin<kernel>(__VA_ARGS__)

inline void set_bytes(void* first, int value, size_t count) { memset(first, value, count); }

inline int cudaMemsetAsync(void* first, int value, size_t count, cudaStream_t stream) {
    void* arguments[] = {&first, &value, &count};
    return launch_on_standin<set_bytes>({1, 1, 1}, {1, 1, 1}, arguments, 0, stream);
}

inline int cudaMalloc(void* pointer, size_t size) { return runtime_context(), cuMemAlloc_v2(pointer, size); }
inline int cudaFree(void* pointer) { return cuMemFree_v2(pointer); }
inline int cudaStreamCreate(cudaStream_t* stream) { return runtime_context(), cuStreamCreate(stream, 0); }
inline int cudaStreamSynchronize(cudaStream_t stream) { return cuStreamSynchronize(stream); }
inline int cudaStreamDestroy(cudaStream_t stream) { return cuStreamDestroy_v2(stream); }
