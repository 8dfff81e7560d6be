// The CUDA driver's calls, for C++ and for gpulog/cuda/driver.py. They are found at run time, so
// building needs no toolkit. tests/cuda/test_compiling.py checks all of this against cuda.h.
#pragma once
#include <cstddef>
#include <cstdint>
#include <string>

namespace cuda {

using Handle = void*;  // of a context, stream, event, module or kernel
inline const Handle LEGACY_STREAM = Handle(1);
inline const Handle PER_THREAD_STREAM = Handle(2);
constexpr int STREAM_NON_BLOCKING = 1;
constexpr int EVENT_BLOCKING_SYNC = 1;
constexpr int EVENT_DISABLE_TIMING = 2;
constexpr int POINTER_CONTEXT = 1;
constexpr int POINTER_DEVICE_ORDINAL = 9;
constexpr int CAPTURE_MODE_RELAXED = 2;
constexpr int MEMORYTYPE_HOST = 1;
constexpr int MEMORYTYPE_DEVICE = 2;
constexpr int ERROR_NOT_READY = 600;
constexpr int ERROR_CAPTURE_IMPLICIT = 906;

struct Memcpy2D {
    struct Side {
        size_t x, y;
        int memory_type;
        const void *host, *device, *array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

// Each call's name, and then the types of its parameters.
// clang-format off
#define FOR_EACH_CUDA_CALL(DO) \
    DO(cuCtxGetCurrent, Handle*) \
    DO(cuCtxGetDevice, int*) \
    DO(cuCtxGetId, Handle, uint64_t*) \
    DO(cuCtxPopCurrent_v2, Handle*) \
    DO(cuCtxPushCurrent_v2, Handle) \
    DO(cuCtxSynchronize) \
    DO(cuDeviceGet, int*, int) \
    DO(cuDeviceGetAttribute, int*, int, int) \
    DO(cuDeviceGetCount, int*) \
    DO(cuDeviceGetName, char*, int, int) \
    DO(cuDevicePrimaryCtxRetain, Handle*, int) \
    DO(cuDriverGetVersion, int*) \
    DO(cuEventCreate, Handle*, unsigned) \
    DO(cuEventDestroy_v2, Handle) \
    DO(cuEventQuery, Handle) \
    DO(cuEventRecord, Handle, Handle) \
    DO(cuEventSynchronize, Handle) \
    DO(cuGetErrorName, int, const char**) \
    DO(cuInit, unsigned) \
    DO(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
       unsigned, Handle, void**, void**) \
    DO(cuMemAlloc_v2, void**, size_t) \
    DO(cuMemFree_v2, void*) \
    DO(cuMemFreeHost, void*) \
    DO(cuMemHostAlloc, void**, size_t, unsigned) \
    DO(cuMemHostRegister_v2, void*, size_t, unsigned) \
    DO(cuMemHostUnregister, void*) \
    DO(cuMemcpy2DAsync_v2, const Memcpy2D*, Handle) \
    DO(cuMemcpyDtoDAsync_v2, void*, const void*, size_t, Handle) \
    DO(cuMemcpyDtoHAsync_v2, void*, const void*, size_t, Handle) \
    DO(cuMemcpyHtoDAsync_v2, void*, const void*, size_t, Handle) \
    DO(cuModuleGetFunction, Handle*, Handle, const char*) \
    DO(cuModuleLoadData, Handle*, const void*) \
    DO(cuPointerGetAttribute, void*, int, const void*) \
    DO(cuStreamCreate, Handle*, unsigned) \
    DO(cuStreamDestroy_v2, Handle) \
    DO(cuStreamGetCaptureInfo_v2, Handle, int*, uint64_t*, Handle*, Handle*, size_t*) \
    DO(cuStreamGetId, Handle, uint64_t*) \
    DO(cuStreamIsCapturing, Handle, int*) \
    DO(cuStreamSynchronize, Handle) \
    DO(cuStreamWaitEvent, Handle, Handle, unsigned) \
    DO(cuThreadExchangeStreamCaptureMode, int*)

// Those that a driver for CUDA 12.0 lacks.
#define FOR_EACH_LATER_CUDA_CALL(DO) \
    DO(cuStreamGetGreenCtx, Handle, Handle*)
// clang-format on

// Python sees a CudaError.
struct Failure {
    // Codes of our own, beside the driver's.
    static constexpr int NO_DRIVER = -1;
    static constexpr int NO_SUCH_CALL = -2;

    const char* call;
    int code;

    std::string text() const;  // for a code of the driver's
};

std::string error_name(int code);

// Null if the driver is too old to have it.
void* find_function(const char* name);

template <class... Parameters>
struct Call {
    using Function = int (*)(Parameters...);

    const char* name;
    Function function = reinterpret_cast<Function>(find_function(name));

    void operator()(Parameters... arguments) const {
        const int code = function(arguments...);
        if (code)
            throw Failure{name, code};
    }

    // Returns the driver's code, and throws nothing.
    int unchecked(Parameters... arguments) const { return function(arguments...); }
};

struct Driver {
#define DECLARE(name, ...) Call<__VA_ARGS__> name{#name};
    FOR_EACH_CUDA_CALL(DECLARE)
    FOR_EACH_LATER_CUDA_CALL(DECLARE)
#undef DECLARE
};

// Any call may be missing. It lets Python describe the GPUs of a driver that is too old to use.
const Driver& installed_driver();
// Throws if a call of CUDA 12.0 is missing.
const Driver& complete_driver();

inline const Driver& driver() {
    static const Driver& checked = complete_driver();
    return checked;
}

}  // namespace cuda
