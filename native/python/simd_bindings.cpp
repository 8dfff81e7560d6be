#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "buffer/basics.h"
#include "python/host_arrays.h"
#include "simd/instruction_sets.h"
#include "simd/model_runner.h"

namespace {

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const VectorKernels* build : usable_builds())
        names.push_back(build->name);
    return names;
}

void choose_instruction_set(const std::string& name) {
    require(use_instruction_set(name), "this processor has no such instruction set");
}

uintptr_t built_in_model(const std::string& name) {
    const CompiledModel* const model = find_built_in_model(name);
    if (!model)
        throw nb::import_error(("the CPU kernels lack " + name + ": install gpulog again").c_str());
    return uintptr_t(model);
}

void add_declaration(void* list, const Declaration& about) {
    static_cast<nb::list*>(list)->append(nb::make_tuple(about.kind, about.file, about.line,
                                                        about.name, about.unit, about.least,
                                                        about.most, about.low, about.high));
}

nb::list declarations_of(uintptr_t model) {
    nb::list found;
    as_pointer<CompiledModel>(model)->describe(add_declaration, &found);
    return found;
}

void advance(uintptr_t address, bool is_float64, nb::bytes job, int64_t neurons, int64_t steps,
             int64_t threads) {
    const CompiledModel& model = *as_pointer<CompiledModel>(address);
    const void* const packed = job.data();
    const nb::gil_scoped_release released;
    advance_neurons(is_float64 ? model.float64 : model.float32, packed, neurons, steps, threads);
}

uint32_t fletcher32(nb::handle source) {
    const ByteView bytes(source);
    const nb::gil_scoped_release released;
    return vector_kernels().fletcher32(bytes.data<uint8_t>(), bytes.size());
}

template <auto KERNEL>
void reorder_bytes(nb::handle source, nb::handle target, size_t itemsize) {
    const ByteView from(source);
    const ByteView to(target, PyBUF_WRITABLE);
    require(from.size() == to.size() && from.size() % itemsize == 0, "the sizes do not fit");
    const nb::gil_scoped_release released;
    (vector_kernels().*KERNEL)(from.data<uint8_t>(), to.data<uint8_t>(), from.size() / itemsize,
                               itemsize);
}

}  // namespace

void bind_simd(nb::module_& module) {
    module.def("instruction_sets", instruction_sets);
    module.def("use_instruction_set", choose_instruction_set);
    module.def("instruction_set", [] { return vector_kernels().name; });
    module.def("built_in_model", built_in_model);
    module.def("declarations_of", declarations_of);
    module.def("advance", advance);
    module.def("fletcher32", fletcher32);
    module.def("shuffle", reorder_bytes<&VectorKernels::shuffle>);
    module.def("unshuffle", reorder_bytes<&VectorKernels::unshuffle>);
}
