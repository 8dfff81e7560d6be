// The driver's end of the shared memory.
#pragma once
#include <deque>
#include <mutex>
#include <vector>

#include "buffer/channel.h"

// Any thread may call it, and no call waits.
class SharedBuffer {
public:
    // The memory is zeroed, and lives until `release`. A byte to `doorbell` tells of a full band.
    SharedBuffer(SharedMemory memory, int64_t budget, int doorbell)
        : pool(memory, budget), doorbell(doorbell) {}

    // Null if there is no room for its slot. It lives as long as this.
    Channel* open_channel(const BandLayout& layout, NodeCounts counts);
    std::vector<int64_t> channel_steps();
    std::string writers_failure();  // or nothing
    SharedMemory memory() const;
    int64_t budget() const { return pool.budget; }
    void populate_slots(int64_t bytes) { pool.populate_first(bytes); }
    int64_t peak_bytes() const { return pool.peak_bytes(); }

    // Closing takes three steps: refuse new calls, wait for each array's lock, and release.
    void refuse(bool has_failed);
    void release();

    LoggerStatus status;

private:
    SlotPool pool;
    const int doorbell;
    std::mutex mutex;  // of the list, and against a release while a method here uses the memory
    std::deque<Channel> channels;
};
