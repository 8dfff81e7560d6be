#include "gpu/device_buffer.h"

constexpr double LONGEST_INTERVAL = 1e6;  // a longer one could overflow the clock
constexpr char LEAVING_FAILED[] = "rows could not leave the GPU: ";

DeviceBuffer::DeviceBuffer(SharedBuffer& host, const cuda::Context& context, char* memory,
                           int64_t size, uint64_t* flags, double interval)
    : context(context),
      size(size),
      interval(std::chrono::duration_cast<Clock::duration>(
          std::chrono::duration<double>(std::min(interval, LONGEST_INTERVAL)))),
      signals(flags),
      shipper(host, signals),
      events(context),
      in_flight(context, host.budget(), &signals),
      order(events),
      blocks(memory, size, order) {
    try {
        // Each full block holds one until it has left.
        events.make_ahead(std::clamp<int64_t>(size / LARGE_CHUNK, 32, 1024));
    } catch (...) {
        shipper.close();  // or the shared memory would stay pinned after it has gone
        throw;
    }
}

// Ctrl-C may come before a logger has hold of its new buffer, which then nobody closes.
DeviceBuffer::~DeviceBuffer() {
    if (has_started)
        return;
    try {
        const cuda::ContextScope scope(context);
        shipper.close();
    } catch (...) {  // the context has gone, and taken everything with it
    }
}

DeviceChannel& DeviceBuffer::open_channel(Caller& caller, Channel& channel, DeviceArraySpec spec) {
    const Lock lock(caller, *this);
    return blocks.open_channel(channel, std::move(spec));
}

// A source that is new needs an event, or it would be kept until its rows have been shipped.
bool DeviceBuffer::can_signal(const Signal& signal, const RoomRequest* rooms, size_t count,
                              const DeviceAccess& access) const {
    const auto is_another = [&](cuda::Handle other) { return other != access.stream.handle; };
    const auto needs_event = [&](const RoomRequest& room) {
        return room.rows > 1 || room.fills_block() ||
               room.array->last_read != LastRead{access.owner.get(), signal.stream_id};
    };
    return signals.is_free_for(signal) && std::none_of(rooms, rooms + count, needs_event) &&
           std::none_of(access.others.begin(), access.others.end(), is_another);
}

void DeviceBuffer::confirm(const Lock& locked, const RoomRequest* rooms, size_t count,
                           const DeviceAccess& access, const Signal& signal, bool is_signalled) {
    WorkEnd end{nullptr, signal};
    if (is_signalled) {
        signals.expect(signal);
    } else {
        end.event = order.record_end(access.stream.handle, signal.stream_id);
        order.make_others_wait(access.stream, access.others, end.event);
    }
    for (size_t i = 0; i < count; ++i) {
        blocks.confirm(rooms[i], signal.serial, end);
        keep_source(locked, *rooms[i].array, access.owner, end);
    }
}

void DeviceBuffer::keep_source(const Lock&, DeviceChannel& array, const OwnerRef& owner,
                               const WorkEnd& end) {
    array.last_read = {owner.get(), end.stream_id()};
    in_flight.keep_latest(array.number, owner, end);
}

void DeviceBuffer::drop_read_sources(Caller& caller) {
    if (!in_flight.is_worth_a_look() || !caller.may_hold_objects())
        return;
    {
        const Lock lock(caller, *this);
        order.freeze_events();  // so that they happen at last
        if (in_flight.has_new_signal())
            blocks.dispatch_all(false);
    }
    in_flight.drop_finished(caller);
}

void DeviceBuffer::ship_soon(Caller& caller, DeviceChannel& array) {
    const Lock lock(caller, *this);
    blocks.dispatch(array, false);
}

void DeviceBuffer::drain(Caller& caller) {
    int64_t dispatched;
    {
        const Lock lock(caller, *this);
        blocks.dispatch_all(false);
        dispatched = blocks.dispatched();
    }
    Backoff backoff;
    while (shipped < dispatched && !has_stopped)
        backoff.sleep(caller);
    if (has_stopped)
        return;
    // PyCUDA frees an array in no other thread than its own.
    if (in_flight.add_latest_if_ours())
        in_flight.drop_finished(caller);
}

