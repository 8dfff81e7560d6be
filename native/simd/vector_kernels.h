// The work that is built once for each instruction set. See instruction_sets.h for the choice.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "models/declaration.h"

struct VectorKernels {
    const char* name;
    uint32_t (*fletcher32)(const uint8_t* data, size_t size);
    bool (*is_finite)(const char* floats, size_t size, size_t itemsize);
    void (*shuffle)(const uint8_t* from, uint8_t* to, size_t count, size_t itemsize);
    void (*unshuffle)(const uint8_t* from, uint8_t* to, size_t count, size_t itemsize);
    // For bytes that this processor will not read again.
    void (*copy_past_cache)(char* to, const char* from, size_t size);
    const CompiledModel* models;  // up to one without a name
};
