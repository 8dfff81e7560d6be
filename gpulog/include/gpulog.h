/* gpulog's C interface. Python opens the logger, and C, C++ or CUDA code in the same process logs
 * the steps. It is C99, and nothing is linked. `gpulog.get_include()` is this file's folder.
 *
 * A handle is the integer `.handle` of an array or a probe, as a pointer. Each call returns 0, or
 * else the step was not logged, and gpulog_error says why. Any thread may call. A call waits only
 * while the buffer is full. After the logger has closed, a handle is safe to call, and fails.
 */
#ifndef GPULOG_H
#define GPULOG_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It changes whenever the struct below does. */
#define GPULOG_INTERFACE_VERSION 1

typedef struct gpulog_handle gpulog_handle;

/* Use the functions below, and not these members. `version` stays first in all versions. */
struct gpulog_handle {
    int64_t version;
    const char* (*error)(void);
    int (*append)(gpulog_handle*, const void*, int64_t);
    int (*append_device)(gpulog_handle*, const void*, int64_t, void*);
    int (*append_indices)(gpulog_handle*, const int32_t*, int64_t);
    int (*append_indices_device)(gpulog_handle*, const int32_t*, const int32_t*, int64_t, void*);
    int (*sample)(gpulog_handle*, void*);
};

static inline int gpulog_fits_(const gpulog_handle* handle) {
    return handle && handle->version == GPULOG_INTERFACE_VERSION;
}

/* A null stream means what it means to CUDA in the caller's own file. */
static inline void* gpulog_stream_(void* stream) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
    return stream ? stream : (void*)2;
#else
    return stream;
#endif
}

/* Logs the next step from a dense row on the host, which may be changed at once. The row has the
 * array's shape and dtype, before `select` and `reduce`. A row of spikes has a uint8_t for each
 * neuron: the number of its spikes. */
static inline int gpulog_append(gpulog_handle* array, const void* row, int64_t bytes) {
    return gpulog_fits_(array) ? array->append(array, row, bytes) : 1;
}

/* The same for a row on the GPU, which is read in the order of `stream`, a cudaStream_t or a
 * CUstream. Python must have called `array.prepare_device()`. */
static inline int gpulog_append_device(gpulog_handle* array, const void* row, int64_t bytes,
                                       void* stream) {
    if (!gpulog_fits_(array))
        return 1;
    return array->append_device(array, row, bytes, gpulog_stream_(stream));
}

/* Logs the next step of spikes from the positions of those that fired, in any order. */
static inline int gpulog_append_indices(gpulog_handle* spikes, const int32_t* indices,
                                        int64_t count) {
    return gpulog_fits_(spikes) ? spikes->append_indices(spikes, indices, count) : 1;
}

/* The same where the list and its count are both on the GPU, and the list has room for `capacity`.
 * A bad index or count is found later, and the array then ends before its step. */
static inline int gpulog_append_indices_device(gpulog_handle* spikes, const int32_t* indices,
                                               const int32_t* count, int64_t capacity,
                                               void* stream) {
    if (!gpulog_fits_(spikes))
        return 1;
    return spikes->append_indices_device(spikes, indices, count, capacity, gpulog_stream_(stream));
}

/* Logs one step of each of a probe's arrays. */
static inline int gpulog_sample(gpulog_handle* probe, void* stream) {
    return gpulog_fits_(probe) ? probe->sample(probe, gpulog_stream_(stream)) : 1;
}

/* Why this thread's last call failed. The text is UTF-8, and lasts until its next failure. */
static inline const char* gpulog_error(gpulog_handle* handle) {
    if (!handle)
        return "the gpulog handle is null";
    if (!gpulog_fits_(handle))
        return "this code was compiled with a gpulog.h of another version, or this is no handle; "
               "compile it again with the header in gpulog.get_include()";
    return handle->error();
}

#ifdef __cplusplus
}
#endif

#endif
