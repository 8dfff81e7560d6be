#include "device_buffer.h"

#include <nanobind/stl/string.h>

#include "shipper.h"
#include "waiting.h"

using cuda::driver;

DeviceBuffer::DeviceBuffer(SharedBuffer& host, const cuda::Context& context, uintptr_t memory, int64_t size, double interval, int64_t piece_bytes)
    : context(context), size(size), memory(reinterpret_cast<char*>(memory)), interval(std::min(interval, 1e6)),
      downloader(host, piece_bytes), events(context), in_flight(context, host.budget) {
    arena.give(0, size);
    events.take();  // the first ones are made now, and not during a step
}

DeviceChannel& DeviceBuffer::open_channel(Channel& channel, const std::string& name, StepClock clock, const Packing& packing, cuda::Handle finishing_kernel) {
    std::unique_lock guard(mutex, std::defer_lock);
    for (Pause pause; !guard.try_lock();) pause();
    return arrays.emplace_back(channel, name, clock, packing, finishing_kernel);
}

// A new block reaches to the end of the band, so that it takes one transfer for each chunk.
bool DeviceBuffer::place(Claim& claim, bool is_tight) {
    DeviceChannel& array = *claim.array;
    const Source& source = *claim.source;
    if (const Block* block = array.block.get()) {
        const int64_t rows = block->batch.end;
        if (block->source.pitch != source.pitch || block->first_row + rows != claim.first_row || rows + claim.least > block->capacity) dispatch(array, true);
    }
    if (!array.block) {
        const int64_t height = array.channel.layout.height;
        const int64_t wanted = array.operation == Operation::SPIKES ? 4096 : height - claim.first_row % height;
        const int64_t row_bytes = source.pitch + (array.operation == Operation::SUM ? array.kept_pitch : 0);
        const int64_t share = std::min(wanted, size / std::max<int64_t>(4, 2 * arrays.size()) / row_bytes);
        const int64_t capacity = claim.least * (is_tight ? 1 : std::max<int64_t>(1, share / claim.least));
        const int64_t bytes = array.block_bytes(source, capacity), start = arena.take(bytes);
        if (start == Arena::NO_ROOM) return false;
        array.block = std::make_shared<Block>(Block{memory + start, bytes, capacity, claim.first_row, source});
    }
    const Block& block = *array.block;
    claim.target = block.memory + block.batch.end * source.pitch;
    claim.count = std::min(claim.most, block.capacity - block.batch.end);
    return true;
}

bool DeviceBuffer::reserve(Claim* claims, size_t count) {
    const auto place_all = [&](bool is_tight) {
        if (std::all_of(claims, claims + count, [&](Claim& claim) { return place(claim, is_tight); })) return true;
        if (shipments.empty()) dispatch_all(true);
        return false;
    };
    if (place_all(false) || (shipments.empty() && place_all(true))) return true;
    const auto is_anothers = [](const DeviceChannel& array) { return array.block && array.block->reserver != std::this_thread::get_id(); };
    if (!shipments.empty() || std::any_of(arrays.begin(), arrays.end(), is_anothers)) return false;
    // Only this thread's own replays hold memory, so no wait would help.
    int64_t needed = size;
    for (size_t i = 0; i < count; ++i) needed += claims[i].array->block_bytes(*claims[i].source, claims[i].least);
    throw std::invalid_argument(claims->array->name + ": the rows do not fit the GPU's buffer beside the replay that is under way; use buffer_bytes=" + std::to_string(needed));
}

EventRef DeviceBuffer::mark(Stream& stream) {
    const uint64_t id = stream.id();
    auto event = std::find_if(open_events.begin(), open_events.end(), [&](const EventRef& open) { return open->stream_id == id; });
    if (event == open_events.end()) (*(event = open_events.insert(event, events.take())))->stream_id = id;
    driver().cuEventRecord((*event)->handle, stream.handle);
    return *event;
}

// Work that is being captured does not run, and waiting for it would draw `stream` into the capture.
static bool is_apart(const Stream& stream, cuda::Handle other) {
    return other != stream.handle && !cuda::is_capturing(other);
}

void DeviceBuffer::follow(const Stream& stream, const Streams& others) {
    for (const cuda::Handle other : others) {
        if (!is_apart(stream, other)) continue;
        const EventRef queued = events.take();
        driver().cuEventRecord(queued->handle, other);
        driver().cuStreamWaitEvent(stream.handle, queued->handle, 0);
    }
}

void DeviceBuffer::hold_back(const Streams& others, const Stream& stream, const EventRef& end) {
    for (const cuda::Handle other : others)
        if (is_apart(stream, other)) driver().cuStreamWaitEvent(other, end->handle, 0);
}

void DeviceBuffer::commit(const Claim& claim, uint64_t own_serial, const EventRef& end, const Gate* gate) {
    Block& block = *claim.array->block;
    Batch& batch = block.batch;
    // A miss stays in the gate, so of two replays with no row in between the later one tells of both.
    if (gate && !batch.replays.empty() && batch.replays.back().first == batch.end && batch.replays.back().gate == gate) batch.replays.pop_back();
    if (gate) batch.replays.push_back({batch.end, gate, uint32_t(own_serial)});
    if (batch.first == batch.end) batch.first_serial = own_serial;
    batch.last_serial = own_serial, batch.end += claim.count, claim.array->unshipped += claim.count;
    const auto earlier = std::find_if(batch.events.begin(), batch.events.end(), [&](const EventRef& event) { return event->stream_id == end->stream_id; });
    if (earlier == batch.events.end()) batch.events.push_back(end);
    else if (*earlier != end) *earlier = end;
    if (batch.end == block.capacity) dispatch(*claim.array, true);
}

