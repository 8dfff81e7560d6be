// Where the bytes of a row lie among the chunks of its band. See gpulog/format/bands.py.
#pragma once
#include <algorithm>
#include <cstring>
#include <vector>

#include "shared_memory.h"
#include "vector_kernels.h"

// Bytes that are neighbours both in a row and in its chunk.
struct Run {
    int64_t in_row, chunk, in_chunk_row, size;
};

struct BandLayout : BandShape {
    int64_t row_bytes;
    std::vector<Run> runs;

    bool is_plain() const { return runs.size() == 1 && row_bytes == chunk_row_bytes; }
    int64_t place(const Run& run, int64_t row) const { return run.chunk * chunk_pitch() + row * chunk_row_bytes + run.in_chunk_row; }

    void scatter(char* band, int64_t first, const char* rows, int64_t count) const {
        const auto stream = vector_kernels().stream;
        const auto copy = [&](char* to, const char* from, int64_t size) {
            size >= SHORT_COPY && chunk_bytes() >= LARGE_CHUNK ? stream(to, from, size) : void(memcpy(to, from, size));
        };
        if (is_plain()) return copy(band + first * row_bytes, rows, count * row_bytes);
        for (int64_t row = 0; row < count; ++row)
            for (const Run& run : runs) copy(band + place(run, first + row), rows + row * row_bytes + run.in_row, run.size);
    }

    void gather(const char* band, int64_t first, char* rows, int64_t count) const {
        if (is_plain()) return void(memcpy(rows, band + first * row_bytes, count * row_bytes));
        for (int64_t row = 0; row < count; ++row)
            for (const Run& run : runs) memcpy(rows + row * row_bytes + run.in_row, band + place(run, first + row), run.size);
    }
};
