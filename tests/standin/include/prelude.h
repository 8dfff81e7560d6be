// Lets a host compiler build a kernel whose threads need no barrier, shuffle or shared memory.
#pragma once
#include <math.h>
#include <string.h>

#include <utility>

#include "launcher.h"

#define __CUDACC__ 1
#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)

static dim3 threadIdx, blockIdx, blockDim, gridDim;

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

    // Backwards, so that no kernel comes to rely on the order of its threads.
    static void run(const char* packed, dim3 grid, dim3 block) {
        gridDim = grid, blockDim = block;
        for (size_t b = size_t(grid.x) * grid.y * grid.z; b--;) {
            blockIdx = {unsigned(b % grid.x), unsigned(b / grid.x % grid.y), unsigned(b / grid.x / grid.y)};
            for (unsigned t = block.x * block.y * block.z; t--;) {
                threadIdx = {t % block.x, t / block.x % block.y, t / block.x / block.y};
                call(packed, std::index_sequence_for<Parameters...>());
            }
        }
    }
};
