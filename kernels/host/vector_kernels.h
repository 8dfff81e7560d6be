// The work that is built once for each instruction set. See vector_kernels.cpp and setup.py.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "../models/declaration.h"

struct VectorKernels {
    const char* name;
    uint32_t (*fletcher32)(const uint8_t* data, size_t size);
    bool (*is_finite)(const char* floats, size_t size, size_t itemsize);
    void (*shuffle)(const uint8_t* from, uint8_t* to, size_t count, size_t itemsize);
    void (*unshuffle)(const uint8_t* from, uint8_t* to, size_t count, size_t itemsize);
    // Past the cache, for bytes that this processor will not read again.
    void (*stream)(char* to, const char* from, size_t size);
    const CompiledModel* models;  // up to one without a name
};

const VectorKernels& vector_kernels();  // the best that this processor can run, unless one was chosen
