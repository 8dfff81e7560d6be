#include "buffer/channel.h"

#include <unistd.h>

Channel::Channel(LoggerStatus& status, SlotPool& pool, int doorbell, const BandLayout& layout,
                 int64_t number, NodeCounts counts, int64_t first_slot)
    : status(status),
      layout(layout),
      number(number),
      pool(pool),
      counters(pool.memory.header().channels[number]),
      doorbell(doorbell),
      earlier_rows(counts.rows),
      own_rows(counts.rows),
      own_steps(counts.steps),
      slots{layout, counters, counts.rows / layout.height} {
    counters.steps = counts.steps;
    counters.kept_steps = counts.kept_steps;
    counters.rows = counts.rows;
    counters.written_bands = slots.oldest_band;
    slots.offsets.push_back(first_slot);
    enter_slot(first_slot, counts.rows);
    count_rows(current_slot, 0);  // the writer fills in the tail of a node that is continued
}

int64_t Channel::put(const char* given, int64_t count) {
    count = std::min(count, room());
    if (count) {
        layout.scatter(current_slot, row_in_slot(), given, count);
        claim(count);
        count_rows(current_slot, count);
        if (!free_rows)
            ring();
    }
    if (layout.row_bytes < SHORT_COPY && free_rows && layout.is_plain())
        prefetch_next_row();
    return count;
}

// A short row is stored through the cache, and its lines can come while the driver computes. GCC
// would take a function that only prefetches for one that does nothing, unless it is inlined first.
[[gnu::always_inline]] inline void Channel::prefetch_next_row() const {
    constexpr int64_t LINE = 64;
    const char* const row = current_slot + row_in_slot() * layout.row_bytes;
    for (int64_t offset = 0; offset < layout.row_bytes; offset += LINE)
        __builtin_prefetch(row + offset, 1);
}

void Channel::publish(char* slot, int64_t added) {
    if (!added)
        return;
    count_rows(slot, added);
    if (rows() % layout.height == 0)
        ring();
}

// The writer learns of a slot only with its first rows, so one that is only claimed can be given
// up.
void Channel::count_rows(char* slot, int64_t added) {
    if (slot != published_slot) {
        counters.newest_slot.store(slot - pool.memory.start, std::memory_order_release);
        published_slot = slot;
    }
    const int64_t total = rows() + added;
    own_rows.store(total, std::memory_order_relaxed);
    counters.rows.store(total, std::memory_order_release);
}

// If the pipe is full, the writer has been woken already.
void Channel::ring() const {
    [[maybe_unused]] const ssize_t ignored = write(doorbell, "", 1);
}

int64_t Channel::take_slot() {
    const int64_t offset = pool.next_slot(slots);
    if (offset != Arena::NO_ROOM)
        enter_slot(offset, band_end);
    return free_rows;
}

void Channel::enter_slot(int64_t offset, int64_t row) {
    const int64_t previous = current_slot ? current_slot - pool.memory.start : 0;
    current_slot = pool.memory.start + offset;
    free_rows = layout.height - row % layout.height;
    band_end = row + free_rows;
    layout.link(current_slot) = {row / layout.height, previous};
}

void Channel::wait_for_room(Caller& caller, Backoff& backoff) {
    const auto began = WaitedTimes::Clock::now();
    const bool is_for_writer = pool.has_starved_channel();
    backoff.sleep(caller);
    status.waited.add(began, is_for_writer);
}
