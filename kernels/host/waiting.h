// Waits that stay open to Ctrl-C and to the writer's death, because they poll.
#pragma once
#include <algorithm>
#include <chrono>
#include <thread>

#include "python.h"

class Pause {
   public:
    void sleep() {
        std::this_thread::sleep_for(length);
        length = std::min(2 * length, std::chrono::microseconds(1000));
    }

    // For a thread that holds the GIL. Any Python may run meanwhile, signal handlers too.
    void operator()() {
        {
            nb::gil_scoped_release released;
            sleep();
        }
        hear_signals();
    }

    static void hear_signals() {
        if (PyErr_CheckSignals()) throw nb::python_error();
    }

   private:
    std::chrono::microseconds length{20};
};

// A lock for threads that hold the GIL. It is re-entrant, so a signal handler may close the logger.
// Unless a thread waits it takes no atomic operation, which would stall until the row's copy has
// reached the memory.
class Turn {
   public:
    Turn() { PyThread_acquire_lock(hand_over, NOWAIT_LOCK); }
    Turn(const Turn&) = delete;
    ~Turn() { PyThread_free_lock(hand_over); }

    void lock() {
        const unsigned long caller = PyThread_get_thread_ident();
        if (depth && owner == caller) return void(++depth);
        if (depth || waiters) wait();
        owner = caller, depth = 1;
    }

    void unlock() {
        if (!--depth && waiters) PyThread_release_lock(hand_over);
    }

   private:
    void wait() {
        for (++waiters; !wait_a_while();) {
            if (!PyErr_CheckSignals()) continue;
            if (!--waiters) PyThread_acquire_lock(hand_over, NOWAIT_LOCK);  // in case it was our turn just now
            throw nb::python_error();
        }
        --waiters;
    }

    bool wait_a_while() {
        nb::gil_scoped_release released;
        return PyThread_acquire_lock_timed(hand_over, 20000, 0) == PY_LOCK_ACQUIRED;
    }

    PyThread_type_lock hand_over = PyThread_allocate_lock();  // free while the turn passes to a waiter
    unsigned long owner = 0;
    int depth = 0, waiters = 0;
};
