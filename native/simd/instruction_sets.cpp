#include "simd/instruction_sets.h"

#include <atomic>

extern const VectorKernels base, avx2, avx512;

std::vector<const VectorKernels*> usable_builds() {
    std::vector<const VectorKernels*> builds{&base};
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return builds;
    builds.push_back(&avx2);
    if (__builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        builds.push_back(&avx512);
#endif
    return builds;
}

static std::atomic<const VectorKernels*> chosen{usable_builds().back()};

const VectorKernels& vector_kernels() {
    return *chosen;
}

bool use_instruction_set(const std::string& name) {
    for (const VectorKernels* build : usable_builds()) {
        if (name == build->name) {
            chosen = build;
            return true;
        }
    }
    return false;
}
