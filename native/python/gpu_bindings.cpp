#include <nanobind/stl/string.h>

#include "gpu/device_buffer.h"
#include "python/mapped_buffer.h"
#include "python/python_caller.h"

namespace {

using cuda::Context;

void construct_context(Context* self, uintptr_t handle, int device) {
    new (self) Context{as_pointer(handle), device};
}

void launch(uintptr_t kernel, int64_t groups, int threads, uintptr_t stream, nb::bytes job) {
    const void* const packed = job.data();
    const nb::gil_scoped_release released;
    cuda::launch(as_pointer(kernel), groups, 1, threads, as_pointer(stream), packed);
}

void add_launch(Launches& launches, uintptr_t stream, double share, nb::handle source) {
    launches.add(python, as_pointer(stream), share, keep_alive(source));
}

void construct_buffer(DeviceBuffer* self, MappedBuffer& host, const Context& context,
                      uintptr_t memory, int64_t size, uintptr_t flags, double interval) {
    new (self) DeviceBuffer(host.core, context, as_pointer<char>(memory), size,
                            as_pointer<uint64_t>(flags), interval);
}

void ship_until_closed(nb::pointer_and_handle<DeviceBuffer> self, nb::handle fail) {
    // So that a forked child never destroys a mutex that is in use.
    const nb::object kept = nb::borrow(self.h);
    self.p->ship_until_closed(python, [&](const std::string& reason) { fail(reason); });
}

}  // namespace

void bind_gpu(nb::module_& module) {
    // `with` is native, so that Ctrl-C cannot come between the calls and leave the context pushed.
    nb::class_<Context>(module, "CudaContext")
        .def("__init__", construct_context)
        .def("__enter__", &Context::enter)
        .def("__exit__", [](const Context& self, nb::args) { self.leave(); })
        .def("owns",
             [](const Context& self, uintptr_t address) { return self.owns(as_pointer(address)); });
    module.def("is_capturing",
               [](uintptr_t stream) { return cuda::is_capturing(as_pointer(stream)); });
    module.def("launch", launch);
    module.attr("SIGNAL_BYTES") = Signals::BYTES;
    nb::class_<Launches>(module, "Launches")
        .def(nb::init<const Context&, double>())
        .def("add", add_launch, "stream"_a, "share"_a, "source"_a.none())
        .def("drop_finished", [](Launches& self) { self.drop_finished(python); })
        .def("close", [](Launches& self) { self.close(python); });
    nb::class_<DeviceBuffer>(module, "DeviceBuffer")
        .def("__init__", construct_buffer, nb::keep_alive<1, 2>())
        .def("ship_until_closed", ship_until_closed)
        .def("drain", [](DeviceBuffer& self) { self.drain(python); })
        .def("take_report", [](DeviceBuffer& self) { return self.take_report(python); })
        .def("begin_closing", [](DeviceBuffer& self) { self.begin_closing(python); })
        .def("close", [](DeviceBuffer& self) { self.close(python); });
}