// Hands the rows so far to the shipping thread. The block takes more unless this `is_last`.
void DeviceBuffer::dispatch(DeviceChannel& array, bool is_last) {
    const std::shared_ptr<Block> block = array.block;
    if (!block) return;
    if ((is_last &= block->reserver == std::thread::id())) array.block.reset();
    const int64_t end = block->batch.end;
    if (block->batch.events.empty() && !is_last) return;
    if (block->batch.events.empty() && !block->is_in_use) return free(*block);
    block->is_in_use = true;
    shipments.push_back({&array, block, std::exchange(block->batch, Batch{end, end}), is_last}), ++dispatched;
    open_events.clear();  // or the transfer would wait for later steps too
    news.notify_one();
}

void DeviceBuffer::dispatch_all(bool is_last) {
    for (DeviceChannel& array : arrays) dispatch(array, is_last);
}

void DeviceBuffer::hurry(DeviceChannel& array) {
    const Section section(*this);
    dispatch(array, false);
}

void DeviceBuffer::retire(Held& latest, bool stays_anyway) {
    if (latest.owner) in_flight.add(std::move(latest.end), stays_anyway ? 0 : latest.size, std::move(latest.owner));
}

void DeviceBuffer::retire_all() {
    for (DeviceChannel& array : arrays) retire(array.latest, false);
}

void DeviceBuffer::hold(DeviceChannel& array, const Held& source) {
    Held& latest = array.latest;
    if (!latest.owner.is(source.owner) || latest.end->stream_id != source.end->stream_id) retire(latest, latest.storage == source.storage);
    latest = source, holder = std::this_thread::get_id();
}

void DeviceBuffer::let_go() {
    if (!in_flight.is_worth_a_look()) return;
    {
        const Section section(*this);
        open_events.clear();  // so that they happen at last
    }
    in_flight.drop_finished();
}

void DeviceBuffer::drain() {
    int64_t last;
    {
        const Section section(*this);
        dispatch_all(false), last = dispatched;
    }
    for (Pause pause; shipped < last && !has_stopped;) pause();
    if (has_stopped || holder != std::this_thread::get_id()) return;  // PyCUDA frees in no other thread
    retire_all();
    in_flight.drop_finished();
}

void DeviceBuffer::keep_shipping() {
    const cuda::Scope scope(context);
    const auto now = std::chrono::steady_clock::now;
    std::unique_lock guard(mutex);
    for (auto due = now() + interval; !is_closing || !shipments.empty();) {
        if (now() >= due) dispatch_all(false), due = now() + interval;
        if (shipments.empty()) {
            news.wait_until(guard, due);
            continue;
        }
        const Shipment& shipment = shipments.front();
        guard.unlock();
        const std::string report = ship(shipment, downloader);
        guard.lock();
        if (!report.empty()) reports.push_back(report);
        if (shipment.is_last) free(*shipment.block);
        shipment.array->unshipped -= shipment.batch.end - shipment.batch.first;
        shipments.pop_front(), ++shipped;
    }
}

// Only the first call does anything.
void DeviceBuffer::ship_until_closed(nb::handle fail) {
    if (has_started.exchange(true)) return;
    const nb::object self = nb::find(this);  // so a forked child never destroys a mutex that is in use
    const std::shared_ptr<void> at_the_end(nullptr, [this](void*) { has_stopped = true; });
    try {
        nb::gil_scoped_release released;
        keep_shipping();
    } catch (const cuda::Failure& failure) {
        fail(failure.call, failure.code);
    } catch (const std::bad_alloc&) {
        fail("the host is out of memory", 0);
    } catch (const WriterHasFailed&) {
    }
}

void DeviceBuffer::begin_closing() {
    const Section section(*this);
    dispatch_all(true), is_closing = true;
    news.notify_one();
}

// It can be called again if it is interrupted.
void DeviceBuffer::close() {
    for (Pause pause; !has_stopped;) pause();
    const cuda::Scope scope(context);
    {
        nb::gil_scoped_release released;
        downloader.close();
    }
    retire_all();
    in_flight.close(events);  // after a failure, a caller's stream may still write to a block
}

std::string DeviceBuffer::take_report() {
    const Section section(*this);
    if (reports.empty()) return {};
    const std::string report = reports.front();
    return reports.pop_front(), report;
}

void bind_device_buffer(nb::module_& module) {
    nb::class_<DeviceBuffer>(module, "DeviceBuffer")
        .def(nb::init<SharedBuffer&, const cuda::Context&, uintptr_t, int64_t, double, int64_t>(), nb::keep_alive<1, 2>())
        .def("ship_until_closed", &DeviceBuffer::ship_until_closed)
        .def("drain", &DeviceBuffer::drain)
        .def("take_report", &DeviceBuffer::take_report)
        .def("begin_closing", &DeviceBuffer::begin_closing)
        .def("close", &DeviceBuffer::close);
    // For the benchmark of a transfer.
    nb::class_<Downloader>(module, "Downloader")
        .def(nb::init<const SharedBuffer&, int64_t>(), nb::keep_alive<1, 2>())
        .def("to_band", [](Downloader& self, uintptr_t rows, const BandLayout& layout, nb::handle slot) {
            const DeviceRows band{reinterpret_cast<char*>(rows), layout.height, layout.row_bytes, layout.row_bytes};
            self.to_band(band, layout, View(slot, PyBUF_WRITABLE).data(), 0);
        })
        .def("is_all_pinned", &Downloader::is_all_pinned)
        .def("close", &Downloader::close);
}
