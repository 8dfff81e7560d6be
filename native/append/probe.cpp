#include "append/probe.h"

#include <algorithm>

static bool comes_first(const Probe::Input& one, const Probe::Input& other) {
    return one.array->channel.number < other.array->channel.number;
}

Probe::Probe(std::vector<Input> given) : inputs(std::move(given)) {
    require(!inputs.empty(), "a probe needs an array");
    std::sort(inputs.begin(), inputs.end(), comes_first);
    for (const Input& input : inputs)
        if (input.form.is_on_device)
            device_inputs.push_back(&input);
    require_room(
        1, "one sample of these " + std::to_string(device_inputs.size()) + " arrays on the GPU");
}

std::vector<Appender*> Probe::arrays() const {
    std::vector<Appender*> found;
    for (const Input& input : inputs)
        found.push_back(input.array);
    return found;
}

// For the samples that keep the most rows, so that the first replay is refused and not a later one.
void Probe::require_room(int64_t samples, const std::string& what) const {
    if (device_inputs.empty())
        return;
    int64_t needed = 0;
    for (const Input* input : device_inputs) {
        const Appender& array = *input->array;
        const int64_t most = (samples - 1) / array.clock.every + 1;
        const int64_t left = array.clock.rows_after(array.clock.stop) - array.next_row();
        const int64_t rows = std::clamp<int64_t>(left, 1, most);
        needed += array.device_channel.load()->block_bytes(input->form.layout, rows);
    }
    const Appender& any = *device_inputs[0]->array;
    if (needed > any.device->size)
        throw std::invalid_argument(what + " needs buffer_bytes=" + std::to_string(needed) +
                                    " or more, not " + std::to_string(any.channel.budget()));
}

ProbeTablesImage Probe::tables_to_upload() const {
    std::vector<ProbeArray> arrays;
    for (const Input* input : device_inputs) {
        const uint32_t every = std::min<int64_t>(input->array->clock.every, UINT32_MAX);
        arrays.push_back({input->row, input->kind, 0, every, input->form.layout});
    }
    return ProbeTablesImage(std::move(arrays));
}

void Probe::use_device(char* uploaded, Kernels compiled, OwnerRef owner) {
    const int64_t arrays = device_inputs.size();
    require(arrays && arrays <= compiled.most_arrays, "the kernel does not fit the probe");
    device = device_inputs[0]->array->device;
    kernels = compiled;
    const ProbeTablesImage image = tables_to_upload();
    tables = image.at(uploaded);
    arguments = SampleArguments(image.described(), kernels.most_arrays);
    sources = std::move(owner);
}

// The first check comes before the locks, as in Appender::lock_while_open.
Probe::ArrayLocks::ArrayLocks(Caller& caller, const Probe& probe) : inputs(probe.inputs) {
    probe.require_open(caller);
    try {
        for (; locked < inputs.size(); ++locked)
            inputs[locked].array->lock.lock(caller);
        probe.require_open(caller);
    } catch (...) {
        unlock();
        throw;
    }
}

void Probe::ArrayLocks::unlock() {
    for (; locked; --locked)
        inputs[locked - 1].array->lock.unlock();
}

// Nothing counts until every array has room and every row is known to be good.
[[gnu::flatten]] void Probe::sample(Caller& caller, const ProbeStreams& streams) {
    const ArrayLocks locks(caller, *this);
    if (is_held() && !is_capturing(streams))
        check_and_begin(caller, 1);
    for (Backoff backoff;; first().channel.wait_for_room(caller, backoff)) {
        const Outcome outcome = try_sample(caller, streams);
        if (outcome == Outcome::CAPTURING)
            return capture_sample(caller, *streams.own);
        if (outcome == Outcome::QUEUED)
            break;
    }
    for (const Input& input : inputs) {
        Appender& array = *input.array;
        if (!input.form.is_on_device && array.keeps_next_step())
            array.take_checked_row(caller, input.form, input.row);
        array.channel.count_steps(1);
    }
    for (const Input& input : inputs)
        input.array->finish_step(caller);
    if (device)
        device->drop_read_sources(caller);
    report_news(caller);
}

