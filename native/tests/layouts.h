#pragma once
#include <algorithm>

#include "buffer/band_layout.h"

// Of flat rows that are cut into chunks of one width, of which the last may not be filled.
inline BandLayout flat_layout(int64_t height, int64_t row_bytes, int64_t chunk_row_bytes) {
    std::vector<ByteRun> runs;
    for (int64_t start = 0; start < row_bytes; start += chunk_row_bytes) {
        const int64_t chunk = runs.size();
        runs.push_back({start, chunk, 0, std::min(chunk_row_bytes, row_bytes - start)});
    }
    return {{height, int64_t(runs.size()), chunk_row_bytes}, row_bytes, runs};
}
