#include "append/array_lock.h"

// The place in line is given up after each try, since a signal handler may run for long.
bool ArrayLock::sleep_and_try(Caller& caller, Backoff& backoff, std::thread::id self) {
    std::thread::id nobody;
    const bool is_next = next_holder.compare_exchange_strong(nobody, self);
    {
        const BlockingScope blocking(caller);
        backoff.sleep();
    }
    if (!is_next)
        return false;
    const bool has_entered = try_to_enter(self);
    next_holder = std::thread::id();
    return has_entered;
}

void ArrayLock::wait_and_enter(Caller& caller, std::thread::id self) {
    ++waiters;
    try {
        Backoff backoff;
        while (!sleep_and_try(caller, backoff, self))
            caller.hear_signals();
    } catch (...) {
        --waiters;
        throw;
    }
    --waiters;
}
