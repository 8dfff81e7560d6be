// What all arrays of one logger look at. Any thread may read or change it.
#pragma once
#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>

#include "buffer/reason.h"

// How long the driver has waited for room.
class WaitedTimes {
public:
    using Clock = std::chrono::steady_clock;

    // Of a pause that ends now. Threads that wait together count once.
    void add(Clock::time_point began, bool was_for_writer) {
        const std::lock_guard guard(mutex);
        const Clock::time_point now = Clock::now();
        const std::chrono::duration<double> uncounted = now - std::max(began, counted_until);
        std::atomic<double>& seconds = was_for_writer ? for_writer : for_gpu;
        seconds = seconds + uncounted.count();
        counted_until = now;
    }

    std::atomic<double> for_writer{0};  // seconds
    std::atomic<double> for_gpu{0};

private:
    std::mutex mutex;
    Clock::time_point counted_until;
};

struct LoggerStatus {
    std::atomic<bool> is_open{true};       // to new calls
    std::atomic<bool> has_failed{false};   // so the calls that wait for room end too
    std::atomic<bool> is_released{false};  // so nothing may touch the shared memory
    std::atomic<bool> has_news{false};     // that the next step is to report
    std::atomic<int> replays{0};           // that are under way
    WaitedTimes waited;
    Reason refusal;  // why it is not open
    Reason alarm;    // the news, if it is an error
};
