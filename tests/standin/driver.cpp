// A stand-in for libcuda.so.1, on which the real PyCUDA and gpulog run without a GPU.
//
// Streams are queues that run only when something waits for them, in one of two orders. Device
// memory is closed to the host, belongs to one context, and is poisoned when it is fresh or freed.
// Freeing it waits for nothing. Kernels are host code from the nvcc shim. Work that touches freed,
// foreign or misaligned memory is a fault, which every later wait reports, as on a GPU.
// It shows nothing about speed, true races inside a kernel, or a device's rounding.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <condition_variable>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "include/launcher.h"

using Point = std::pair<CUstream, size_t>;  // a stream, after this many of its operations
struct Operation {
    std::vector<Point> after;
    std::function<void()> work;
};
struct CUstream_st {
    CUcontext context;
    bool blocking = true, destroyed = false;
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUstreamCaptureMode capture_mode{};
    std::thread::id capturer;
    size_t done = 0;
    std::deque<Operation> queue;
    Point end() { return {this, done + queue.size()}; }
};
struct CUctx_st {
    CUdevice device;
    CUstream legacy;
    unsigned long long id;
};
struct CUevent_st {
    CUcontext context;
    Point point{};
    int polls = 0;
};

namespace {

constexpr size_t ARENA = size_t(1) << 40, PAGE = 4096;
constexpr int DEVICES = 2, POISON = 0xFF;  // NaN as a float, -1 as an integer
struct Allocation {
    size_t size;
    CUcontext context;
    bool pooled = false;  // then it belongs to the whole device
};

std::mutex lock;
std::condition_variable released;
bool initialised, memory_open;
int others_first, held, refuse_pinning, largest_allocation, fault;
const std::map<std::string, int*> switches = {{"others_first", &others_first}, {"held", &held}, {"fault", &fault},
                                              {"refuse_pinning", &refuse_pinning}, {"largest_allocation", &largest_allocation}};
char *arena, *top;
std::map<uintptr_t, Allocation> allocations, pinned;
std::vector<CUstream> streams;
std::map<std::string, long long> counts;
CUcontext primary[DEVICES];
thread_local std::vector<CUcontext> stack;
thread_local std::map<CUcontext, CUstream> per_thread;
thread_local long long own_calls, own_waits;
thread_local CUstreamCaptureMode own_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUcontext current() { return stack.empty() ? nullptr : stack.back(); }

void open_memory(bool open) {
    if (open != memory_open) mprotect(arena, top - arena, open ? PROT_READ | PROT_WRITE : PROT_NONE);
    memory_open = open;
}

struct Call {
    std::unique_lock<std::mutex> guard{lock};
    explicit Call(const char* name) { ++counts[name], ++own_calls; }
    ~Call() { open_memory(false); }
};
#define ENTER Call call(__func__); if (!initialised) return CUDA_ERROR_NOT_INITIALIZED
#define IN_CONTEXT ENTER; if (!current()) return CUDA_ERROR_INVALID_CONTEXT
#define ON_STREAM(handle) IN_CONTEXT; CUstream stream = resolve(handle); if (!stream) return CUDA_ERROR_INVALID_HANDLE
#define REQUIRE(condition) if (!(condition)) return CUDA_ERROR_INVALID_VALUE
#define BREAKS_CAPTURES(...) if (invalidate([&](CUstream other) { return __VA_ARGS__; })) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
#define UNSAFE_IN_CAPTURE BREAKS_CAPTURES(forbids_unsafe_calls(other))
#define QUEUES_ON(handle) ON_STREAM(handle); BREAKS_CAPTURES(stream == other->context->legacy && other->blocking)

bool invalidate(std::function<bool(CUstream)> is_hit) {
    bool any = false;
    for (CUstream stream : streams)
        if (stream->capture && is_hit(stream)) any = true, stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return any;
}

// The rule that cuda.h gives at cuThreadExchangeStreamCaptureMode.
bool forbids_unsafe_calls(CUstream capturing) {
    if (own_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    if (capturing->capturer == std::this_thread::get_id()) return capturing->capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    return own_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capturing->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

void raise_fault(CUresult code, const char* what) {
    if (!fault) fprintf(stderr, "stand-in: %s\n", what), fault = code;
}

const Allocation* inside(const std::map<uintptr_t, Allocation>& ranges, uintptr_t start, size_t size) {
    auto found = ranges.upper_bound(start);
    if (found == ranges.begin()) return nullptr;
    --found;
    return start + size <= found->first + found->second.size ? &found->second : nullptr;
}

// Whether host memory is pinned. Like the real driver, it refuses a range that is so only in part.
bool classify(const void* host, size_t size, bool& is_pinned) {
    const auto start = uintptr_t(host);
    is_pinned = inside(pinned, start, size);
    return is_pinned || !inside(pinned, start, 1);
}

CUstream new_stream(CUcontext context, bool blocking) {
    streams.push_back(new CUstream_st{context, blocking});
    return streams.back();
}

CUcontext new_context(CUdevice device) {
    static unsigned long long made;
    auto context = new CUctx_st{device, nullptr, ++made};
    context->legacy = new_stream(context, true);
    return context;
}

CUstream resolve(CUstream handle) {
    if (!handle || handle == CU_STREAM_LEGACY) return current()->legacy;
    if (handle != CU_STREAM_PER_THREAD) return handle->destroyed || handle->context != current() ? nullptr : handle;
    CUstream& own = per_thread[current()];
    return own ? own : own = new_stream(current(), true);
}

void enqueue(CUstream stream, std::function<void()> work, std::vector<Point> after = {}) {
    CUstream legacy = stream->context->legacy;
    if (stream == legacy) {
        for (CUstream other : streams)
            if (other != legacy && other->blocking && other->context == stream->context && !other->queue.empty())
                after.push_back(other->end());
    } else if (stream->blocking) {
        after.push_back(legacy->end());
    }
    stream->queue.push_back({std::move(after), std::move(work)});
}

// Queues work on these addresses, and checks them when its turn has come.
CUresult enqueue_on(CUstream stream, std::vector<uintptr_t> addresses, std::function<void()> work) {
    enqueue(stream, [=] {
        for (uintptr_t address : addresses) {
            const Allocation* found = inside(allocations, address, 1);
            if (!found) return raise_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "queued work used memory that was freed meanwhile");
            if (found->pooled ? found->context->device != stream->context->device : found->context != stream->context)
                return raise_fault(CUDA_ERROR_ILLEGAL_ADDRESS, "work used another context's memory");
        }
        work();
    });
    return CUDA_SUCCESS;
}

void run_until(Point point) {
    CUstream stream = point.first;
    while (stream && stream->done < point.second) {
        for (Point earlier : std::vector<Point>(stream->queue.front().after)) run_until(earlier);
        if (auto& work = stream->queue.front().work) open_memory(true), work();
        stream->queue.pop_front();
        ++stream->done;
    }
}

CUresult wait_for(Call& call, Point point) {
    ++own_waits;
    released.wait(call.guard, [] { return !held; });
    if (others_first)
        for (CUstream other : streams)
            if (other != point.first) run_until(other->end());
    run_until(point);
    return CUresult(fault);
}

CUresult wait_for_all(Call& call) {
    wait_for(call, {});
    for (CUstream stream : streams) run_until(stream->end());
    return CUresult(fault);
}

// NVIDIA does not promise that an asynchronous copy has read pageable memory when it returns.
CUresult to_device(CUstream stream, CUdeviceptr to, const void* from, size_t size) {
    bool is_pinned;
    REQUIRE(inside(allocations, to, size) && classify(from, size, is_pinned));
    counts["bytes_to_device"] += size;
    return enqueue_on(stream, {to}, [=] { memcpy((void*)to, from, size); });
}

CUresult to_host(Call& call, CUstream stream, void* to, CUdeviceptr from, size_t size, bool blocking) {
    bool is_pinned;
    REQUIRE(inside(allocations, from, size) && classify(to, size, is_pinned));
    counts["bytes_to_host"] += size;
    enqueue_on(stream, {from}, [=] { memcpy(to, (void*)from, size); });
    return blocking || !is_pinned ? wait_for(call, stream->end()) : CUDA_SUCCESS;
}

CUresult within_device(CUstream stream, CUdeviceptr to, CUdeviceptr from, size_t size) {
    REQUIRE(inside(allocations, to, size) && inside(allocations, from, size));
    return enqueue_on(stream, {to, from}, [=] { memcpy((void*)to, (void*)from, size); });
}

CUresult pin(void* start, size_t size) {
    const auto next = pinned.lower_bound(uintptr_t(start));
    if (inside(pinned, uintptr_t(start), 1) || (next != pinned.end() && next->first < uintptr_t(start) + size))
        return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    pinned[uintptr_t(start)] = {size, current()};
    counts["pinned_bytes"] += size;
    return CUDA_SUCCESS;
}

CUresult unpin(Call& call, void* start) {
    if (!pinned.count(uintptr_t(start))) return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    wait_for_all(call);
    counts["pinned_bytes"] -= pinned[uintptr_t(start)].size;
    pinned.erase(uintptr_t(start));
    return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

// The tests' own controls.
long long standin_count(const char* name) {
    std::lock_guard<std::mutex> guard(lock);
    if (switches.count(name)) return *switches.at(name);
    return !strcmp(name, "own_calls") ? own_calls : !strcmp(name, "own_waits") ? own_waits : counts[name];
}
void standin_set(const char* name, int value) {
    std::lock_guard<std::mutex> guard(lock);
    *switches.at(name) = value;
    released.notify_all();
}
void standin_finish() {
    Call call(__func__);
    wait_for_all(call);
}

CUresult cuInit(unsigned) {
    Call call(__func__);
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && !*visible) return CUDA_ERROR_NO_DEVICE;
    if (!arena) top = arena = (char*)mmap(nullptr, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(arena, ARENA, MADV_HUGEPAGE);
    initialised = true;
    return CUDA_SUCCESS;
}
CUresult cuGetErrorName(CUresult code, const char** text) {
    static thread_local char name[32];
    snprintf(name, sizeof name, "CUDA error %d", code);
    return *text = name, CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult code, const char** text) { return cuGetErrorName(code, text); }
CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { ENTER; return *count = DEVICES, CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    ENTER;
    return *device = ordinal, ordinal >= 0 && ordinal < DEVICES ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}
CUresult cuDeviceGetName(char* name, int size, CUdevice) { ENTER; return snprintf(name, size, "stand-in"), CUDA_SUCCESS; }
CUresult cuDeviceComputeCapability(int* major, int* minor, CUdevice) { ENTER; return *major = 7, *minor = 5, CUDA_SUCCESS; }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
    ENTER;
    switch (attribute) {
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 7; break;
        case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 5; break;
        case CU_DEVICE_ATTRIBUTE_WARP_SIZE: case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 32; break;
        default: *value = 1024;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    ENTER;
    return *context = primary[device] = primary[device] ? primary[device] : new_context(device), CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { ENTER; return CUDA_SUCCESS; }
#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
#else
CUresult cuCtxCreate(CUcontext* context, unsigned, CUdevice device) {
#endif
    ENTER;
    return stack.push_back(*context = new_context(device)), CUDA_SUCCESS;
}
CUresult cuCtxDetach(CUcontext context) { IN_CONTEXT; return stack.pop_back(), context->legacy = nullptr, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER;
    if (!context || !context->legacy) return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    return stack.push_back(context), CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext* context) { IN_CONTEXT; return *context = current(), stack.pop_back(), CUDA_SUCCESS; }
CUresult cuCtxGetCurrent(CUcontext* context) { ENTER; return *context = current(), CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice* device) { IN_CONTEXT; return *device = current()->device, CUDA_SUCCESS; }
CUresult cuCtxGetId(CUcontext context, unsigned long long* id) { ENTER; return *id = context->id, CUDA_SUCCESS; }
CUresult cuCtxSynchronize() { IN_CONTEXT; BREAKS_CAPTURES(other->context == current()); return wait_for_all(call); }

CUresult cuMemAlloc(CUdeviceptr* pointer, size_t size) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    REQUIRE(size);
    if (size > (largest_allocation ? largest_allocation : ARENA / 64)) return CUDA_ERROR_OUT_OF_MEMORY;
    char* start = top;
    top += (size / PAGE + 2) * PAGE;  // never used again, so a stale address never finds new data
    open_memory(true);
    memset(start, POISON, top - start);
    allocations[*pointer = uintptr_t(start)] = {size, current()};
    counts["device_bytes"] += size;
    return CUDA_SUCCESS;
}
CUresult cuMemAllocAsync(CUdeviceptr* pointer, size_t size, CUstream) {
    if (const CUresult failure = cuMemAlloc(pointer, size)) return failure;
    ENTER;
    return allocations[*pointer].pooled = true, CUDA_SUCCESS;
}
CUresult cuMemFree(CUdeviceptr pointer) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    REQUIRE(allocations.count(pointer));
    const size_t size = allocations[pointer].size, kept = std::min(size, size_t(1) << 20);
    open_memory(true);
    if (((unsigned char*)pointer)[size] != POISON) fputs("stand-in: a kernel wrote past its array\n", stderr), abort();
    memset((void*)pointer, POISON, kept);
    madvise((char*)pointer + kept, size - kept, MADV_DONTNEED);  // the rest reads as zeros, and costs nothing
    static std::deque<std::pair<char*, size_t>> poisoned;  // bounded, since each page slows mprotect
    poisoned.emplace_back((char*)pointer, (size / PAGE + 2) * PAGE);
    if (poisoned.size() > 32) madvise(poisoned[0].first, poisoned[0].second, MADV_DONTNEED), poisoned.pop_front();
    allocations.erase(pointer);
    counts["device_bytes"] -= size;
    return CUDA_SUCCESS;
}
CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr pointer) {
    ENTER;
    const Allocation* found = inside(allocations, pointer, 1);
    REQUIRE(found);
    if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) return *(CUcontext*)value = found->pooled ? nullptr : found->context, CUDA_SUCCESS;
    REQUIRE(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
    return *(int*)value = found->context->device, CUDA_SUCCESS;
}
CUresult cuMemHostAlloc(void** pointer, size_t size, unsigned) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    return pin(memset(*pointer = malloc(size), POISON, size), size);
}
CUresult cuMemFreeHost(void* pointer) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    const CUresult result = unpin(call, pointer);
    return free(result ? nullptr : pointer), result;
}
CUresult cuMemHostRegister(void* pointer, size_t size, unsigned) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    return refuse_pinning ? CUDA_ERROR_NOT_SUPPORTED : pin(pointer, size);
}
CUresult cuMemHostUnregister(void* pointer) { IN_CONTEXT; UNSAFE_IN_CAPTURE; return unpin(call, pointer); }

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t size, CUstream handle) { QUEUES_ON(handle); return to_device(stream, to, from, size); }
CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t size, CUstream handle) { QUEUES_ON(handle); return to_host(call, stream, to, from, size, false); }
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream handle) { QUEUES_ON(handle); return within_device(stream, to, from, size); }
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D* given, CUstream handle) {
    QUEUES_ON(handle);
    const CUDA_MEMCPY2D copy = *given;
    const size_t width = copy.WidthInBytes, gaps = copy.Height - 1;
    bool is_pinned;
    REQUIRE(copy.srcMemoryType == CU_MEMORYTYPE_DEVICE && copy.dstMemoryType == CU_MEMORYTYPE_HOST);
    REQUIRE(width <= copy.srcPitch && width <= copy.dstPitch && inside(allocations, copy.srcDevice, gaps * copy.srcPitch + width));
    REQUIRE(classify(copy.dstHost, gaps * copy.dstPitch + width, is_pinned) && is_pinned);
    counts["bytes_to_host"] += width * copy.Height;
    return enqueue_on(stream, {copy.srcDevice}, [=] {
        for (size_t row = 0; row < copy.Height; ++row) memcpy((char*)copy.dstHost + row * copy.dstPitch, (char*)copy.srcDevice + row * copy.srcPitch, width);
    });
}
CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) { QUEUES_ON(nullptr); return to_host(call, stream, to, from, size, true); }
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) { QUEUES_ON(nullptr); return within_device(stream, to, from, size); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
    QUEUES_ON(nullptr);
    const CUresult result = to_device(stream, to, from, size);
    return result ? result : wait_for(call, stream->end());
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    IN_CONTEXT;
    for (size_t i = streams.size(); i--;)
        if (streams[i]->destroyed && streams[i]->queue.empty()) streams.erase(streams.begin() + i);
    return *stream = new_stream(current(), !(flags & CU_STREAM_NON_BLOCKING)), CUDA_SUCCESS;
}
CUresult cuStreamDestroy(CUstream handle) { ON_STREAM(handle); return stream->destroyed = true, CUDA_SUCCESS; }
CUresult cuStreamGetId(CUstream handle, unsigned long long* id) { ON_STREAM(handle); return *id = uintptr_t(stream), CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream handle) {
    QUEUES_ON(handle);
    BREAKS_CAPTURES(other == stream || forbids_unsafe_calls(other));
    return enqueue(stream, {}), wait_for(call, stream->end());
}
CUresult cuStreamQuery(CUstream handle) { return cuStreamSynchronize(handle); }  // polling must make progress
CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) { QUEUES_ON(handle); return enqueue(stream, {}, {event->point}), CUDA_SUCCESS; }
CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    ON_STREAM(handle);
    stream->capture_mode = mode, stream->capturer = std::this_thread::get_id();
    return stream->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE, CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream handle, CUgraph*) {
    ON_STREAM(handle);
    const bool held_up = stream->capture == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return stream->capture = CU_STREAM_CAPTURE_STATUS_NONE, held_up ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}
