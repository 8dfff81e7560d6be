#include "in_flight.h"

#include "waiting.h"

using cuda::driver;

EventRef EventPool::take() {
    for (size_t left = events.size(); left--;)
        if (const EventRef& event = events[next++ % events.size()]; event.use_count() == 1) return event;
    const cuda::Scope scope(context);
    next = events.size() + 1;
    for (size_t more = std::max<size_t>(16, events.size() / 2); more--;) {
        cuda::Handle handle;
        driver().cuEventCreate(&handle, cuda::EVENT_BLOCKING_SYNC | cuda::EVENT_DISABLE_TIMING);
        events.push_back(std::make_shared<Event>(Event{handle}));
    }
    return events[next - 1];
}

// A context that has failed runs nothing more, so its errors do not matter.
void EventPool::close() {
    for (const EventRef& event : std::exchange(events, {})) {
        driver().cuEventSynchronize.code(event->handle);
        driver().cuEventDestroy_v2.code(event->handle);
    }
}

void InFlight::add(EventRef end, double own_cost, nb::object source) {
    work.push_back({std::move(end), own_cost, std::move(source)});
    cost += own_cost, cost_since_look += own_cost, ++added;
}

// The source goes last, since that may run Python.
void InFlight::drop_oldest() {
    const Work oldest = std::move(work.front());
    work.pop_front();
    cost = work.empty() ? 0 : cost - oldest.cost;
}

void InFlight::drop_finished() {
    added = 0, cost_since_look = 0;
    if (work.empty()) return;
    const cuda::Scope scope(context);
    EventRef finished;
    for (Pause pause; !work.empty();) {
        const int code = work.front().end == finished ? 0 : driver().cuEventQuery.code(work.front().end->handle);
        if (code && code != cuda::ERROR_NOT_READY) throw cuda::Failure{"cuEventQuery", code};
        if (code && cost <= most_cost) return;
        if (code) pause();
        else finished = work.front().end, drop_oldest();
    }
}

void InFlight::close(EventPool& events) {
    const std::deque<Work> last = std::exchange(work, {});
    nb::gil_scoped_release released;
    events.close();
}

namespace {

// The launches of a population that have not finished, and what they read.
struct Launches {
    EventPool events;
    InFlight in_flight;

    Launches(const cuda::Context& context, double most) : events(context), in_flight(context, most) {}

    void add(uintptr_t stream, double share, nb::object source) {
        const EventRef end = events.take();
        driver().cuEventRecord(end->handle, cuda::Handle(stream));
        in_flight.add(end, share, std::move(source));
        if (in_flight.is_worth_a_look()) in_flight.drop_finished();
    }
};

}  // namespace

void bind_in_flight(nb::module_& module) {
    nb::class_<Launches>(module, "Launches")
        .def(nb::init<const cuda::Context&, double>())
        .def("add", &Launches::add, "stream"_a, "share"_a, "source"_a.none())
        .def("drop_finished", [](Launches& self) { self.in_flight.drop_finished(); })
        .def("close", [](Launches& self) { self.in_flight.close(self.events); });
}
