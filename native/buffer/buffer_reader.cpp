#include "buffer/buffer_reader.h"

#include "buffer/basics.h"

void BufferReader::attach(int64_t number, const BandShape& shape) {
    channels[number] = {shape, counters(number).written_bands};
}

// In the reverse of the order in which the driver counts, so no step is ahead of its rows.
BufferReader::Counts BufferReader::counts(int64_t number) const {
    const int64_t steps = counters(number).steps;
    const int64_t kept_steps = counters(number).kept_steps;
    const int64_t rows = counters(number).rows;
    return {rows, steps, kept_steps};
}

std::vector<int64_t> BufferReader::take_changed() {
    std::vector<int64_t> numbers;
    for (auto& [number, channel] : channels) {
        const Counts now = counts(number);
        if (now != channel.seen)
            numbers.push_back(number);
        channel.seen = now;
    }
    return numbers;
}

std::vector<int64_t> BufferReader::with_full_bands() const {
    std::vector<int64_t> numbers;
    for (const auto& [number, channel] : channels)
        if (counters(number).rows / channel.shape.height > channel.next_band)
            numbers.push_back(number);
    return numbers;
}

// The links lead back to it from the newest slot.
int64_t BufferReader::next_slot(int64_t number) {
    ChannelProgress& channel = channels.at(number);
    int64_t offset = counters(number).newest_slot;
    while (!channel.slots.count(channel.next_band)) {
        const int64_t end = offset + channel.shape.slot_bytes();
        require(offset >= SharedMemory::FIRST_SLOT && end <= memory.size,
                "a slot's link is broken");
        const SlotLink link = channel.shape.link(memory.start + offset);
        require(link.band >= channel.next_band && !channel.slots.count(link.band),
                "a band has no slot");
        channel.slots[link.band] = offset;
        offset = link.previous_slot;
    }
    return channel.slots[channel.next_band];
}

int64_t BufferReader::take_band(int64_t number, int64_t rows) {
    ChannelProgress& channel = channels.at(number);
    if (rows / channel.shape.height <= channel.next_band)
        return NO_BAND;
    const int64_t offset = next_slot(number);
    channel.slots.erase(channel.next_band);
    ++channel.next_band;
    return offset;
}
