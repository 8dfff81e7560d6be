#include <vector>

#include "append/array_lock.h"
#include "tests/check.h"

namespace {

// Takes the lock twice, as a signal handler would. The sleep gives the others a chance to barge in.
void count_under(ArrayLock& lock, int64_t& total, int rounds) {
    Caller caller;
    for (int round = 0; round < rounds; ++round) {
        lock.lock(caller);
        const int64_t before = total;
        lock.lock(caller);
        lock.unlock();
        if (round % 16 == 0)
            std::this_thread::sleep_for(std::chrono::microseconds(20));
        total = before + 1;
        lock.unlock();
    }
}

struct Interrupt {};

struct InterruptedCaller : Caller {
    void hear_signals() override { throw Interrupt(); }
};

}  // namespace

TEST(the_array_lock_lets_in_one_thread_at_a_time) {
    constexpr int THREADS = 3;
    constexpr int ROUNDS = 2000;
    ArrayLock lock;
    int64_t total = 0;
    std::vector<std::thread> threads;
    for (int index = 0; index < THREADS; ++index) {
        threads.emplace_back([&] { count_under(lock, total, ROUNDS); });
    }
    for (std::thread& thread : threads)
        thread.join();
    CHECK(total == THREADS * ROUNDS);
}

TEST(a_signal_ends_the_wait_for_the_array_lock) {
    ArrayLock lock;
    Caller caller;
    lock.lock(caller);
    bool was_interrupted = false;
    std::thread([&] {
        InterruptedCaller waiter;
        try {
            lock.lock(waiter);
        } catch (const Interrupt&) {
            was_interrupted = true;
        }
    }).join();
    CHECK(was_interrupted);
    lock.unlock();

    int64_t total = 0;
    std::thread([&] { count_under(lock, total, 1); }).join();
    CHECK(total == 1);
}
