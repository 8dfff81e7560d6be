// What the nvcc shim exports for each kernel, and the driver launches.
#pragma once
#include <stddef.h>

struct dim3 {
    unsigned x, y, z;
};

struct Launcher {
    int count;
    size_t bytes, offsets[32], sizes[32];  // of the parameters, packed as CUDA packs them
    bool (*run)(const char* packed, dim3 grid, dim3 block);  // false after a misaligned access
};
