// Keeps the callers' arrays alive until the GPU has read them.
//
// A caching allocator gives a dropped array's memory to the next one at once, and waits for no
// other stream than the one that the array was made on.
#pragma once
#include <atomic>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "buffer/caller.h"
#include "gpu/signals.h"

// What keeps the memory of a caller's array alive. A subclass holds the program's own object.
struct SourceOwner {
    uint64_t storage = 0;  // an id of that memory
    double bytes = 0;
};
using OwnerRef = std::shared_ptr<const SourceOwner>;

// Any caller's thread may use it. No other does, since PyCUDA could not free an array there.
class InFlight {
public:
    // Without `signals`, all work ends with an event.
    InFlight(const cuda::Context& context, double most_cost, const Signals* signals = nullptr)
        : context(context), most_cost(most_cost), signals(signals) {}

    // Keeps the source until `end` has happened. A logger's `cost` is the bytes that this keeps
    // alive, and a population's is the launch's share of a full one.
    void add(EventRef end, double cost, KeepAlive source);
    // The same for the latest read of the logged array with this number. That is set aside until
    // another source or stream follows, so a source that is updated in place costs no CUDA call.
    // It runs inside a BlockingScope, so it only moves an earlier source, and never drops it.
    // Without an owner, the caller itself keeps the source.
    void keep_latest(size_t array, const OwnerRef& owner, const WorkEnd& end);
    // Adds what is set aside, if it was this thread that called `keep_latest` last.
    bool add_latest_if_ours();

    // A look is a call of `drop_finished`, which asks CUDA and so is not made at every step.
    bool is_worth_a_look() const { return has_much_new_work.load(std::memory_order_relaxed); }
    // Whether work with a signal has been added since the last call. It ends only if it is shipped.
    bool has_new_signal() { return awaits_new_signal.exchange(false); }
    // Also waits for the oldest work while all together costs too much.
    void drop_finished(Caller& caller);
    // Closes the pool, which waits for all its events, and then lets go of everything.
    void close(Caller& caller, EventPool& events);

private:
    struct Work {
        WorkEnd end;
        double cost;
        KeepAlive source;
    };

    struct LatestRead {
        OwnerRef owner;
        WorkEnd end;
    };

    enum class Look { ONE_HAS_FINISHED, MUST_WAIT, IS_OVER };
    bool begin_look();
    bool has_happened(const WorkEnd& end, EventRef& known_finished) const;
    Look look_at_oldest(EventRef& known_finished, KeepAlive& finished_source);
    // These need the mutex.
    void push(Work added);
    void push_all_latest();
    void weigh_work();

    const cuda::Context context;
    const double most_cost;
    const Signals* const signals;
    std::atomic<bool> has_much_new_work{false};  // or too much in all
    std::atomic<bool> awaits_new_signal{false};

    std::mutex mutex;       // of all that follows
    std::deque<Work> work;  // the oldest first
    std::vector<LatestRead> latest_reads;
    std::thread::id latest_thread;
    double cost = 0;
    double cost_since_look = 0;
    int added_since_look = 0;
};

// The launches of a population that have not finished, and what they read.
class Launches {
public:
    Launches(const cuda::Context& context, double most)
        : events(context), in_flight(context, most) {}

    // After a launch on this stream, which does this share of a full one's work.
    void add(Caller& caller, cuda::Handle stream, double share, KeepAlive source);
    void drop_finished(Caller& caller) { in_flight.drop_finished(caller); }
    void close(Caller& caller) { in_flight.close(caller, events); }

private:
    EventPool events;
    InFlight in_flight;
};
