// What the nvcc shim exports for each kernel, and the driver launches.
#pragma once
#include <stddef.h>

struct dim3 {
    unsigned x, y, z;
};

// Runs the threads of one block so that they can wait for each other. See ../fibers.h.
struct Scheduler {
    void (*run_block)(int threads, void (*thread)(int index, const char* packed), const char* packed);
    void (*barrier)();
    unsigned (*vote)(unsigned lanes, bool own);
};

struct Launcher {
    int count;
    size_t bytes, offsets[32], sizes[32];  // of the parameters, packed as CUDA packs them
    bool (*run)(const char* packed, dim3 grid, dim3 block, const Scheduler&);  // false after a misaligned access
};
