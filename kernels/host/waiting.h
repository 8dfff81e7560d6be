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
class Turn {
   public:
    Turn() = default;
    Turn(const Turn&) = delete;
    ~Turn() { PyThread_free_lock(taken); }

    void lock() {
        const unsigned long caller = PyThread_get_thread_ident();
        if (depth && owner == caller) return void(++depth);
        if (!PyThread_acquire_lock(taken, NOWAIT_LOCK))
            while (!wait_a_while()) Pause::hear_signals();
        owner = caller, depth = 1;
    }

    void unlock() {
        if (!--depth) PyThread_release_lock(taken);
    }

   private:
    bool wait_a_while() {
        nb::gil_scoped_release released;
        return PyThread_acquire_lock_timed(taken, 20000, 0) == PY_LOCK_ACQUIRED;
    }

    PyThread_type_lock taken = PyThread_allocate_lock();
    unsigned long owner = 0;
    int depth = 0;
};
