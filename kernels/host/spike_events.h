// Spike counts as events, which wait here until the channel has room for them.
#pragma once
#include "../device/jobs.h"
#include "shared_buffer.h"

class SpikeEvents {
   public:
    static constexpr int64_t MOST = 1 << 27;  // in one step, since each takes memory

    SpikeEvents(Channel& channel, int64_t width) : channel(channel), size(channel.layout.row_bytes), width(width) {}

    // For what `spike_count` gave, or null.
    static const char* fault_of(int32_t count) {
        return count >= 0 ? nullptr : count == NEGATIVE_COUNT ? "a spike count is negative" : "a spike count is not a whole number";
    }

    // The events of a step count only once `end_step` has been called.
    void begin_step(int64_t number) { step = number, end = whole; }

    // What is wrong with the count, or null. The columns of a batch's members follow each other.
    const char* add(int64_t column, int32_t count) {
        if (count < 0) return fault_of(count);
        if (count > MOST - (end - whole)) return "a step has over 134,217,728 spikes";
        return repeat(step, column < width ? column : column / width << 32 | column % width, count), nullptr;
    }

    // An event is its step and the low bytes of its place, which the next one overwrites. In a
    // batch the place holds the column and then the member.
    void repeat(int64_t own_step, int64_t place, int64_t count) {
        const int64_t event[2] = {own_step, place};
        if (const size_t needed = (end + count) * size + sizeof event; needed > bytes.size()) bytes.resize(std::max(needed, 2 * bytes.size()));
        for (; count--; ++end) memcpy(&bytes[end * size], event, sizeof event);
    }

    void end_step(int64_t kept) { whole = end, kept_steps.store(kept, std::memory_order_relaxed); }
    bool is_waiting() const { return kept_steps.load(std::memory_order_relaxed); }  // any thread may ask
    bool is_plenty() const { return whole >= 1 << 16; }

    // False if some are left for want of room.
    bool put() {
        if (!is_waiting()) return true;
        while (done < whole) {
            const int64_t count = channel.put(&bytes[done * size], whole - done);
            if (!count) return false;
            done += count;
        }
        channel.counters.kept_steps.store(kept_steps.load(std::memory_order_relaxed), std::memory_order_release);
        if (bytes.size() > 16 << 20) bytes = std::vector<char>();
        kept_steps.store(0, std::memory_order_relaxed);
        return done = whole = end = 0, true;
    }

   private:
    Channel& channel;
    const int64_t size, width;
    std::vector<char> bytes;
    int64_t done = 0, whole = 0, end = 0;  // events that are put, of whole steps, and in all
    int64_t step = 0;
    std::atomic<int64_t> kept_steps{0};
};
