#include "gpu/in_flight.h"

#include "buffer/backoff.h"

bool InFlight::has_happened(const WorkEnd& end, EventRef& known_finished) const {
    if (!end.event)
        return signals->has_come(end.signal);
    if (end.event == known_finished)
        return true;
    const int code = cuda::driver().cuEventQuery.unchecked(end.event->handle);
    if (code && code != cuda::ERROR_NOT_READY)
        throw cuda::Failure{"cuEventQuery", code};
    if (!code)
        known_finished = end.event;
    return !code;
}

void InFlight::weigh_work() {
    has_much_new_work =
        added_since_look >= 16 || cost_since_look > most_cost / 16 || cost > most_cost;
}

void InFlight::push(Work added) {
    cost += added.cost;
    cost_since_look += added.cost;
    ++added_since_look;
    if (!added.end.event)
        awaits_new_signal = true;
    work.push_back(std::move(added));
    weigh_work();
}

void InFlight::push_all_latest() {
    for (LatestRead& read : latest_reads)
        if (read.owner)
            push({std::move(read.end), read.owner->bytes, std::move(read.owner)});
}

void InFlight::add(EventRef end, double own_cost, KeepAlive source) {
    const std::lock_guard guard(mutex);
    push({{std::move(end)}, own_cost, std::move(source)});
}

void InFlight::keep_latest(size_t array, const OwnerRef& owner, const WorkEnd& end) {
    const std::lock_guard guard(mutex);
    if (array >= latest_reads.size())
        latest_reads.resize(array + 1);
    LatestRead& latest = latest_reads[array];
    if (latest.owner && (latest.owner != owner || latest.end.stream_id() != end.stream_id())) {
        const bool stays_anyway = owner && latest.owner->storage == owner->storage;
        const double own_cost = stays_anyway ? 0 : latest.owner->bytes;
        push({std::move(latest.end), own_cost, std::move(latest.owner)});
    }
    if (!owner)
        return;
    latest.owner = owner;
    latest.end = end;
    latest_thread = std::this_thread::get_id();
}

bool InFlight::add_latest_if_ours() {
    const std::lock_guard guard(mutex);
    if (latest_thread != std::this_thread::get_id())
        return false;
    push_all_latest();
    return true;
}

// False if there is nothing to look at.
bool InFlight::begin_look() {
    const std::lock_guard guard(mutex);
    added_since_look = 0;
    cost_since_look = 0;
    weigh_work();
    return !work.empty();
}

// The event is asked under the mutex, so `close` cannot destroy it meanwhile.
InFlight::Look InFlight::look_at_oldest(EventRef& known_finished, KeepAlive& finished_source) {
    const std::lock_guard guard(mutex);
    if (work.empty())
        return Look::IS_OVER;
    Work& oldest = work.front();
    if (!has_happened(oldest.end, known_finished))
        return cost > most_cost ? Look::MUST_WAIT : Look::IS_OVER;
    finished_source = std::move(oldest.source);
    cost = work.size() == 1 ? 0 : cost - oldest.cost;
    work.pop_front();
    weigh_work();
    return Look::ONE_HAS_FINISHED;
}

void InFlight::drop_finished(Caller& caller) {
    if (!begin_look())
        return;
    const cuda::ContextScope scope(context);
    EventRef known_finished;
    Backoff backoff;
    while (true) {
        KeepAlive finished_source;  // it goes here, outside the mutex
        const Look look = look_at_oldest(known_finished, finished_source);
        if (look == Look::IS_OVER)
            return;
        if (look == Look::MUST_WAIT)
            backoff.sleep(caller);
    }
}

void InFlight::close(Caller& caller, EventPool& events) {
    std::deque<Work> last;  // it goes last
    {
        const std::lock_guard guard(mutex);
        push_all_latest();
        last.swap(work);
    }
    const BlockingScope blocking(caller);
    events.close();
}

void Launches::add(Caller& caller, cuda::Handle stream, double share, KeepAlive source) {
    const EventRef end = events.take();
    cuda::driver().cuEventRecord(end->handle, stream);
    in_flight.add(end, share, std::move(source));
    if (in_flight.is_worth_a_look())
        in_flight.drop_finished(caller);
}
