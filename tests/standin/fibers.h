// Runs the threads of a block as fibers, in a shuffled order, each until it has to wait for others.
#pragma once
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "include/launcher.h"

namespace fibers {

constexpr int MOST = 1024, WARP = 32, STACK = 256 << 10;
enum State { READY, AT_BARRIER, AT_VOTE, DONE };
struct Fiber {
    void* resume[5];
    bool has_stack;
    State state;
    unsigned lanes, votes;
};

Fiber all[MOST];
void* back[5];
int running;
bool is_stuck;
void (*thread_work)(int, const char*);
const char* thread_parameters;

// Unlike swapcontext, these make no system call.
__attribute__((noinline)) void jump(void** to) { __builtin_longjmp(to, 1); }
__attribute__((noinline)) void pass(void** from, void** to) {
    if (!__builtin_setjmp(from)) jump(to);
}

void stop(State state) { all[running].state = state, pass(all[running].resume, back); }

void live() {
    for (;;) thread_work(running, thread_parameters), stop(DONE);
}

__attribute__((noinline)) void begin(int index) {
    static char* const stacks = (char*)mmap(nullptr, size_t(MOST) * STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    static ucontext_t start;
    getcontext(&start);
    start.uc_stack = {stacks + size_t(index) * STACK, 0, size_t(STACK - index * 64)};  // staggered, for the cache
    makecontext(&start, live, 0);
    if (!__builtin_setjmp(back)) setcontext(&start);
}

// A vote needs every lane that it names, and a barrier every thread that has not ended.
bool release(int threads) {
    bool any = false;
    for (int first = 0; first < threads; first += WARP) {
        unsigned present = 0, named = 0, votes = 0;
        for (int i = first; i < std::min(threads, first + WARP); ++i)
            if (all[i].state == AT_VOTE) present |= 1u << i % WARP, named |= all[i].lanes, votes |= all[i].votes << i % WARP;
        for (int i = first; present && present == named && i < first + WARP; ++i)
            if (present >> i % WARP & 1) all[i].state = READY, all[i].votes = votes, any = true;
    }
    if (any || std::any_of(all, all + threads, [](const Fiber& fiber) { return fiber.state == AT_VOTE; })) return is_stuck |= !any, any;
    for (int i = 0; i < threads; ++i)
        if (all[i].state == AT_BARRIER) all[i].state = READY, any = true;
    return any;
}

void run_block(int threads, void (*work)(int, const char*), const char* parameters) {
    static unsigned shuffling;
    thread_work = work, thread_parameters = parameters;
    for (int i = 0; i < threads; ++i) all[i].state = READY;
    do {
        int place = (shuffling = shuffling * 1664525 + 1013904223) / 65536 % threads, step = 1 + shuffling / 256 % threads;
        while (std::gcd(step, threads) != 1) ++step;
        for (int left = threads; left--; place = (place + step) % threads)
            if (all[running = place].state == READY) std::exchange(all[place].has_stack, true) ? pass(back, all[place].resume) : begin(place);
    } while (release(threads));
    for (int i = 0; i < threads; ++i) all[i].has_stack &= all[i].state == DONE;
}

unsigned vote(unsigned lanes, bool own) {
    all[running].lanes = lanes, all[running].votes = own, stop(AT_VOTE);
    return all[running].votes;
}

constexpr Scheduler SCHEDULER = {run_block, [] { stop(AT_BARRIER); }, vote};

}  // namespace fibers
