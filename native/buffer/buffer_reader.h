// The writer's end of the shared memory.
#pragma once
#include <map>
#include <tuple>
#include <vector>

#include "buffer/shared_memory.h"

// One thread uses it, that of its file. Channels go by their numbers, and slots by their offsets.
class BufferReader {
public:
    using Counts = std::tuple<int64_t, int64_t, int64_t>;  // rows, steps and kept steps
    static constexpr int64_t NO_BAND = -1;

    explicit BufferReader(SharedMemory memory) : memory(memory) {}
    void attach(int64_t number, const BandShape& shape);
    void detach(int64_t number) { channels.erase(number); }

    Counts counts(int64_t number) const;
    // The channels whose counts have changed since the last call.
    std::vector<int64_t> take_changed();
    std::vector<int64_t> with_full_bands() const;

    // Of the first band that has not been taken, which must have begun.
    int64_t next_slot(int64_t number);
    // Takes that band and returns its slot, if it is whole within `rows`. Else NO_BAND.
    int64_t take_band(int64_t number, int64_t rows);
    // Gives the slot of the oldest band that was taken back to the driver.
    void release_band(int64_t number) { ++counters(number).written_bands; }

private:
    struct ChannelProgress {
        BandShape shape;
        int64_t next_band;                   // the first that has not been taken
        std::map<int64_t, int64_t> slots{};  // by band, from that one on
        Counts seen{-1, -1, -1};             // by `take_changed`
    };

    ChannelCounters& counters(int64_t number) const { return memory.header().channels[number]; }

    const SharedMemory memory;
    std::map<int64_t, ChannelProgress> channels;
};
