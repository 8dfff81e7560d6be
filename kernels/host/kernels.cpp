// Chooses among the builds of vector_kernels.cpp, and runs the models on threads.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <system_error>
#include <thread>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "python.h"
#include "vector_kernels.h"

extern const VectorKernels base, avx2, avx512;

namespace {

std::vector<const VectorKernels*> usable_builds() {
    std::vector<const VectorKernels*> builds{&base};
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return builds;
    builds.push_back(&avx2);
    if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) builds.push_back(&avx512);
#endif
    return builds;
}

const VectorKernels* chosen = usable_builds().back();

// States that decay for long enough become subnormal, which is many times slower on x86.
struct FlushSubnormals {
#ifdef __x86_64__
    const unsigned before = _mm_getcsr();
    FlushSubnormals() { _mm_setcsr(before | 0x8040); }
    ~FlushSubnormals() { _mm_setcsr(before); }
#endif
};

uintptr_t built_in_model(const std::string& name) {
    for (const CompiledModel* model = chosen->models; model->name; ++model)
        if (name == model->name) return uintptr_t(model);
    throw nb::import_error(("the CPU kernels lack " + name + ": install gpulog again").c_str());
}

nb::list declarations_of(uintptr_t model) {
    nb::list found;
    const auto take = [](void* list, const Declaration& d) {
        static_cast<nb::list*>(list)->append(
            nb::make_tuple(d.kind, d.file, d.line, d.name, d.unit, d.least, d.most, d.low, d.high));
    };
    reinterpret_cast<const CompiledModel*>(model)->describe(take, &found);
    return found;
}

// Threads take groups of neurons in turn, each through all the steps.
void advance(uintptr_t address, bool is_float64, nb::bytes job, int64_t size, int64_t steps, int64_t threads) {
    const CompiledModel* const compiled = reinterpret_cast<const CompiledModel*>(address);
    const CompiledModel::Kernel* const model = is_float64 ? &compiled->float64 : &compiled->float32;
    const void* const packed = job.data();
    nb::gil_scoped_release released;
    constexpr int64_t WORTH_A_THREAD = 20000;  // neuron-steps
    // Shares of several groups keep two threads' writes off the same cache lines.
    const int64_t share = model->lanes * std::clamp<int64_t>(size / (model->lanes * 8 * threads), 1, 16);
    std::atomic<int64_t> next{0};
    const auto work = [&] {
        [[maybe_unused]] const FlushSubnormals flushing;
        for (int64_t start; (start = next.fetch_add(share)) < size;) model->advance(packed, start, std::min(start + share, size));
    };
    const int64_t wanted = std::min({threads, (size + share - 1) / share, size * steps / WORTH_A_THREAD});
    std::vector<std::thread> helpers;
    try {
        while (int64_t(helpers.size()) + 1 < wanted) helpers.emplace_back(work);
    } catch (const std::system_error&) {  // fewer threads only take longer
    }
    work();
    for (auto& helper : helpers) helper.join();
}

template <auto FUNCTION>
void reorder(nb::handle source, nb::handle target, size_t itemsize) {
    const View from(source), to(target, PyBUF_WRITABLE);
    require(from.size() == to.size() && from.size() % itemsize == 0, "the sizes do not fit");
    nb::gil_scoped_release released;
    (chosen->*FUNCTION)(from.data<uint8_t>(), to.data<uint8_t>(), from.size() / itemsize, itemsize);
}

}  // namespace

const VectorKernels& vector_kernels() { return *chosen; }

void bind_kernels(nb::module_& module) {
    module.def("instruction_sets", [] {
        std::vector<std::string> names;
        for (const VectorKernels* build : usable_builds()) names.push_back(build->name);
        return names;
    });
    module.def("use_instruction_set", [](const std::string& name) {
        for (const VectorKernels* build : usable_builds())
            if (name == build->name) return void(chosen = build);
        throw nb::value_error("this processor has no such instruction set");
    });
    module.def("instruction_set", [] { return chosen->name; });
    module.def("built_in_model", built_in_model);
    module.def("declarations_of", declarations_of);
    module.def("advance", advance);
    module.def("fletcher32", [](nb::handle source) {
        const View data(source);
        nb::gil_scoped_release released;
        return chosen->fletcher32(data.data<uint8_t>(), data.size());
    });
    module.def("shuffle", reorder<&VectorKernels::shuffle>);
    module.def("unshuffle", reorder<&VectorKernels::unshuffle>);
    module.def("address_of", [](nb::handle source) { return uintptr_t(View(source, PyBUF_STRIDES).data()); });
}
