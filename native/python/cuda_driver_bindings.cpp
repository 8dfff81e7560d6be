// Lets gpulog/cuda/driver.py make any call in the table of gpu/cuda_driver.h, by its name.
#include <nanobind/stl/string.h>

#include <tuple>
#include <unordered_map>
#include <utility>

#include "gpu/cuda_driver.h"
#include "python/bindings.h"

namespace {

nb::handle make_error;  // gpulog.cuda.driver hands it in, and it is never let go

// A pointer is given as an integer, as None, or as bytes or a bytearray that it is to point at.
template <class Parameter>
Parameter argument_from(nb::handle given) {
    if constexpr (std::is_pointer_v<Parameter>) {
        if (given.is_none())
            return nullptr;
        if (PyBytes_Check(given.ptr()))
            return reinterpret_cast<Parameter>(PyBytes_AsString(given.ptr()));
        if (PyByteArray_Check(given.ptr()))
            return reinterpret_cast<Parameter>(PyByteArray_AsString(given.ptr()));
        return reinterpret_cast<Parameter>(nb::cast<uintptr_t>(given));
    } else {
        return nb::cast<Parameter>(given);
    }
}

template <class... Parameters, size_t... INDEX>
void call_with(const cuda::Call<Parameters...>& call, const nb::args& given,
               std::index_sequence<INDEX...>) {
    if (!call.function)
        throw cuda::Failure{call.name, cuda::Failure::NO_SUCH_CALL};
    if (given.size() != sizeof...(Parameters))
        throw nb::type_error("this call has another number of parameters");
    const std::tuple<Parameters...> arguments{argument_from<Parameters>(given[INDEX])...};
    const nb::gil_scoped_release released;
    std::apply(call, arguments);
}

template <class... Parameters>
void call_with(const cuda::Call<Parameters...>& call, const nb::args& given) {
    call_with(call, given, std::index_sequence_for<Parameters...>());
}

void call_cuda(const std::string& name, const nb::args& arguments) {
#define ENTRY(call, ...) \
    {#call, [](const nb::args& given) { call_with(cuda::installed_driver().call, given); }},
    static const std::unordered_map<std::string, void (*)(const nb::args&)> calls{
        FOR_EACH_CUDA_CALL(ENTRY) FOR_EACH_LATER_CUDA_CALL(ENTRY)};
#undef ENTRY
    const auto found = calls.find(name);
    if (found == calls.end())
        throw nb::key_error(name.c_str());
    found->second(arguments);
}

void translate_failure(const std::exception_ptr& thrown, void*) {
    try {
        std::rethrow_exception(thrown);
    } catch (const cuda::Failure& failure) {
        const nb::object error = make_error(failure.call, failure.code);
        PyErr_SetObject(error.type().ptr(), error.ptr());
    }
}

}  // namespace

void bind_cuda_driver(nb::module_& module) {
    make_error = PyExc_RuntimeError;
    nb::register_exception_translator(translate_failure);
    module.attr("NO_DRIVER") = cuda::Failure::NO_DRIVER;
    module.attr("NO_SUCH_CALL") = cuda::Failure::NO_SUCH_CALL;
    module.def("call_cuda", call_cuda);
    module.def("cuda_error_name", cuda::error_name);
    module.def("make_cuda_errors_with", [](nb::callable make) { make_error = make.release(); });
}
