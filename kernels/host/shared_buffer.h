// The driver's end of the shared memory. Only `wait` waits, and only that and `release` need the GIL.
#pragma once
#include <deque>
#include <mutex>
#include <optional>
#include <set>

#include "band_layout.h"
#include "waiting.h"

class SharedBuffer;

// The rows of one node on their way through the buffer. One thread at a time may fill it.
class Channel {
   public:
    Channel(SharedBuffer& buffer, const BandLayout& layout, int64_t number, int64_t rows, int64_t first_slot);

    // How many rows fit without a wait. They go to `slot()`, from `next_row()` on.
    int64_t room() { return free_rows ? free_rows : take_slot(); }
    char* slot() const { return current; }
    int64_t next_row() const { return layout.height - free_rows; }
    void publish(int64_t added);
    // Stores and publishes as many as there is room for, and returns that number.
    int64_t put(const char* given, int64_t count);
    int64_t logged_bytes() const;

    SharedBuffer& buffer;
    const BandLayout layout;
    const int64_t number;
    ChannelCounters& counters;

   private:
    friend SharedBuffer;
    int64_t take_slot();
    void enter(int64_t offset);
    bool oldest_is_written() const { return oldest_band < counters.written_bands.load(std::memory_order_acquire); }
    int64_t pop_oldest();

    char* current;
    const int64_t earlier_rows;
    int64_t rows, free_rows;
    bool is_starved = false;
    int64_t oldest_band;        // these two are under the buffer's mutex
    std::deque<int64_t> slots;  // their offsets
};

// Every channel owns one slot, so that none can starve. Further slots are borrowed.
class SharedBuffer {
   public:
    SharedBuffer(nb::handle mapping, int64_t budget, int doorbell);
    Channel* open_channel(const BandLayout& layout, int64_t rows, int64_t steps, int64_t kept_steps);  // null without room
    std::vector<int64_t> channel_steps();
    void release() { is_open = false, memory.reset(); }
    bool is_released() const { return !memory; }
    SharedHeader& header() const { return require(!is_released(), "the logger is closed"), *memory->data<SharedHeader>(); }
    char* slots_start() const { return reinterpret_cast<char*>(&header() + 1); }
    int64_t slots_size() const { return memory->size() - sizeof(SharedHeader); }

    // One pause of a driver that has a row to log. It counts against the writer, or else against the GPU.
    void wait(Pause& pause);

    const int64_t budget;
    double waited_for_writer = 0, waited_for_gpu = 0;  // seconds
    int replays = 0;                                   // that are under way
    std::atomic<int64_t> peak_bytes{0};
    std::atomic<bool> is_open{true};  // to new calls
    std::atomic<bool> has_failed{false};
    std::atomic<bool> has_news{false};  // that the next step is to report

   private:
    friend Channel;
    void grow(int64_t size);
    void reclaim();
    void note_use();
    int64_t next_slot(Channel& channel);
    void populate(int64_t offset, int64_t size);

    std::optional<View> memory;
    const int doorbell;
    std::atomic<int64_t> starved_channels{0};
    std::chrono::steady_clock::time_point waited_until;
    std::mutex mutex;
    Arena arena;
    int64_t end = sizeof(SharedHeader), touched = end, owned = 0, borrowed = 0;
    std::deque<Channel> channels;
    std::set<Channel*> borrowers;
};
