#include "cuda_driver.h"

#include <dlfcn.h>

#include <algorithm>
#include <vector>

#include "in_flight.h"
#include "python.h"

namespace cuda {

void* find(const char* name) {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    if (void* const function = library ? dlsym(library, name) : nullptr) return function;
    throw Failure{name, ERROR_NOT_FOUND};
}

void launch(Handle kernel, int64_t groups, int64_t rows, int threads, Handle stream, const void* job) {
    constexpr int64_t MOST_ROWS = 65535;  // the limit of a grid's second dimension
    void* parameters[] = {const_cast<void*>(job)};
    driver().cuLaunchKernel(kernel, groups, std::min(rows, MOST_ROWS), 1, threads, 1, 1, 0, stream, parameters, nullptr);
}

bool is_capturing(Handle stream) {
    int status = 0;
    const int code = driver().cuStreamIsCapturing.code(stream, &status);
    if (code && code != ERROR_CAPTURE_IMPLICIT) throw Failure{"cuStreamIsCapturing", code};
    return code || status;
}

static thread_local std::vector<int> earlier_modes;

void Context::enter() const {
    driver().cuCtxPushCurrent_v2(handle);
    driver().cuThreadExchangeStreamCaptureMode.code(&earlier_modes.emplace_back(CAPTURE_MODE_RELAXED));
}

void Context::leave() const {
    Handle popped;
    driver().cuThreadExchangeStreamCaptureMode.code(&earlier_modes.back()), earlier_modes.pop_back();
    driver().cuCtxPopCurrent_v2.code(&popped);
}

bool Context::is_current() const {
    Handle current = nullptr;
    return !driver().cuCtxGetCurrent.code(&current) && current == handle;
}

// Memory from CUDA's own pools belongs to no context, but to a whole device.
bool Context::owns(const void* address) const {
    Handle owner = nullptr;
    int ordinal = -1;
    driver().cuPointerGetAttribute.code(&owner, POINTER_CONTEXT, address);
    if (!owner) driver().cuPointerGetAttribute.code(&ordinal, POINTER_DEVICE_ORDINAL, address);
    return owner ? owner == handle : ordinal == device;
}

}  // namespace cuda

void bind_cuda(nb::module_& module) {
    using namespace cuda;
    nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
        try {
            std::rethrow_exception(thrown);
        } catch (const Failure& failure) {
            const nb::object error = nb::module_::import_("gpulog.cuda.driver").attr("failure")(failure.call, failure.code);
            PyErr_SetObject(error.type().ptr(), error.ptr());
        }
    });
    // `with` is native, so that Ctrl-C cannot come between the calls and leave the context pushed.
    nb::class_<Context>(module, "CudaContext")
        .def("__init__", [](Context* self, uintptr_t handle, int device) { new (self) Context{Handle(handle), device}; })
        .def("__enter__", &Context::enter)
        .def("__exit__", [](const Context& self, nb::args) { self.leave(); })
        .def("owns", [](const Context& self, uintptr_t address) { return self.owns(Handle(address)); });
    module.def("is_capturing", [](uintptr_t stream) { return is_capturing(Handle(stream)); });
    module.def("launch", [](uintptr_t kernel, int64_t groups, int threads, uintptr_t stream, nb::bytes job) {
        const void* const packed = job.data();
        nb::gil_scoped_release released;
        launch(Handle(kernel), groups, 1, threads, Handle(stream), packed);
    });
    bind_in_flight(module);
}
