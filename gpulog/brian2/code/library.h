// Runs a project's `main` in a thread of the logger's process. library.py is the other end.
#pragma once
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <string>
#include <vector>
#ifdef _OPENMP
#include <omp.h>
#endif

#include "network.h"
#include "project.h"
#ifdef GPULOG_CUDA
#include "device_memory.h"
#endif

int project_main(int count, char** arguments) __asm__("main");
void brian_end();
void _dealloc_arrays();

namespace gpulog_brian2 {

void free_arrays();

struct Track {
    gpulog_handle* handle;
    int64_t passes_over;  // the first step, which the array has already
    int64_t tick, size;
    const int32_t *pre, *post;
};

struct Status {
    Track* tracks;
    double time;
    int run, has_results, refused;
    char reason[1024];
};

struct Stopped {};

static Status status = {nullptr, 0, 0, 0, -1, ""};
static std::vector<Track> tracks;
static std::vector<std::string> arguments;
static pthread_t thread;
static std::mutex mutex;
static std::condition_variable changed;
static std::atomic<int> state(FINISHED);
static std::atomic<bool> is_stopping(false), has_stepped(false), is_in_logger(false);

static void set_state(State next) {
    std::lock_guard<std::mutex> lock(mutex);
    state = next;
    changed.notify_all();
}

// The network ends its step, and the project stops at its next pause.
static void stop() {
    std::lock_guard<std::mutex> lock(mutex);
    is_stopping = true;
    Network::_globally_stopped = true;
    changed.notify_all();
}

// Neither an exception nor a jump can leave an OpenMP region, so the thread sleeps for good.
[[noreturn]] static void crash(const char* what, const char* detail) {
    static std::atomic_flag has_crashed = ATOMIC_FLAG_INIT;
    if (!has_crashed.test_and_set()) {
        snprintf(status.reason, sizeof status.reason, "%s %s", what, detail);
        is_stopping = true;
        state = CRASHED;
    }
    for (;;)
        sleep(1000);
}

class PythonHost : public Host {
    void tell(int number, int64_t tick, int64_t size, const int32_t* pre,
              const int32_t* post) override {
        Track& track = tracks[number];
        track.tick = tick;
        track.size = size;
        track.pre = pre;
        track.post = post;
    }

    void pause(State reason, int run, double time) override {
        std::unique_lock<std::mutex> lock(mutex);
        has_stepped = has_stepped || reason == AT_END;
        if (!is_stopping) {
            status.run = run;
            status.time = time;
            state = reason;
            changed.notify_all();
            changed.wait(lock, [] { return state == RUNNING || is_stopping; });
        }
        if (is_stopping) {
            state = RUNNING;
            throw Stopped();
        }
    }

    template <class Call>
    void log(int number, Call call) {
        Track& track = tracks[number];
        if (track.passes_over || status.refused == number) {
            track.passes_over = 0;
            return;
        }
        is_in_logger.store(true, std::memory_order_relaxed);
        if (call(track.handle) && status.refused < 0) {
            snprintf(status.reason, sizeof status.reason, "%s", gpulog_error(track.handle));
            status.refused = number;
            stop();
        }
        is_in_logger.store(false, std::memory_order_relaxed);
    }

    // Brian2CUDA does all its work in the default stream.
    void append(int number, const void* row, int64_t bytes) override {
        log(number, [=](gpulog_handle* array) {
#ifdef GPULOG_CUDA
            return gpulog_append_device(array, row, bytes, nullptr);
#else
            return gpulog_append(array, row, bytes);
#endif
        });
    }

