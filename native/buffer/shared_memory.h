// What lies in the memory that a logger shares with the writer: a header, and then slots.
//
// A slot holds one band of one channel, chunk after chunk, and ends with a SlotLink. The driver
// stores a row before it counts it, and the writer counts a band only when it has done with it.
#pragma once
#include <unistd.h>

#include <atomic>
#include <cstdint>

// A direct write must share no page with one through the page cache.
inline const int64_t PAGE = sysconf(_SC_PAGESIZE);
constexpr int64_t LARGEST_PAGE = 64 << 10;
constexpr int64_t MOST_CHANNELS = 16384;
// From this size on, a chunk starts at a page, for direct I/O.
constexpr int64_t LARGE_CHUNK = 256 << 10;

using Counter = std::atomic<int64_t>;
static_assert(Counter::is_always_lock_free, "a lock would not be shared between processes");

// Only the writer changes `written_bands`, and only the driver the others.
struct alignas(64) ChannelCounters {
    Counter rows;
    Counter steps;        // given, kept or not
    Counter kept_steps;   // of spikes, whose rows are events
    Counter newest_slot;  // its offset
    Counter written_bands;
};

struct SlotLink {
    int64_t band;
    int64_t previous_slot;
};

struct SharedHeader {
    ChannelCounters channels[MOST_CHANNELS];
    char writers_failure[LARGEST_PAGE];  // a text, for callers that do not hear its messages
};
static_assert(sizeof(SharedHeader) % LARGEST_PAGE == 0, "the slots start at a page");

// One process's mapping of it, which its maker keeps alive.
struct SharedMemory {
    static constexpr int64_t FIRST_SLOT = sizeof(SharedHeader);

    char* start;
    int64_t size;

    SharedHeader& header() const { return *reinterpret_cast<SharedHeader*>(start); }
};

struct BandShape {
    int64_t height;  // in rows
    int64_t chunks;
    int64_t chunk_row_bytes;

    int64_t chunk_bytes() const { return height * chunk_row_bytes; }
    int64_t alignment() const { return chunk_bytes() >= LARGE_CHUNK ? PAGE : 16; }
    // From the start of one chunk to the next.
    int64_t chunk_pitch() const { return (chunk_bytes() + alignment() - 1) & -alignment(); }
    int64_t bytes() const { return chunks * chunk_pitch(); }
    int64_t slot_bytes() const { return bytes() + alignment(); }
    SlotLink& link(char* slot) const { return *reinterpret_cast<SlotLink*>(slot + bytes()); }
};
