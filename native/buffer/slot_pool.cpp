#include "buffer/slot_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <utility>

namespace {

// A band is filled, counted in `rows`, and then written. Reading `rows` too shows ThreadSanitizer
// that order, which else passes through another process.
bool oldest_is_written(const SlotQueue& queue) {
    const int64_t written = queue.counters.written_bands.load(std::memory_order_acquire);
    return queue.oldest_band < written && queue.counters.rows.load(std::memory_order_acquire);
}

int64_t pop_oldest(SlotQueue& queue) {
    const int64_t offset = queue.offsets.front();
    queue.offsets.pop_front();
    ++queue.oldest_band;
    return offset;
}

}  // namespace

SlotPool::SlotPool(SharedMemory memory, int64_t budget) : memory(memory), budget(budget) {
    grow(budget);
}

int64_t SlotPool::first_slot(const BandShape& shape, int64_t band_bytes) {
    const std::lock_guard guard(mutex);
    take_back_written();
    // Padding does not count against the budget, of this slot or of a second one.
    grow(2 * (shape.slot_bytes() - band_bytes) + shape.alignment());
    const int64_t offset = arena.take(shape.slot_bytes(), shape.alignment());
    if (offset == Arena::NO_ROOM)
        return offset;
    owned_bytes += shape.slot_bytes();
    note_peak();
    return offset;
}

int64_t SlotPool::next_slot(SlotQueue& queue) {
    const std::lock_guard guard(mutex);
    take_back_written();
    const int64_t offset = oldest_is_written(queue) ? pop_oldest(queue) : borrow(queue);
    const bool is_starved = offset == Arena::NO_ROOM;
    if (!is_starved)
        queue.offsets.push_back(offset);
    starved_channels += int(is_starved) - int(queue.is_starved);
    queue.is_starved = is_starved;
    return offset;
}

void SlotPool::take_back_from(SlotQueue& queue, int64_t band) {
    const std::lock_guard guard(mutex);
    while (int64_t(queue.offsets.size()) > std::max<int64_t>(1, band - queue.oldest_band)) {
        arena.give(queue.offsets.back(), queue.shape.slot_bytes());
        borrowed_bytes -= queue.shape.slot_bytes();
        queue.offsets.pop_back();
    }
    starved_channels -= std::exchange(queue.is_starved, false);
}

int64_t SlotPool::borrow(SlotQueue& queue) {
    const int64_t size = queue.shape.slot_bytes();
    const int64_t offset = arena.take(size, queue.shape.alignment());
    if (offset == Arena::NO_ROOM)
        return offset;
    borrowers.insert(&queue);
    borrowed_bytes += size;
    note_peak();
    populate(offset, size);
    return offset;
}

void SlotPool::take_back_written() {
    for (auto borrower = borrowers.begin(); borrower != borrowers.end();) {
        SlotQueue& queue = **borrower;
        while (queue.offsets.size() > 1 && oldest_is_written(queue)) {
            arena.give(pop_oldest(queue), queue.shape.slot_bytes());
            borrowed_bytes -= queue.shape.slot_bytes();
        }
        borrower = queue.offsets.size() > 1 ? std::next(borrower) : borrowers.erase(borrower);
    }
}

void SlotPool::grow(int64_t size) {
    size = std::min(size, memory.size - arena_end);
    arena.give(arena_end, size);
    arena_end += size;
}

void SlotPool::populate_first(int64_t bytes) {
    const std::lock_guard guard(mutex);
    touched_end = SharedMemory::FIRST_SLOT;
    populate(touched_end, bytes);
}

// One call is cheaper than a fault for each page that is used for the first time.
void SlotPool::populate(int64_t offset, int64_t size) {
    const int64_t end = offset + size;
#ifdef MADV_POPULATE_WRITE
    const int64_t first = std::max(offset, touched_end) / PAGE * PAGE;
    if (end - first >= LARGE_CHUNK)
        madvise(memory.start + first, end - first, MADV_POPULATE_WRITE);
#endif
    touched_end = std::max(touched_end, end);
}

void SlotPool::note_peak() {
    peak = std::clamp(owned_bytes + borrowed_bytes, peak.load(), budget);
}
