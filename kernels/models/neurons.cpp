// The CPU entry: threads take groups of neurons in turn, each through all the steps.
#include <algorithm>
#include <atomic>
#include <system_error>
#include <thread>
#include <vector>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "advance.h"
#include "models.h"

namespace {

// States that decay for long enough become subnormal, which is many times slower on x86.
struct FlushSubnormals {
#ifdef __x86_64__
    const unsigned before = _mm_getcsr();
    FlushSubnormals() { _mm_setcsr(before | 0x8040); }
    ~FlushSubnormals() { _mm_setcsr(before); }
#endif
};

template <template <class> class Model, class T>
void run(const void* bytes, int threads) {
    Job<Model, T> job;
    memcpy(&job, bytes, sizeof job);
    constexpr int64_t LANES = Real<T>::LANES, WORTH_A_THREAD = 20000;  // neuron-steps
    // Shares of several groups keep two threads' writes off the same cache lines.
    const int64_t share = LANES * std::clamp<int64_t>(job.size / (LANES * 8 * threads), 1, 16);
    std::atomic<int64_t> next{0};
    const auto work = [&] {
        [[maybe_unused]] const FlushSubnormals flushing;
        for (int64_t start; (start = next.fetch_add(share)) < job.size;)
            for (int64_t first = start; first < std::min(start + share, job.size); first += LANES)
                advance<~uint64_t(0)>(job, first);
    };
    const int64_t wanted = std::min({int64_t(threads), (job.size + share - 1) / share, job.size * job.steps / WORTH_A_THREAD});
    std::vector<std::thread> helpers;
    try {
        while (int64_t(helpers.size()) + 1 < wanted) helpers.emplace_back(work);
    } catch (const std::system_error&) {  // fewer threads only take longer
    }
    work();
    for (auto& helper : helpers) helper.join();
}

}  // namespace

#define ENTRY(Model)                                                                                     \
    extern "C" void advance_##Model##_float32(const void* job, int threads) { run<Model, float>(job, threads); } \
    extern "C" void advance_##Model##_float64(const void* job, int threads) { run<Model, double>(job, threads); }
FOR_EACH_MODEL(ENTRY)
