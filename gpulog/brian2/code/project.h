// What the code of a standalone project calls. It is C++11, as Brian2's is.
#pragma once
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

namespace gpulog_brian2 {

enum State { RUNNING, AT_START, AT_END, FINISHED, CRASHED };  // as in library.py

// Python's end. In Brian2CUDA, rows, indices and counts lie on the GPU, and pairs on the host.
class Host {
public:
    virtual void tell(int track, int64_t tick, int64_t size, const int32_t* pre,
                      const int32_t* post) = 0;
    virtual void pause(State state, int run, double time) = 0;
    virtual void append(int track, const void* row, int64_t bytes) = 0;
    virtual void append_spikes(int track, const int32_t* indices, const int32_t* count,
                               int64_t capacity) = 0;
};

inline Host*& installed_host() {
    static Host* host;
    return host;
}

inline Host& host() {
    if (!installed_host()) {
        fputs("This project records with gpulog, so only device.run() can start it.\n", stderr);
        exit(1);
    }
    return *installed_host();
}

template <class Value>
void append(int track, const Value* row, int64_t size) {
    host().append(track, row, size * sizeof(Value));
}

// The first step that a clock makes from this time on, by its own rounding.
template <class Clock>
int64_t tick_at(Clock clock, double time) {
    int64_t tick = 0;
    clock.timestep = &tick;
    clock.set_interval(time, time);
    return tick;
}

template <class Vector>
const int32_t* first_of(const Vector& values) {
    return values.empty() ? nullptr : &values[0];
}

}  // namespace gpulog_brian2
