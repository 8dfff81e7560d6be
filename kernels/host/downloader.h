// Brings bytes from the device to the host, on a stream of its own.
#pragma once
#include <map>
#include <utility>

#include "cuda_driver.h"
#include "shared_buffer.h"

// Rows of `size` bytes that begin `pitch` bytes apart.
struct DeviceRows {
    const char* first;
    int64_t count, size, pitch;
};

// Used by one thread, with the context current.
class Downloader {
   public:
    // The shared memory is pinned in pieces, when they are first used.
    Downloader(const SharedBuffer& host, int64_t piece_bytes);
    void wait();
    // Splits rows among the chunks in a slot, with the GPU's copy engine where that can be done.
    void to_band(DeviceRows rows, const BandLayout& layout, char* slot, int64_t first_row);
    // To any memory, with no gaps between the rows.
    void to_host(DeviceRows rows, void* target);
    bool is_all_pinned() const;
    void close();

    cuda::Handle stream = nullptr;

   private:
    bool pin(const char* start, int64_t size);
    void queue(DeviceRows rows, char* target, int64_t target_pitch);
    void queue_into_pieces(DeviceRows rows, char* target, int64_t target_pitch);

    char* const shared;
    const int64_t shared_bytes, piece_bytes;
    std::map<int64_t, bool> pinned;  // by piece
    cuda::Handle arrived = nullptr;
    char* bounce = nullptr;
};
