// Shares out a range of bytes. First fit, so the high end is touched only under pressure.
#pragma once
#include <cstdint>
#include <iterator>
#include <map>

#include "buffer/basics.h"

// It starts with nothing to give. Its owner's lock guards it.
class Arena {
public:
    static constexpr int64_t NO_ROOM = -1;

    // Returns where the bytes start, or NO_ROOM.
    int64_t take(int64_t size, int64_t alignment = 1) {
        for (const auto [first, end] : free_ranges) {
            const int64_t start = round_up(first, alignment);
            if (start + size > end)
                continue;
            free_ranges.erase(first);
            if (first < start)
                free_ranges[first] = start;
            if (start + size < end)
                free_ranges[start + size] = end;
            return start;
        }
        return NO_ROOM;
    }

    void give(int64_t start, int64_t size) {
        if (!size)
            return;
        int64_t end = start + size;
        auto next = free_ranges.lower_bound(start);
        if (next != free_ranges.end() && next->first == end) {
            end = next->second;
            next = free_ranges.erase(next);
        }
        if (next != free_ranges.begin() && std::prev(next)->second == start)
            start = std::prev(next)->first;
        free_ranges[start] = end;
    }

private:
    std::map<int64_t, int64_t> free_ranges;  // the end of each, by its start
};
