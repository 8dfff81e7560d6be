// Keeps arrays alive until the GPU has read them.
//
// A caching allocator gives a dropped array's memory to the next one at once, and waits for no
// other stream than the one that the array was made on.
#pragma once
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "cuda_driver.h"
#include "python.h"

struct Event {
    cuda::Handle handle;
    uint64_t stream_id = 0;  // of where it was recorded
};
using EventRef = std::shared_ptr<Event>;

// An event is used again when nothing else refers to it.
class EventPool {
   public:
    explicit EventPool(const cuda::Context& context) : context(context) {}
    EventRef take();
    void close();  // waits for them all

   private:
    const cuda::Context context;
    std::vector<EventRef> events;
    size_t next = 0;
};

// Queued work, oldest first. Use it with the GIL, in the callers' threads, where PyCUDA can free an array.
class InFlight {
   public:
    InFlight(const cuda::Context& context, double most_cost) : context(context), most_cost(most_cost) {}
    void add(EventRef end, double cost, nb::object source);
    bool is_worth_a_look() const { return added >= 16 || cost_since_look > most_cost / 16 || cost > most_cost; }
    // Waits for the oldest work while all together costs too much. Any Python may run meanwhile.
    void drop_finished();
    // Waits for all the events, and lets go of everything.
    void close(EventPool& events);

   private:
    struct Work {
        EventRef end;
        double cost;
        nb::object source;
    };
    void drop_oldest();

    const cuda::Context context;
    std::deque<Work> work;
    double most_cost, cost = 0, cost_since_look = 0;
    int added = 0;
};

void bind_in_flight(nb::module_&);
