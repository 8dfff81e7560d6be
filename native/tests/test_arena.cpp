#include <algorithm>
#include <vector>

#include "buffer/arena.h"
#include "tests/check.h"

namespace {

struct Range {
    int64_t start;
    int64_t size;
};

// Tries every place in turn.
int64_t first_fit(const std::vector<char>& is_used, int64_t size, int64_t alignment) {
    for (int64_t start = 0; start + size <= int64_t(is_used.size()); start += alignment) {
        if (!std::count(&is_used[start], &is_used[start] + size, true))
            return start;
    }
    return Arena::NO_ROOM;
}

}  // namespace

TEST(a_new_arena_has_no_room) {
    Arena arena;
    CHECK(arena.take(1) == Arena::NO_ROOM);
    arena.give(8, 0);
    CHECK(arena.take(1) == Arena::NO_ROOM);
}

TEST(the_arena_gives_the_first_place_that_fits) {
    constexpr int64_t SIZE = 300;
    Arena arena;
    arena.give(0, SIZE);
    std::vector<char> is_used(SIZE);
    std::vector<Range> taken;
    Dice dice;
    int refusals = 0;
    for (int round = 0; round < 3000; ++round) {
        if (!taken.empty() && dice.below(5) < 2) {
            const auto range = taken.begin() + dice.below(taken.size());
            arena.give(range->start, range->size);
            std::fill_n(&is_used[range->start], range->size, false);
            taken.erase(range);
            continue;
        }
        const int64_t size = 1 + dice.below(40);
        const int64_t alignment = 1 << dice.below(5);
        const int64_t start = arena.take(size, alignment);
        CHECK(start == first_fit(is_used, size, alignment));
        if (start == Arena::NO_ROOM) {
            ++refusals;
            continue;
        }
        std::fill_n(&is_used[start], size, true);
        taken.push_back({start, size});
    }
    CHECK(refusals > 0);
    for (const Range& range : taken)
        arena.give(range.start, range.size);
    CHECK(arena.take(SIZE) == 0);
}
