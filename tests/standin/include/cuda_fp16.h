// Like CUDA's, this __half converts only through the named functions.
#pragma once

struct __half {
    _Float16 value;
};
inline float __half2float(__half half) { return half.value; }
inline __half __double2half(double value) { return {_Float16(value)}; }
