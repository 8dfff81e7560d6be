// The runtime's calls, made of the stand-in driver's.
#include "runtime.h"

#include <cuda.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <string>

dim3 threadIdx, blockIdx, blockDim, gridDim;

struct CUfunc_st {  // as in ../state.h
    const Launcher* launcher;
    CUcontext context;
};

static bool run_work(const char* packed, dim3, dim3, const Scheduler&) {
    auto* const work = *(std::function<void()>* const*)packed;
    (*work)();
    delete work;
    return true;
}

void standin_queue(std::function<void()> work) {
    static const Launcher launcher = {1, sizeof(void*), {0}, {sizeof(void*)}, run_work};
    CUfunc_st function = {&launcher};
    void* kept = new std::function<void()>(work);
    void* parameters[] = {&kept};
    if (cuCtxGetCurrent(&function.context) || cuLaunchKernel(&function, 1, 1, 1, 1, 1, 1, 0, nullptr, parameters, nullptr)) abort();
}

// The heap belongs to the context, which outlasts this library but is no child's.
static const std::string HEAP_NAME = "STANDIN_HEAP_OF_" + std::to_string(getpid());
static const char* const HEAP = HEAP_NAME.c_str();

extern "C" {

cudaError cudaSetDevice(int ordinal) {
    CUcontext context;
    return cudaError(cuInit(0) ?: cuDevicePrimaryCtxRetain(&context, ordinal) ?: cuCtxPushCurrent(context));
}

cudaError cudaDeviceGetLimit(size_t* value, cudaLimit) {
    *value = getenv(HEAP) ? atoll(getenv(HEAP)) : 8 << 20;
    return cudaSuccess;
}

// CUDA refuses this once a kernel has used the heap, and so does a second call here.
cudaError cudaDeviceSetLimit(cudaLimit, size_t value) {
    if (getenv(HEAP)) return cudaErrorInvalidValue;
    setenv(HEAP, std::to_string(value).c_str(), 1);
    return cudaSuccess;
}

cudaError cudaDeviceSynchronize() { return cudaError(cuCtxSynchronize()); }

cudaError cudaMalloc(void** pointer, size_t bytes) {
    *pointer = nullptr;
    return bytes ? cudaError(cuMemAlloc((CUdeviceptr*)pointer, bytes)) : cudaSuccess;
}

cudaError cudaFree(void* pointer) {
    return pointer ? cudaError(cuCtxSynchronize() ?: cuMemFree(CUdeviceptr(pointer))) : cudaSuccess;
}

cudaError cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
    if (!bytes) return cudaSuccess;
    if (kind == cudaMemcpyHostToDevice) return cudaError(cuMemcpyHtoD(CUdeviceptr(to), from, bytes));
    if (kind == cudaMemcpyDeviceToHost) return cudaError(cuMemcpyDtoH(to, CUdeviceptr(from), bytes));
    return cudaError(cuMemcpyDtoD(CUdeviceptr(to), CUdeviceptr(from), bytes));
}

cudaError cudaMemsetAsync(void* to, int value, size_t bytes) {
    standin_queue([=] { memset(to, value, bytes); });
    return cudaSuccess;
}
}