std::string DeviceBuffer::take_report(Caller& caller) {
    const Lock lock(caller, *this);
    if (reports.empty())
        return {};
    std::string report = std::move(reports.front());
    reports.pop_front();
    return report;
}

// Whoever sees that it has stopped also sees why.
void DeviceBuffer::ship_until_closed(Caller& caller, const FailureHandler& fail) {
    if (has_started.exchange(true))
        return;
    try {
        ship_and_report_failure(caller, fail);
    } catch (...) {
        has_stopped = true;
        throw;
    }
    has_stopped = true;
}

void DeviceBuffer::wait_for_shipping_thread(Caller& caller) const {
    for (Backoff backoff; !has_started;)
        backoff.sleep(caller);
}

void DeviceBuffer::ship_and_report_failure(Caller& caller, const FailureHandler& fail) {
    {
        const BlockingScope blocking(caller);
        try {
            return keep_shipping();
        } catch (const cuda::Failure& met) {
            failure.set(LEAVING_FAILED + met.text());
        } catch (const std::bad_alloc&) {
            failure.set(LEAVING_FAILED + std::string("the host is out of memory"));
        } catch (const WriterHasFailed&) {  // which the logger knows
        }
    }
    if (!failure.get().empty())
        fail(failure.get());
    const BlockingScope blocking(caller);
    keep_discarding();
}

void DeviceBuffer::keep_shipping() {
    const cuda::ContextScope scope(context);
    const auto on_end = [this](const std::string& report) { finish_oldest_shipment(report); };
    due = Clock::now() + interval;
    while (true) {
        if (const Shipment* const shipment = wait_for_work())
            shipper.begin(*shipment, on_end);
        else if (!shipper.is_idle())
            shipper.finish_oldest_transfer();
        else
            return;
    }
}

// Kernels that are queued still read their sources and write to their blocks, and only this thread
// can learn of their signals.
void DeviceBuffer::keep_discarding() {
    shipper.abandon();
    {
        const std::lock_guard guard(mutex);
        blocks.take_back_begun_shipments();
    }
    while (const Shipment* const shipment = wait_for_work()) {
        shipment->array->has_ended = true;  // or a host row could take the place of these
        try {
            const cuda::ContextScope scope(context);
            shipper.wait_for_signal(shipment->rows.signal);
        } catch (const cuda::Failure&) {  // a context that has failed runs nothing more
            shipper.abandon();
            signals.note_arrival(shipment->rows.signal);
        }
        finish_oldest_shipment({});
    }
}

// Gives the next shipment. Null if there is none, and transfers are in flight or all has ended.
const Shipment* DeviceBuffer::wait_for_work() {
    std::unique_lock guard(mutex);
    while (true) {
        if (Clock::now() >= due) {
            blocks.dispatch_all(false);
            due = Clock::now() + interval;
        }
        const Shipment* const shipment = blocks.begin_shipment();
        if (shipment || !shipper.is_idle() || is_closing)
            return shipment;
        blocks.has_shipment.wait_until(guard, due);
    }
}

void DeviceBuffer::finish_oldest_shipment(const std::string& report) {
    const std::lock_guard guard(mutex);
    if (!report.empty())
        reports.push_back(report);
    blocks.finish_oldest_shipment();
    ++shipped;
}

void DeviceBuffer::begin_closing(Caller& caller) {
    const Lock lock(caller, *this);
    blocks.dispatch_all(true);
    is_closing = true;
    blocks.has_shipment.notify_one();
}

void DeviceBuffer::close(Caller& caller) {
    Backoff backoff;
    while (!has_stopped)
        backoff.sleep(caller);
    const cuda::ContextScope scope(context);
    {
        const BlockingScope blocking(caller);
        shipper.close();
    }
    // It waits for the events, since after a failure a caller's stream may still write to a block.
    in_flight.close(caller, events);
}
