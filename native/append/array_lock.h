// The lock that a call holds on an array from its start to its end, also while it waits for room.
//
// It is re-entrant, so a signal handler may append, flush or close. A thread that waits for it
// polls, lets the program's other threads run, and hears signals. So unlocking has nobody to wake,
// and is a plain store. An atomic exchange there would stall until the row's copy has reached the
// memory.
#pragma once
#include <atomic>
#include <thread>

#include "buffer/backoff.h"

class ArrayLock {
public:
    // A newcomer waits behind those that wait, so a thread that logs in a loop starves no other.
    void lock(Caller& caller) {
        const std::thread::id self = std::this_thread::get_id();
        const bool is_ours = holder.load(std::memory_order_relaxed) == self;
        if (!is_ours && (waiters || !try_to_enter(self)))
            wait_and_enter(caller, self);
        ++depth;
    }

    void unlock() {
        --depth;
        if (!depth)
            holder.store(std::thread::id(), std::memory_order_release);
    }

private:
    bool try_to_enter(std::thread::id self) {
        std::thread::id nobody;
        return holder.compare_exchange_strong(nobody, self, std::memory_order_acquire);
    }

    bool sleep_and_try(Caller& caller, Backoff& backoff, std::thread::id self);
    void wait_and_enter(Caller& caller, std::thread::id self);

    std::atomic<std::thread::id> holder{std::thread::id()};
    std::atomic<std::thread::id> next_holder{std::thread::id()};  // one of the waiters
    std::atomic<int> waiters{0};
    int depth = 0;  // the holder's
};
