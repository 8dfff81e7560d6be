// What lies in the memory that a logger shares with the writer: a header, and then slots.
//
// A slot holds one band of one channel, chunk after chunk, and ends with a SlotLink. The driver
// stores a row before it counts it, and the writer counts a band only when it has done with it.
#pragma once
#include <unistd.h>

#include <atomic>
#include <cstdint>

#include "arena.h"

// A direct write must share no page with one through the page cache.
inline const int64_t PAGE = sysconf(_SC_PAGESIZE);
constexpr int64_t LARGEST_PAGE = 64 << 10, MOST_CHANNELS = 16384;
constexpr int64_t SHORT_COPY = 4096;  // below this size, rows go through the processor's cache
constexpr int64_t LARGE_CHUNK = 256 << 10;  // from this size on, a chunk starts at a page, for direct I/O

using Counter = std::atomic<int64_t>;
static_assert(Counter::is_always_lock_free, "a lock would not be shared between processes");

struct alignas(64) ChannelCounters {
    Counter rows;
    Counter steps;        // given, kept or not
    Counter kept_steps;   // of spikes, whose rows are events
    Counter newest_slot;  // its offset
    Counter written_bands;
};

struct SlotLink {
    int64_t band, previous_slot;
};

struct SharedHeader {
    // The driver waits for the writer, or soon will.
    std::atomic<bool> hurry;
    char padding[LARGEST_PAGE - sizeof hurry];
    ChannelCounters channels[MOST_CHANNELS];
};
static_assert(sizeof(SharedHeader) % LARGEST_PAGE == 0, "the slots start at a page");

struct BandShape {
    int64_t height, chunks, chunk_row_bytes;

    int64_t chunk_bytes() const { return height * chunk_row_bytes; }
    int64_t alignment() const { return chunk_bytes() >= LARGE_CHUNK ? PAGE : 16; }
    int64_t chunk_pitch() const { return (chunk_bytes() + alignment() - 1) & -alignment(); }
    int64_t bytes() const { return chunks * chunk_pitch(); }
    int64_t slot_bytes() const { return bytes() + alignment(); }
    SlotLink& link(char* slot) const { return *reinterpret_cast<SlotLink*>(slot + bytes()); }
};
