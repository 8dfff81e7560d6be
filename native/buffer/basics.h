// Two helpers that every folder above this one uses.
#pragma once
#include <cstdint>
#include <stdexcept>

inline int64_t round_up(int64_t size, int64_t unit) {
    return (size + unit - 1) / unit * unit;
}

// Python sees a ValueError.
inline void require(bool condition, const char* otherwise) {
    if (!condition)
        throw std::invalid_argument(otherwise);
}
