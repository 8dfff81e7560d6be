// Brian2CUDA counts on a CUDA context that ends with its `main`, but here the logger keeps it.
// library.mk sends the project's calls of the wrapped functions here.
#pragma once
#include <cuda_runtime_api.h>

#include <set>

namespace gpulog_brian2 {

static std::set<void*>& allocations() {
    static auto* const all = new std::set<void*>;  // the project's destructors may come after ours
    return *all;
}

static bool is_memory_freed = false;

extern "C" {

cudaError_t __real_cudaMalloc(void** pointer, size_t bytes);
cudaError_t __real_cudaFree(void* pointer);
cudaError_t __real_cudaDeviceSetLimit(cudaLimit limit, size_t value);

cudaError_t __wrap_cudaMalloc(void** pointer, size_t bytes) {
    const cudaError_t result = __real_cudaMalloc(pointer, bytes);
    if (result == cudaSuccess)
        allocations().insert(*pointer);
    return result;
}

cudaError_t __wrap_cudaFree(void* pointer) {
    allocations().erase(pointer);
    return is_memory_freed ? cudaSuccess : __real_cudaFree(pointer);
}

// The heap's size cannot be set again once a kernel has used it, as one of an earlier run has.
cudaError_t __wrap_cudaDeviceSetLimit(cudaLimit limit, size_t value) {
    size_t current = 0;
    const bool is_enough = cudaDeviceGetLimit(&current, limit) == cudaSuccess && current >= value;
    return is_enough ? cudaSuccess : __real_cudaDeviceSetLimit(limit, value);
}
}

static void free_device_memory() {
    if (!allocations().empty())
        cudaDeviceSynchronize();  // the logger's last snapshots may still be queued
    for (void* pointer : allocations())
        __real_cudaFree(pointer);
    allocations().clear();
    is_memory_freed = true;
}

}  // namespace gpulog_brian2
