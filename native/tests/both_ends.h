// A shared memory with the driver's end and the writer's end in one process.
#pragma once
#include <sys/mman.h>

#include <vector>

#include "buffer/buffer_reader.h"
#include "buffer/shared_buffer.h"
#include "tests/check.h"

class BothEnds {
public:
    explicit BothEnds(int64_t budget, int doorbell = -1)
        : memory(map(SharedMemory::FIRST_SLOT + budget + ROOM_FOR_PADDING)),
          buffer(memory, budget, doorbell),
          reader(memory) {}

    ~BothEnds() { munmap(memory.start, memory.size); }

    Channel& open(const BandLayout& layout, NodeCounts counts = {}) {
        Channel* const channel = buffer.open_channel(layout, counts);
        CHECK(channel);
        reader.attach(channel->number, layout);
        return *channel;
    }

    // As the writer does: adds the rows of all full bands to `rows`, and frees their slots.
    void read_full_bands(const Channel& channel, std::vector<char>& rows) {
        while (true) {
            const int64_t slot = reader.take_band(channel.number, counted_rows(channel));
            if (slot == BufferReader::NO_BAND)
                return;
            read_slot(channel.layout, slot, channel.layout.height, rows);
            reader.release_band(channel.number);
        }
    }

    // The same with the band that has begun, once the driver has stopped.
    void read_all(const Channel& channel, std::vector<char>& rows) {
        read_full_bands(channel, rows);
        const int64_t count = counted_rows(channel) % channel.layout.height;
        if (count)
            read_slot(channel.layout, reader.next_slot(channel.number), count, rows);
    }

    int64_t counted_rows(const Channel& channel) const {
        return std::get<0>(reader.counts(channel.number));
    }

    const SharedMemory memory;
    SharedBuffer buffer;
    BufferReader reader;

private:
    static constexpr int64_t ROOM_FOR_PADDING = 4096;

    static SharedMemory map(int64_t size) {
        void* const start =
            mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        CHECK(start != MAP_FAILED);
        return {static_cast<char*>(start), size};
    }

    void read_slot(const BandLayout& layout, int64_t slot, int64_t count, std::vector<char>& rows) {
        const size_t end = rows.size();
        rows.resize(end + count * layout.row_bytes);
        layout.gather(memory.start + slot, 0, &rows[end], count);
    }
};
