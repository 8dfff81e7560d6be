// Shares out the slots of the shared memory among the channels.
//
// Every channel owns one slot, so that none can starve. Further slots are borrowed, and come back
// when the writer has written their bands.
#pragma once
#include <deque>
#include <mutex>
#include <set>

#include "buffer/arena.h"
#include "buffer/shared_memory.h"

// The slots that one channel has. Only the pool changes it.
struct SlotQueue {
    const BandShape shape;
    const ChannelCounters& counters;
    int64_t oldest_band;
    std::deque<int64_t> offsets{};  // the oldest first
    bool is_starved = false;        // since its last request found no room
};

// Any thread may call it.
class SlotPool {
public:
    SlotPool(SharedMemory memory, int64_t budget);

    // Both return a slot's offset, or Arena::NO_ROOM. The rows of a band take `band_bytes`.
    int64_t first_slot(const BandShape& shape, int64_t band_bytes);
    int64_t next_slot(SlotQueue& queue);

    // Of a channel that has ended: the slots of this band and of later ones, but for its own one.
    void take_back_from(SlotQueue& queue, int64_t band);

    // Has the system provide the pages of so many bytes now, and not when each is first used.
    void populate_first(int64_t bytes);

    bool has_starved_channel() const { return starved_channels; }
    int64_t peak_bytes() const { return peak; }

    const SharedMemory memory;
    const int64_t budget;

private:
    int64_t borrow(SlotQueue& queue);
    void take_back_written();
    void grow(int64_t size);
    void populate(int64_t offset, int64_t size);
    void note_peak();

    std::atomic<int64_t> starved_channels{0};
    std::atomic<int64_t> peak{0};

    std::mutex mutex;  // of all that follows, and of every SlotQueue
    Arena arena;
    int64_t arena_end = SharedMemory::FIRST_SLOT;
    int64_t touched_end = SharedMemory::FIRST_SLOT;
    int64_t owned_bytes = 0;
    int64_t borrowed_bytes = 0;
    std::set<SlotQueue*> borrowers;
};
