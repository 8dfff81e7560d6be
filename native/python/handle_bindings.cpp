// Makes the handles of gpulog.h. See gpulog/logger/handles.py.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>

#include "c/array_target.h"
#include "c/handle.h"
#include "c/probe_target.h"
#include "python/mapped_buffer.h"
#include "python/python_appender.h"
#include "python/python_caller.h"

namespace {

std::atomic<unsigned long> main_thread{0};
// What a signal handler has raised in a C call, until Python runs again. It is the main thread's.
nb::python_error* interruption = nullptr;

int raise_interruption(void*) {
    const std::unique_ptr<nb::python_error> raised(std::exchange(interruption, nullptr));
    raised->restore();
    return -1;
}

void run_signal_handlers() {
    const nb::gil_scoped_acquire acquired;
    if (!PyErr_CheckSignals())
        return;
    interruption = new nb::python_error();
    if (Py_AddPendingCall(raise_interruption, nullptr))
        delete std::exchange(interruption, nullptr);
}

// Only the main thread runs Python's signal handlers, so no other takes the GIL.
void hear_signals() {
    if (PyThread_get_thread_ident() != main_thread)
        return;
    if (!interruption)
        run_signal_handlers();
    if (interruption)
        throw std::runtime_error("a signal, such as Ctrl-C, ended the wait for room in the buffer");
}

// The shared buffer, the descriptor of its notes, the writer's process, and the main thread.
using GivenLogger = std::tuple<MappedBuffer*, int, int, unsigned long>;

LoggerAccess access_to(const GivenLogger& given) {
    const auto [buffer, notes, writer, thread] = given;
    main_thread = thread;
    return {buffer->core, notes, writer, hear_signals};
}

struct PythonHandle {
    PythonHandle(Target* own, nb::object kept)
        : kept(std::move(kept)), target(own), handle(Handle::make(*own)) {}
    PythonHandle(const PythonHandle&) = delete;

    // At Python's exit, a thread may still be in a call.
    ~PythonHandle() {
        if (handle.detach("the logger is closed"))
            return;
        (void)target.release();
        kept.release();
    }

    nb::object kept;  // all that the target refers to
    std::unique_ptr<Target> target;
    Handle& handle;
};

PythonHandle* for_array(GivenLogger logger, PythonAppender& array, RowForm form, int64_t row_bytes,
                        int64_t batch, nb::object kept) {
    return new PythonHandle(new ArrayTarget(access_to(logger), array, form, row_bytes, batch),
                            kept);
}

PythonHandle* for_probe(GivenLogger logger, nb::handle probe, nb::object kept) {
    return new PythonHandle(new ProbeTarget(access_to(logger), core_of_probe(probe)), kept);
}

void use_device(PythonHandle& self, RowForm aligned, RowForm unaligned,
                std::optional<RowForm> indices) {
    dynamic_cast<ArrayTarget&>(*self.target).use_device(python, {aligned, unaligned, indices});
}

}  // namespace

void bind_handle(nb::module_& module) {
    using Self = PythonHandle&;
    nb::class_<PythonHandle>(module, "Handle")
        .def_prop_ro("address",
                     [](Self self) { return uintptr_t(static_cast<gpulog_handle*>(&self.handle)); })
        .def("use_device", use_device, "aligned"_a, "unaligned"_a, "indices"_a.none())
        .def("take_capture", [](Self self) { return self.target->has_new_capture.exchange(false); })
        .def("detach", [](Self self, const std::string& why) { return self.handle.detach(why); });
    module.def("array_handle", for_array);
    module.def("probe_handle", for_probe);
}
