// The core waits by polling, and so stays open to Ctrl-C and to the writer's death.
#pragma once
#include <algorithm>
#include <chrono>
#include <thread>

#include "buffer/caller.h"

// The pauses of one wait, each twice as long as the one before.
class Backoff {
public:
    // For a thread of the core's own.
    void sleep() {
        std::this_thread::sleep_for(length);
        length = std::min(2 * length, LONGEST);
    }

    // For a caller's thread, whose signal handlers run afterwards.
    void sleep(Caller& caller) {
        {
            const BlockingScope blocking(caller);
            sleep();
        }
        caller.hear_signals();
    }

private:
    static constexpr std::chrono::microseconds LONGEST{1000};
    std::chrono::microseconds length{20};
};
