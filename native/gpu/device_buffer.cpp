#include "gpu/device_buffer.h"

#include "gpu/shipper.h"

constexpr double LONGEST_INTERVAL = 1e6;  // a longer one could overflow the clock

DeviceBuffer::DeviceBuffer(const SharedBuffer& host, const cuda::Context& context, char* memory,
                           int64_t size, double interval, int64_t piece_bytes)
    : context(context),
      size(size),
      interval(std::min(interval, LONGEST_INTERVAL)),
      downloader(host, piece_bytes),
      events(context),
      in_flight(context, host.budget()),
      order(events),
      blocks(memory, size, order) {
    events.take();  // the first ones are made now, and not during a step
}

DeviceChannel& DeviceBuffer::open_channel(Caller& caller, Channel& channel, DeviceArraySpec spec) {
    const Lock lock(caller, *this);
    return blocks.open_channel(channel, std::move(spec));
}

void DeviceBuffer::drop_read_sources(Caller& caller) {
    if (!in_flight.is_worth_a_look())
        return;
    {
        const Lock lock(caller, *this);
        order.freeze_events();  // so that they happen at last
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

void DeviceBuffer::ship_and_report_failure(Caller& caller, const FailureHandler& fail) {
    try {
        const BlockingScope blocking(caller);
        keep_shipping();
    } catch (const cuda::Failure& failure) {
        fail(failure.call, failure.code);
    } catch (const std::bad_alloc&) {
        fail("the host is out of memory", 0);
    } catch (const WriterHasFailed&) {  // which the logger knows
    }
}

void DeviceBuffer::keep_shipping() {
    using Clock = std::chrono::steady_clock;
    const cuda::ContextScope scope(context);
    std::unique_lock guard(mutex);
    auto due = Clock::now() + interval;
    while (!is_closing || blocks.oldest_shipment()) {
        if (Clock::now() >= due) {
            blocks.dispatch_all(false);
            due = Clock::now() + interval;
        }
        const Shipment* const shipment = blocks.oldest_shipment();
        if (!shipment) {
            blocks.has_shipment.wait_until(guard, due);
            continue;
        }
        guard.unlock();
        const std::string report = ship(*shipment, downloader);
        guard.lock();
        if (!report.empty())
            reports.push_back(report);
        blocks.finish_oldest_shipment();
        ++shipped;
    }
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
        downloader.close();
    }
    // It waits for the events, since after a failure a caller's stream may still write to a block.
    in_flight.close(caller, events);
}
