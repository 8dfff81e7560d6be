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
        std::lock_guard guard(lock);
        if (!hurry) return true;
        if (!direct || cached * WORTH_THE_CACHE < direct) return false;
        return cached *= FORGETTING, true;  // so that it is tried again in time
    }

    void note_direct(double seconds, int64_t bytes) { note(direct, seconds / bytes); }
    void note_cached(double seconds, int64_t bytes) { note(cached, seconds / bytes); }

   private:
    static constexpr double WORTH_THE_CACHE = 1.25, FORGETTING = 0.999, WEIGHT_OF_NEWS = 0.1;

    void note(double& pace, double latest) {
        std::lock_guard guard(lock);
        pace = pace ? pace + WEIGHT_OF_NEWS * (latest - pace) : latest;
    }

    std::mutex lock;
    double direct = 0, cached = 0;  // seconds for each byte, lately; 0 until it is known
};
