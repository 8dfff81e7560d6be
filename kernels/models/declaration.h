// What a compiled model tells the native module, and through that gpulog/neurons/model.py.
#pragma once
#include <stdint.h>

struct Declaration {
    const char *kind, *file;
    int line;
    const char *name, *unit;
    double least, most;  // of its default. They differ if it is random
    double low, high;
};

struct CompiledModel {
    const char* name;
    void (*describe)(void (*take)(void* list, const Declaration&), void* list);
    struct Kernel {
        int lanes;  // neurons that advance together
        void (*advance)(const void* job, int64_t first, int64_t end);
    } float32, float64;
};
