#include <string>

#include "buffer/spike_events.h"
#include "tests/both_ends.h"
#include "tests/layouts.h"

namespace {

constexpr int64_t WIDTH = 11;
constexpr int64_t PLAIN_EVENT = 12;  // bytes: a step and a column
constexpr int64_t BATCH_EVENT = 16;  // and a member

template <class Field>
void add_field(std::vector<char>& bytes, Field field) {
    const char* const first = reinterpret_cast<const char*>(&field);
    bytes.insert(bytes.end(), first, first + sizeof field);
}

void add_event(std::vector<char>& bytes, int64_t step, uint32_t column) {
    add_field(bytes, step);
    add_field(bytes, column);
}

int64_t kept_steps_of(const BothEnds& ends, const Channel& channel) {
    return std::get<2>(ends.reader.counts(channel.number));
}

// Gives one step of random counts to `events`, and adds what they should become to `expected`.
void add_step(SpikeEvents& events, int64_t step, int64_t members, Dice& dice,
              std::vector<char>& expected) {
    events.begin_step(step);
    for (uint32_t member = 0; member < members; ++member) {
        for (uint32_t column = 0; column < WIDTH; ++column) {
            const int32_t count = dice.below(3);
            CHECK(!events.add(member * WIDTH + column, count));
            for (int32_t spike = 0; spike < count; ++spike) {
                add_event(expected, step, column);
                if (members > 1)
                    add_field(expected, member);
            }
        }
    }
    events.end_step(step);
}

// The buffer is so small that the events of five steps do not fit at once.
void check_random_spikes(int64_t members, int64_t event_bytes) {
    BothEnds ends(400);
    Channel& channel = ends.open(flat_layout(8, event_bytes, event_bytes));
    SpikeEvents events(channel, WIDTH);
    Dice dice;
    std::vector<char> expected;
    std::vector<char> read;
    int waits = 0;
    for (int64_t step = 1; step <= 100; ++step) {
        add_step(events, step, members, dice, expected);
        if (step % 5)
            continue;
        while (!events.put()) {
            CHECK(events.is_waiting());
            CHECK(kept_steps_of(ends, channel) == step - 5);
            ends.read_full_bands(channel, read);
            ++waits;
        }
        CHECK(!events.is_waiting());
        CHECK(kept_steps_of(ends, channel) == step);
    }
    CHECK(waits > 0);
    ends.read_all(channel, read);
    CHECK(read == expected);
}

}  // namespace

TEST(spike_events_repeat_a_column_as_often_as_it_fired) {
    check_random_spikes(1, PLAIN_EVENT);
}

TEST(spike_events_of_a_batch_name_their_member) {
    check_random_spikes(3, BATCH_EVENT);
}

TEST(spike_events_of_a_refused_step_are_dropped) {
    BothEnds ends(1024);
    Channel& channel = ends.open(flat_layout(8, PLAIN_EVENT, PLAIN_EVENT));
    SpikeEvents events(channel, WIDTH);
    events.begin_step(1);
    CHECK(!events.add(4, 1));
    events.end_step(1);

    events.begin_step(2);
    CHECK(!events.add(5, 1));
    CHECK(events.add(6, spike_count(-1)) == std::string("a spike count is negative"));
    CHECK(events.add(6, spike_count(0.5)) == std::string("a spike count is not a whole number"));
    CHECK(events.add(6, SpikeEvents::MOST_IN_A_STEP));  // which is one too many

    events.begin_step(2);
    CHECK(!events.add(7, 1));
    events.end_step(2);
    CHECK(events.put());

    std::vector<char> expected;
    add_event(expected, 1, 4);
    add_event(expected, 2, 7);
    std::vector<char> read;
    ends.read_all(channel, read);
    CHECK(read == expected);
}