CUresult cuStreamIsCapturing(CUstream handle, CUstreamCaptureStatus* status) {
    ON_STREAM(handle);
    if (stream == current()->legacy)
        for (CUstream other : streams)
            if (other->capture && other->blocking) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    return *status = stream->capture, CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) { ENTER; return std::swap(*mode, own_mode), CUDA_SUCCESS; }

CUresult cuEventCreate(CUevent* event, unsigned) { IN_CONTEXT; return ++counts["events"], *event = new CUevent_st{current()}, CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { IN_CONTEXT; return --counts["events"], delete event, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream handle) {
    QUEUES_ON(handle);
    if (event->context != stream->context) return CUDA_ERROR_INVALID_HANDLE;
    return enqueue(stream, {}), event->point = stream->end(), event->polls = 0, CUDA_SUCCESS;
}
CUresult cuEventSynchronize(CUevent event) { ENTER; UNSAFE_IN_CAPTURE; return wait_for(call, event->point); }
// Polling must make progress in the end, and does so late.
CUresult cuEventQuery(CUevent event) {
    ENTER;
    UNSAFE_IN_CAPTURE;
    const auto [stream, operations] = event->point;
    if (stream && stream->done < operations && (held || ++event->polls < 16)) return CUDA_ERROR_NOT_READY;
    return run_until(event->point), CUresult(fault);
}

// An image is the size of a shared library, as 8 bytes, and then that library.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    IN_CONTEXT;
    UNSAFE_IN_CAPTURE;
    uint64_t size;
    memcpy(&size, image, sizeof size);
    const int file = memfd_create("kernel", MFD_CLOEXEC);  // left open: its path must stay unique
    if (write(file, (const char*)image + sizeof size, size) != ssize_t(size)) return CUDA_ERROR_INVALID_IMAGE;
    *module = (CUmodule)dlopen(("/proc/self/fd/" + std::to_string(file)).c_str(), RTLD_NOW);
    return *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}
CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned count, CUjit_option* options, void** values) {
    for (unsigned i = 0; i < count; ++i)
        if (options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES || options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) values[i] = nullptr;
    return cuModuleLoadData(module, image);
}
CUresult cuModuleUnload(CUmodule) { IN_CONTEXT; return CUDA_SUCCESS; }
CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    IN_CONTEXT;
    *function = (CUfunction)dlsym(module, (std::string("standin_") + name).c_str());
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { IN_CONTEXT; return CUDA_SUCCESS; }
CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned, CUstream handle, void** parameters, void** extra) {
    QUEUES_ON(handle);
    REQUIRE(gx && gy && gz && gy < 65536 && gz < 65536 && bx && by && bz && bx * by * bz <= 1024);
    const auto* kernel = (const Launcher*)function;
    REQUIRE(kernel->bytes <= 4096);
    std::vector<char> packed(kernel->bytes);
    for (int i = 0; parameters && i < kernel->count; ++i) memcpy(&packed[kernel->offsets[i]], parameters[i], kernel->sizes[i]);
    if (!parameters && kernel->bytes) {
        REQUIRE(*(size_t*)extra[3] >= kernel->bytes);
        memcpy(packed.data(), extra[1], kernel->bytes);
    }
    std::vector<uintptr_t> addresses;  // whatever among the parameters points into an allocation
    for (size_t i = 0; i + 8 <= packed.size(); i += 8)
        if (const auto word = *(uintptr_t*)&packed[i]; inside(allocations, word, 1)) addresses.push_back(word);
    return enqueue_on(stream, addresses, [=] {
        ++counts["finished_launches"];
        if (!kernel->run(packed.data(), {gx, gy, gz}, {bx, by, bz})) raise_fault(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel used a misaligned address");
    });
}
}
