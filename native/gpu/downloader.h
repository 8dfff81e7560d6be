// Brings bytes from the device to the host, on a stream of its own: the copy stream.
#pragma once
#include <map>

#include "buffer/shared_buffer.h"
#include "gpu/cuda_driver.h"

// Rows of `size` bytes that begin `pitch` bytes apart.
struct DeviceRows {
    const char* first;
    int64_t count;
    int64_t size;
    int64_t pitch;
};

// Used by one thread, with the context current.
class Downloader {
public:
    // The shared memory is pinned in pieces, when they are first used.
    Downloader(const SharedBuffer& host, int64_t piece_bytes);
    // For all that is queued on the stream.
    void wait();
    // Splits rows among the chunks in a slot, with the GPU's copy engine where that can be done.
    void to_band(DeviceRows rows, const BandLayout& layout, char* slot, int64_t first_row);
    // To any memory, with no gaps between the rows.
    void to_host(DeviceRows rows, void* target);
    void close();

    cuda::Handle stream = nullptr;

private:
    bool pin(const char* start, int64_t size);
    void queue_copy(DeviceRows rows, char* target, int64_t target_pitch);
    void queue_into_pieces(DeviceRows rows, char* target, int64_t target_pitch);
    int64_t left_in_piece(const char* address) const {
        return piece_bytes - (address - slots) % piece_bytes;
    }

    char* const slots;  // all of the shared memory but its header
    const int64_t slots_bytes;
    const int64_t piece_bytes;
    std::map<int64_t, bool> is_pinned;  // by piece, of those that have been tried
    cuda::Handle arrived = nullptr;     // an event
    char* bounce = nullptr;             // pinned memory, for targets that are not
};