    void append_spikes(int number, const int32_t* indices, const int32_t* count,
                       int64_t capacity) override {
        log(number, [=](gpulog_handle* spikes) {
#ifdef GPULOG_CUDA
            return gpulog_append_indices_device(spikes, indices, count, capacity, nullptr);
#else
            return gpulog_append_indices(spikes, indices, *count);
#endif
        });
    }
};

static const int FAULTS[] = {SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
static struct sigaction earlier_actions[NSIG];
static std::atomic<bool> has_faulted(false);

// A fault of another thread, or one under the logger's locks, goes where it would have gone.
static void on_fault(int number) {
    bool is_own = pthread_equal(pthread_self(), thread) && !is_in_logger;
#ifdef _OPENMP
    is_own = is_own || omp_in_parallel();
#endif
    if (is_own) {
        has_faulted = true;
        crash("it died of the signal", strsignal(number));
    }
    sigaction(number, &earlier_actions[number], nullptr);
    raise(number);
}

static void catch_faults() {
    struct sigaction action = {};
    action.sa_handler = on_fault;
    for (int number : FAULTS)
        sigaction(number, &action, &earlier_actions[number]);
}

// Its threads outlive this library, and so must its code.
static void keep_openmp_loaded() {
#ifdef _OPENMP
    Dl_info found;
    if (dladdr(reinterpret_cast<void*>(&omp_in_parallel), &found))
        dlopen(found.dli_fname, RTLD_NOW | RTLD_NODELETE);
#endif
}

static void run_main() {
    std::vector<char*> words;
    for (std::string& argument : arguments)
        words.push_back(&argument[0]);
    words.push_back(nullptr);
    try {
        if (const int result = project_main(arguments.size(), words.data()))
            crash("its main returned", std::to_string(result).c_str());
        status.has_results = true;
    } catch (const Stopped&) {
        has_stepped ? brian_end() : _dealloc_arrays();
        status.has_results = has_stepped;
    }
}

static void* run_thread(void*) {
    try {
        run_main();
    } catch (const std::exception& error) {
        crash("it threw", error.what());
    } catch (...) {
        crash("it threw", "an exception");
    }
    free_arrays();
    set_state(FINISHED);
    return nullptr;
}

template <class Condition>
static int wait_briefly(Condition condition) {
    std::unique_lock<std::mutex> lock(mutex);
    changed.wait_for(lock, std::chrono::milliseconds(50), condition);
    return state;
}

extern "C" {

Status* gpulog_brian2_status() {
    return &status;
}

void gpulog_brian2_start(int track_count, int count, char** words) {
    static PythonHost host;
    installed_host() = &host;
    tracks.resize(track_count);
    status.tracks = tracks.data();
    arguments.assign(words, words + count);
    keep_openmp_loaded();
    catch_faults();
    state = RUNNING;
    if (const int error = pthread_create(&thread, nullptr, run_thread, nullptr)) {
        snprintf(status.reason, sizeof status.reason, "it got no thread: %s", strerror(error));
        state = CRASHED;
    }
}

int gpulog_brian2_wait() {
    return wait_briefly([] { return state != RUNNING; });
}

void gpulog_brian2_resume() {
    set_state(RUNNING);
}

// To be called until the project has ended, since each of its runs clears the network's flag.
int gpulog_brian2_stop() {
    stop();
    return wait_briefly([] { return state >= FINISHED; });
}

int gpulog_brian2_release() {
    if (!status.tracks)  // it was never started
        return state;
    for (int number : FAULTS)
        sigaction(number, &earlier_actions[number], nullptr);
    if (state == FINISHED)
        pthread_join(thread, nullptr);
#ifdef GPULOG_CUDA
    if (has_faulted)  // its thread may hold one of CUDA's locks
        allocations().clear();
    free_device_memory();
#endif
    return state;
}

// library.mk sends the project's calls of these here.
void __wrap_exit(int code) {
    crash("it exited with status", std::to_string(code).c_str());
}

sighandler_t __real_signal(int number, sighandler_t handler);

sighandler_t __wrap_signal(int number, sighandler_t handler) {
    return number == SIGINT ? SIG_DFL : __real_signal(number, handler);  // Ctrl-C stays Python's
}
}

}  // namespace gpulog_brian2
