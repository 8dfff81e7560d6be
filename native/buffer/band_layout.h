// Where the bytes of a row lie among the chunks of its band. See gpulog/format/bands.py.
#pragma once
#include <cstring>
#include <vector>

#include "buffer/shared_memory.h"
#include "simd/instruction_sets.h"

constexpr int64_t SHORT_COPY = 4096;  // below this size, rows go through the processor's cache

// Bytes that are neighbours both in a row and in its chunk.
struct ByteRun {
    int64_t in_row;  // its offset
    int64_t chunk;
    int64_t in_chunk_row;
    int64_t size;
};

struct BandLayout : BandShape {
    int64_t row_bytes;
    std::vector<ByteRun> runs;  // that make up a row

    // Whether the rows simply follow each other.
    bool is_plain() const { return runs.size() == 1 && row_bytes == chunk_row_bytes; }

    int64_t offset_of(const ByteRun& run, int64_t row) const {
        return run.chunk * chunk_pitch() + row * chunk_row_bytes + run.in_chunk_row;
    }

    // Copies rows into the band, from its row `first` on.
    void scatter(char* band, int64_t first, const char* rows, int64_t count) const {
        if (is_plain())
            return store(band + first * row_bytes, rows, count * row_bytes);
        for (int64_t row = 0; row < count; ++row)
            for (const ByteRun& run : runs)
                store(band + offset_of(run, first + row), rows + row * row_bytes + run.in_row,
                      run.size);
    }

    // Copies them out again.
    void gather(const char* band, int64_t first, char* rows, int64_t count) const {
        if (is_plain()) {
            memcpy(rows, band + first * row_bytes, count * row_bytes);
            return;
        }
        for (int64_t row = 0; row < count; ++row)
            for (const ByteRun& run : runs)
                memcpy(rows + row * row_bytes + run.in_row, band + offset_of(run, first + row),
                       run.size);
    }

    // Of the rows from `first` to before `end`, which hold floats of this size.
    bool is_finite(const char* band, int64_t first, int64_t end, size_t float_size) const {
        const int64_t size = (end - first) * chunk_row_bytes;
        for (int64_t chunk = 0; chunk < chunks; ++chunk) {
            const char* const start = band + chunk * chunk_pitch() + first * chunk_row_bytes;
            if (!vector_kernels().is_finite(start, size, float_size))
                return false;
        }
        return true;
    }

private:
    void store(char* to, const char* from, int64_t size) const {
        if (size >= SHORT_COPY && chunk_bytes() >= LARGE_CHUNK)
            vector_kernels().copy_past_cache(to, from, size);
        else
            memcpy(to, from, size);
    }
};
