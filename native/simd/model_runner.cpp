#include "simd/model_runner.h"

#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "simd/instruction_sets.h"

namespace {

constexpr int64_t WORTH_A_THREAD = 20000;  // neuron-steps

// States that decay for long enough become subnormal, which is many times slower on x86.
struct FlushSubnormals {
#ifdef __x86_64__
    const unsigned before = _mm_getcsr();
    FlushSubnormals() { _mm_setcsr(before | 0x8040); }
    ~FlushSubnormals() { _mm_setcsr(before); }
#endif
};

// The calling thread is one of them.
template <class Work>
void run_on_threads(int64_t threads, const Work& work) {
    std::vector<std::thread> others;
    try {
        while (int64_t(others.size()) + 1 < threads)
            others.emplace_back(work);
    } catch (const std::system_error&) {  // fewer threads only take longer
    }
    work();
    for (std::thread& other : others)
        other.join();
}

}  // namespace

const CompiledModel* find_built_in_model(const std::string& name) {
    for (const CompiledModel* model = vector_kernels().models; model->name; ++model)
        if (name == model->name)
            return model;
    return nullptr;
}

void advance_neurons(const CompiledModel::Kernel& kernel, const void* job, int64_t neurons,
                     int64_t steps, int64_t most_threads) {
    // Shares of several vectors keep two threads' writes off the same cache lines.
    const int64_t vectors = std::clamp<int64_t>(neurons / (kernel.lanes * 8 * most_threads), 1, 16);
    const int64_t share = kernel.lanes * vectors;
    const int64_t shares = (neurons + share - 1) / share;
    std::atomic<int64_t> next_share{0};
    run_on_threads(std::min({most_threads, shares, neurons * steps / WORTH_A_THREAD}), [&] {
        [[maybe_unused]] const FlushSubnormals flushing;
        for (int64_t own = next_share++; own < shares; own = next_share++)
            kernel.advance(job, own * share, std::min((own + 1) * share, neurons));
    });
}
