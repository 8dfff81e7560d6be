// What all parts of gpulog.native share. Its interface is described in gpulog/native.pyi.
//
// The GIL guards the state of this folder's classes, and no state of the core.
#pragma once
#include <nanobind/nanobind.h>

#include <cstdint>

namespace nb = nanobind;
using namespace nb::literals;

// Python gives addresses and CUDA's handles as integers.
template <class T = void>
T* as_pointer(uintptr_t address) {
    return reinterpret_cast<T*>(address);
}

void bind_simd(nb::module_& module);
void bind_delta(nb::module_& module);
void bind_buffer(nb::module_& module);
void bind_disk(nb::module_& module);
void bind_cuda_driver(nb::module_& module);
void bind_gpu(nb::module_& module);
void bind_dlpack(nb::module_& module);
void bind_device_arrays(nb::module_& module);
void bind_appender(nb::module_& module);
void bind_probe(nb::module_& module);
void bind_handle(nb::module_& module);

class Probe;
Probe& core_of_probe(nb::handle probe);
