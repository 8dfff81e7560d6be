// The CUDA driver's calls that a step needs. They are found at run time, so building needs no toolkit.
#pragma once
#include <cstddef>
#include <cstdint>

#include "../device/jobs.h"

namespace cuda {

using Handle = void*;  // of a context, stream, event or kernel
inline const Handle LEGACY_STREAM = Handle(1), PER_THREAD_STREAM = Handle(2);
constexpr int STREAM_NON_BLOCKING = 1, EVENT_BLOCKING_SYNC = 1, EVENT_DISABLE_TIMING = 2;
constexpr int POINTER_CONTEXT = 1, POINTER_DEVICE_ORDINAL = 9, CAPTURE_MODE_RELAXED = 2;
constexpr int MEMORYTYPE_HOST = 1, MEMORYTYPE_DEVICE = 2;
constexpr int ERROR_NOT_FOUND = 500, ERROR_NOT_READY = 600, ERROR_CAPTURE_IMPLICIT = 906;

struct Memcpy2D {
    struct Side {
        size_t x, y;
        int memory_type;
        const void *host, *device, *array;
        size_t pitch;
    } from, to;
    size_t width, height;
};

// Becomes a CudaError in Python.
struct Failure {
    const char* call;
    int code;
};

void* find(const char* name);

template <class... Parameters>
struct Call {
    const char* name;
    int (*function)(Parameters...) = reinterpret_cast<int (*)(Parameters...)>(find(name));

    int code(Parameters... arguments) const { return function(arguments...); }
    void operator()(Parameters... arguments) const {
        if (const int failure = function(arguments...)) throw Failure{name, failure};
    }
};

#define FOR_EACH_CUDA_CALL(DO)                                                                                        \
    DO(cuCtxGetCurrent, Handle*)                                                                                      \
    DO(cuCtxPopCurrent_v2, Handle*)                                                                                   \
    DO(cuCtxPushCurrent_v2, Handle)                                                                                   \
    DO(cuCtxSynchronize)                                                                                              \
    DO(cuEventCreate, Handle*, unsigned)                                                                              \
    DO(cuEventDestroy_v2, Handle)                                                                                     \
    DO(cuEventQuery, Handle)                                                                                          \
    DO(cuEventRecord, Handle, Handle)                                                                                 \
    DO(cuEventSynchronize, Handle)                                                                                    \
    DO(cuLaunchKernel, Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**, void**) \
    DO(cuMemFreeHost, void*)                                                                                          \
    DO(cuMemHostAlloc, void**, size_t, unsigned)                                                                      \
    DO(cuMemHostRegister_v2, void*, size_t, unsigned)                                                                 \
    DO(cuMemHostUnregister, void*)                                                                                    \
    DO(cuMemcpy2DAsync_v2, const Memcpy2D*, Handle)                                                                   \
    DO(cuMemcpyDtoDAsync_v2, void*, const void*, size_t, Handle)                                                      \
    DO(cuMemcpyDtoHAsync_v2, void*, const void*, size_t, Handle)                                                      \
    DO(cuPointerGetAttribute, void*, int, const void*)                                                                \
    DO(cuStreamCreate, Handle*, unsigned)                                                                             \
    DO(cuStreamDestroy_v2, Handle)                                                                                    \
    DO(cuStreamGetCaptureInfo_v2, Handle, int*, uint64_t*, Handle*, Handle*, size_t*)                                 \
    DO(cuStreamGetId, Handle, uint64_t*)                                                                              \
    DO(cuStreamIsCapturing, Handle, int*)                                                                             \
    DO(cuStreamSynchronize, Handle)                                                                                   \
    DO(cuStreamWaitEvent, Handle, Handle, unsigned)                                                                   \
    DO(cuThreadExchangeStreamCaptureMode, int*)

struct Driver {
#define DECLARE(name, ...) Call<__VA_ARGS__> name{#name};
    FOR_EACH_CUDA_CALL(DECLARE)
#undef DECLARE
};

inline const Driver& driver() {
    static const Driver loaded;
    return loaded;
}

// Of a kernel whose one parameter is `job`.
void launch(Handle kernel, int64_t groups, int64_t rows, int threads, Handle stream, const void* job);

// On the legacy stream, also if a stream that synchronises with it is captured.
bool is_capturing(Handle stream);

struct Context {
    Handle handle;
    int device;

    // In between it is current, and allocating, freeing and waiting break no other stream's capture.
    void enter() const;
    void leave() const;
    bool is_current() const;
    bool owns(const void* address) const;

    // Entering takes four calls, so `work` is first tried without. If it `launches`, even the check
    // is spared, since a launch in the wrong context fails. It must do no harm when it is repeated.
    template <class Work>
    auto run(bool launches, Work work) const;
};

class Scope {
   public:
    explicit Scope(const Context& context) : context(context) { context.enter(); }
    Scope(const Scope&) = delete;
    ~Scope() { context.leave(); }

   private:
    const Context& context;
};

template <class Work>
auto Context::run(bool launches, Work work) const {
    try {
        if (launches || is_current()) return work();
    } catch (const Failure&) {
        if (is_current()) throw;
    }
    const Scope scope(*this);
    return work();
}

}  // namespace cuda
