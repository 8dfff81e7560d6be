// Lets a host compiler build a kernel whose threads need no barrier, shuffle or shared memory.
#pragma once
#include <math.h>
#include <string.h>

#include <numeric>
#include <utility>

#include "launcher.h"

#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

static dim3 threadIdx, blockIdx, blockDim, gridDim;
static bool all_aligned;

static size_t shuffling() {
    static unsigned long long state;
    return (state = state * 6364136223846793005ull + 1442695040888963407ull) >> 33;
}

// What -fsanitize=alignment calls, in place of UBSan's own report.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { all_aligned = false; }

template <auto KERNEL>
struct Launch;

template <class... Parameters, void (*KERNEL)(Parameters...)>
struct Launch<KERNEL> {
    static constexpr Launcher layout() {
        Launcher made{};
        const size_t sizes[] = {sizeof(Parameters)..., 0}, alignments[] = {alignof(Parameters)..., 1};
        for (; made.count < int(sizeof...(Parameters)); ++made.count) {
            const size_t alignment = alignments[made.count];
            made.offsets[made.count] = (made.bytes + alignment - 1) / alignment * alignment;
            made.bytes = made.offsets[made.count] + (made.sizes[made.count] = sizes[made.count]);
        }
        made.run = run;
        return made;
    }

    template <size_t... INDEX>
    static void call(const char* packed, std::index_sequence<INDEX...>) {
        constexpr Launcher made = layout();
        KERNEL(*reinterpret_cast<const Parameters*>(packed + made.offsets[INDEX])...);
    }

    // In a new order at each launch, with the blocks interleaved, so that no kernel relies on one.
    static bool run(const char* packed, dim3 grid, dim3 block) {
        gridDim = grid, blockDim = block, all_aligned = true;
        const size_t threads = block.x * block.y * block.z, total = threads * grid.x * grid.y * grid.z;
        size_t place = shuffling() % total, jump = shuffling() % total;
        while (std::gcd(jump, total) != 1) ++jump;
        for (size_t left = total; left--; place = (place + jump) % total) {
            blockIdx = unflatten(place / threads, grid), threadIdx = unflatten(place % threads, block);
            call(packed, std::index_sequence_for<Parameters...>());
        }
        return all_aligned;
    }

    static dim3 unflatten(unsigned index, dim3 size) { return {index % size.x, index / size.x % size.y, index / size.x / size.y}; }
};
