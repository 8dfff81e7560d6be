// Chooses between direct I/O, which spares the processor, and the page cache, which takes bursts.
//
// A driver in a hurry gets the page cache, unless that has proved no quicker than the disk, as it
// is not on a fast disk or when the system is short of clean pages.
#pragma once
#include <cstdint>
#include <mutex>

class WriteRoute {
public:
    bool goes_direct(bool hurry) {
        if (!hurry)
            return true;
        const std::lock_guard guard(mutex);
        if (!direct_pace || cached_pace * WORTH_THE_CACHE < direct_pace)
            return false;
        cached_pace *= FORGETTING;  // so that it is tried again in time
        return true;
    }

    void note_direct(double seconds, int64_t bytes) { note(direct_pace, seconds / bytes); }
    void note_cached(double seconds, int64_t bytes) { note(cached_pace, seconds / bytes); }

private:
    static constexpr double WORTH_THE_CACHE = 1.25;
    static constexpr double FORGETTING = 0.999;
    static constexpr double WEIGHT_OF_LATEST = 0.1;

    void note(double& pace, double latest) {
        const std::lock_guard guard(mutex);
        pace = pace ? pace + WEIGHT_OF_LATEST * (latest - pace) : latest;
    }

    std::mutex mutex;
    // Seconds for each byte, lately; 0 until it is known.
    double direct_pace = 0;
    double cached_pace = 0;
};
