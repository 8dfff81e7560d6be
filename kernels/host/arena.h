// Shares out a range of bytes. First fit, so the high end is touched only under pressure.
#pragma once
#include <cstdint>
#include <iterator>
#include <map>

inline int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

class Arena {
   public:
    static constexpr int64_t NO_ROOM = -1;

    int64_t take(int64_t size, int64_t alignment = 1) {
        for (const auto [first, end] : gaps) {
            const int64_t start = round_up(first, alignment);
            if (start + size > end) continue;
            gaps.erase(first);
            if (first < start) gaps[first] = start;
            if (start + size < end) gaps[start + size] = end;
            return start;
        }
        return NO_ROOM;
    }

    void give(int64_t start, int64_t size) {
        if (!size) return;
        int64_t end = start + size;
        auto next = gaps.lower_bound(start);
        if (next != gaps.end() && next->first == end) end = next->second, next = gaps.erase(next);
        if (next != gaps.begin() && std::prev(next)->second == start) start = std::prev(next)->first;
        gaps[start] = end;
    }

   private:
    std::map<int64_t, int64_t> gaps;  // the end of each, by its start
};
