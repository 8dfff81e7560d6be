// Reads a DLPack capsule. See gpulog/cuda/dlpack.py.
#include <nanobind/ndarray.h>
#include <nanobind/stl/vector.h>

#include "python/bindings.h"

namespace {

struct DlpackTensor {
    nb::ndarray<nb::ro> array;
};

nb::tuple describe(const DlpackTensor& tensor) {
    const auto& array = tensor.array;
    const std::vector<int64_t> shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
    const std::vector<int64_t> strides(array.stride_ptr(), array.stride_ptr() + array.ndim());
    return nb::make_tuple(uintptr_t(array.data()), shape, strides, array.dtype().code,
                          array.dtype().bits);
}

}  // namespace

void bind_dlpack(nb::module_& module) {
    nb::class_<DlpackTensor>(module, "DlpackTensor")
        .def(nb::init<nb::ndarray<nb::ro>>())
        .def("describe", describe);
}
