#include "append/array_lock.h"

void ArrayLock::wait_and_enter(Caller& caller, std::thread::id self) {
    ++waiters;
    try {
        Backoff backoff;
        do {
            backoff.sleep(caller);
        } while (!try_to_enter(self));
    } catch (...) {
        --waiters;
        throw;
    }
    --waiters;
}
