/* The inline calls of gpulog.h as functions for ctypes, and loops that run no Python. */
#include <gpulog.h>
#include <pthread.h>
#include <stdio.h>

int append(gpulog_handle* array, const void* row, int64_t bytes) {
    return gpulog_append(array, row, bytes);
}

int append_device(gpulog_handle* array, const void* row, int64_t bytes, void* stream) {
    return gpulog_append_device(array, row, bytes, stream);
}

int append_indices(gpulog_handle* spikes, const int32_t* indices, int64_t count) {
    return gpulog_append_indices(spikes, indices, count);
}

int append_indices_device(gpulog_handle* spikes, const int32_t* indices, const int32_t* count,
                          int64_t capacity, void* stream) {
    return gpulog_append_indices_device(spikes, indices, count, capacity, stream);
}

int sample(gpulog_handle* probe, void* stream) {
    return gpulog_sample(probe, stream);
}

const char* error(gpulog_handle* handle) {
    return gpulog_error(handle);
}

enum { WIDTH = 64, MOST_THREADS = 8 };
enum { ROWS, DEVICE_ROWS, SAMPLES, EVERY_INDEX };

/* See `Job` in c_calls.py. */
typedef struct {
    gpulog_handle* handle;
    int64_t kind;
    int64_t steps;
    const void* device_row;
    double mark;
    int64_t logged;
    char error[512];
} Job;

static int log_step(const Job* job) {
    double row[WIDTH];
    int32_t indices[WIDTH];
    for (int i = 0; i < WIDTH; ++i) {
        row[i] = i ? (double)job->logged : job->mark;
        indices[i] = i;
    }
    switch (job->kind) {
        case ROWS:
            return gpulog_append(job->handle, row, sizeof row);
        case DEVICE_ROWS:
            return gpulog_append_device(job->handle, job->device_row, sizeof row, NULL);
        case SAMPLES:
            return gpulog_sample(job->handle, NULL);
        default:
            return gpulog_append_indices(job->handle, indices, WIDTH);
    }
}

/* Until the first failure. */
void* run(void* given) {
    Job* const job = (Job*)given;
    while (job->logged < job->steps && !log_step(job))
        ++job->logged;
    if (job->logged < job->steps)
        snprintf(job->error, sizeof job->error, "%s", gpulog_error(job->handle));
    return NULL;
}

void run_in_threads(Job* jobs, int64_t count) {
    pthread_t threads[MOST_THREADS];
    for (int i = 0; i < count; ++i)
        pthread_create(&threads[i], NULL, run, &jobs[i]);
    for (int i = 0; i < count; ++i)
        pthread_join(threads[i], NULL);
}
