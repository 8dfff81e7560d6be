// Makes a CUDA context current, in the relaxed capture mode, for the length of a `with` block.
// It is native so that Ctrl-C cannot come between the calls and leave the context pushed.
#include <vector>

#include "python.h"

namespace {

constexpr int CAPTURE_MODE_RELAXED = 2;
thread_local std::vector<int> earlier_modes;

struct CudaScope {
    void* context;
    int (*push)(void* context);
    int (*pop)(void** context);
    int (*exchange_mode)(int* mode);
    nb::object raise_failure;

    void enter() {
        if (const int code = push(context)) raise_failure("cuCtxPushCurrent_v2", code);
        exchange_mode(&earlier_modes.emplace_back(CAPTURE_MODE_RELAXED));
    }

    void exit(nb::args) {
        void* popped;
        exchange_mode(&earlier_modes.back()), earlier_modes.pop_back();
        pop(&popped);
    }
};

}  // namespace

void bind_cuda_scope(nb::module_& module) {
    nb::class_<CudaScope>(module, "CudaScope")
        .def("__init__", [](CudaScope* self, uintptr_t context, uintptr_t push, uintptr_t pop, uintptr_t exchange_mode, nb::object raise_failure) {
            new (self) CudaScope{(void*)context, (int (*)(void*))push, (int (*)(void**))pop, (int (*)(int*))exchange_mode, raise_failure};
        })
        .def("__enter__", &CudaScope::enter)
        .def("__exit__", &CudaScope::exit);
}