bool Probe::is_held() const {
    return std::any_of(inputs.begin(), inputs.end(),
                       [](const Input& input) { return input.array->is_held(); });
}

bool Probe::is_capturing(const ProbeStreams& streams) const {
    return device && device->context.run([&] { return cuda::is_capturing(streams.own->handle); });
}

// So that whatever would refuse the steps stops the call before anything has changed.
void Probe::check_and_begin(Caller& caller, int64_t steps) {
    are_ready(caller, false);
    for (const Input& input : inputs)
        input.array->check_rows(caller, {input.form, input.row, 1, 0});
    for (const Input& input : inputs)
        input.array->begin_steps(caller, steps);
}

// Throws if one of the arrays can take no step at all.
bool Probe::are_ready(Caller& caller, bool for_replay) {
    caller.require_unmoved_sources();
    bool are_all_ready = true;
    for (const Input& input : inputs) {
        Appender& array = *input.array;
        array.require_usable(caller);
        if (array.trial_members.load(std::memory_order_relaxed))
            array.refuse_row(WHOLE_BATCH_ADVICE);
        if (for_replay || array.keeps_next_step())
            are_all_ready &= array.is_ready(caller, input.form.is_on_device);
    }
    return are_all_ready;
}

// Checks the rows on the host, and queues the reads of those on the GPU.
Probe::Outcome Probe::try_sample(Caller& caller, const ProbeStreams& streams) {
    if (!are_ready(caller, false))
        return Outcome::NO_ROOM;
    for (const Input& input : inputs)
        if (!input.form.is_on_device && input.array->keeps_next_step())
            input.array->check_next_row(input.form, input.row);
    return device ? sample_on_device(caller, streams) : Outcome::QUEUED;
}

Probe::Outcome Probe::sample_on_device(Caller& caller, const ProbeStreams& streams) {
    rooms.clear();
    for (const Input* input : device_inputs)
        if (input->array->keeps_next_step())
            rooms.push_back(input->array->room_request(input->form, 1, 1));
    const DeviceBuffer::Lock locked(caller, *device);
    const OwnerRef none;  // such a caller's handle keeps the sources alive until the logger closes
    const OwnerRef& owner = caller.may_hold_objects() ? sources : none;
    const auto queue = [&] { return queue_sample(locked, streams, owner); };
    return rooms.empty() ? device->context.run(queue) : device->context.run_launching(queue);
}

Probe::Outcome Probe::queue_sample(const DeviceBuffer::Lock& locked, const ProbeStreams& streams,
                                   const OwnerRef& owner) {
    cuda::Stream& stream = *streams.own;
    if (cuda::is_capturing(stream.handle))
        return Outcome::CAPTURING;
    if (rooms.empty())
        return Outcome::QUEUED;
    const auto write = [&](LaunchTag tag) {
        aim_at_rooms();
        launch_sample(stream, 0, tag);
    };
    const DeviceAccess access{stream, streams.others, owner};
    const bool has_room =
        device->queue(locked, rooms.data(), rooms.size(), access, tables.groups, write);
    return has_room ? Outcome::QUEUED : Outcome::NO_ROOM;
}

// Fills in the targets. The rooms are in the order of the arrays, less those that have none.
void Probe::aim_at_rooms() {
    auto room = rooms.begin();
    for (size_t number = 0; number < device_inputs.size(); ++number) {
        const bool has_room =
            room != rooms.end() && room->array == device_inputs[number]->array->device_channel;
        arguments.aim(number, has_room ? room->target : nullptr);
        if (has_room)
            ++room;
    }
}

void Probe::launch_sample(const cuda::Stream& stream, uint64_t capture, LaunchTag tag) {
    const cuda::Handle kernel = capture ? kernels.take_sample_in_graph : kernels.take_sample;
    cuda::launch(kernel, tables.groups, 1, GROUP, stream.handle,
                 arguments.with({tables, capture, tag}));
}
