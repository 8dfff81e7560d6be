#include "buffer/shared_buffer.h"

SharedMemory SharedBuffer::memory() const {
    require(!status.is_released, "the logger is closed");
    return pool.memory;
}

Channel* SharedBuffer::open_channel(const BandLayout& layout, NodeCounts counts) {
    const std::lock_guard guard(mutex);
    const int64_t number = channels.size();
    require(!status.is_released, "the logger is closed");
    require(number < MOST_CHANNELS, "there are too many channels");
    const int64_t slot = pool.first_slot(layout, layout.height * layout.row_bytes);
    if (slot == Arena::NO_ROOM)
        return nullptr;
    return &channels.emplace_back(status, pool, doorbell, layout, number, counts, slot);
}

std::vector<int64_t> SharedBuffer::channel_steps() {
    const std::lock_guard guard(mutex);
    const ChannelCounters* const counters = memory().header().channels;
    std::vector<int64_t> steps(channels.size());
    for (size_t number = 0; number < steps.size(); ++number)
        steps[number] = counters[number].steps;
    return steps;
}

std::string SharedBuffer::writers_failure() {
    const std::lock_guard guard(mutex);
    return status.is_released ? "" : memory().header().writers_failure;
}

void SharedBuffer::refuse(bool has_failed) {
    if (has_failed)
        status.has_failed = true;
    status.is_open = false;
}

void SharedBuffer::release() {
    const std::lock_guard guard(mutex);
    status.is_open = false;
    status.is_released = true;
}
