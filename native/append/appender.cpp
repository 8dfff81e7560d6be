#include "append/appender.h"

#include <unistd.h>

#include "append/device_plan.h"

constexpr int64_t WORTH_LETTING_OTHERS_RUN = 256 << 10;  // bytes to read
constexpr int64_t BYTES_BETWEEN_SIGNALS = 32 << 20;

Appender::Appender(ArrayObject object, Channel& channel, std::string name, StepClock clock,
                   Packing packing)
    : object(object),
      channel(channel),
      name(std::move(name)),
      clock(clock),
      packing(std::move(packing)),
      skipped_rows(next_row() - channel.rows()) {
    require(!channel.status.is_released, "the logger is closed");
}

RowForm Appender::prepare(RowForm form) const {
    form.layout.divisor = 1;  // a sum is divided when it is finished
    if (!form.is_on_device) {
        packer.prepare(form);
        return form;
    }
    const DeviceChannel& on_device = *device_channel;
    prepare_for_device(form, packing, on_device.spec);
    const int64_t needed = on_device.block_bytes(form.layout, 1);
    if (needed > device->size)
        refuse_row("one row needs buffer_bytes=" + std::to_string(needed) +
                   " or more on the device, not " + std::to_string(channel.budget()));
    return form;
}

// An array has one way through the device, or its rows could overtake each other.
void Appender::use_device(Caller& caller, DeviceBuffer& buffer, const int64_t* selected,
                          const double* weights, cuda::Handle finishing_kernel) {
    require_open(caller);
    if (device_channel)
        return;
    const auto guard = lock_while_open(caller);
    if (device_channel)
        return;
    require(!windows || device_windows, "the windows have no kernel");
    const int64_t packed_bytes =
        windows ? windows->windowing.values * packing.kept.size : channel.layout.row_bytes;
    DeviceArraySpec spec{name,
                         clock,
                         packing.operation,
                         packing.kept_columns(),
                         packing.kept_columns() * packing.members,
                         pitch_with_mark(packed_bytes, packing.overflow_mark),
                         selected,
                         weights,
                         packing.divisor,
                         finishing_kernel,
                         packing.overflow_mark,
                         overflow_fault(),
                         packing.given_columns,
                         has_spikes() ? packing.selected : std::vector<int64_t>()};
    spec.windows = device_windows;
    device = &buffer;
    device_channel = &buffer.open_channel(caller, channel, std::move(spec));
}

KeptSteps Appender::kept_among_next(int64_t count) const {
    const int64_t before = steps();
    const int64_t row = clock.rows_after(before);
    const int64_t rows = clock.rows_after(before + count) - row;
    if (!rows)
        return {0, 0, 1};
    const int64_t first = clock.step_of(row) - 1 - before;
    return {first, first + (rows - 1) * clock.every + 1, rows == 1 ? 1 : clock.every};
}

// ---- Whether a call may go on

// The first check comes before the lock, which in a forked child may be another thread's for ever.
std::unique_lock<ArrayLock> Appender::lock_while_open(Caller& caller) {
    require_open(caller);
    lock.lock(caller);
    std::unique_lock guard(lock, std::adopt_lock);
    require_open(caller);
    return guard;
}

void Appender::wait_for_other_calls(Caller& caller) {
    lock.lock(caller);
    lock.unlock();
}

// Unlike `require_open`, it lets a call that has begun end while another thread waits to close.
void Appender::require_usable(Caller& caller) const {
    const DeviceChannel* const on_device = device_channel;
    const bool has_ended_on_device = on_device && (device->is_closing || on_device->has_ended);
    if (channel.status.has_failed || channel.status.is_released || has_ended_on_device)
        refuse(caller);
    if (is_replaying)
        throw std::runtime_error(name + " takes no other steps inside the `replay` of its probe");
}

void Appender::refuse(Caller& caller) const {
    const DeviceChannel* const on_device = device_channel;
    const std::string own_reason = on_device && on_device->has_ended ? on_device->end_reason : "";
    caller.refuse(object, own_reason);
    throw std::runtime_error(own_reason.empty() ? name + ": the logger takes no rows" : own_reason);
}

void Appender::refuse_row(const std::string& fault) const {
    throw std::invalid_argument(name + ": " + fault);
}

void Appender::refuse_capture(const cuda::Stream& stream) const {
    if (cuda::is_capturing(stream.handle))
        throw std::runtime_error(name + ": " + CAPTURE_ADVICE);
}

std::string Appender::overflow_fault() const {
    const ValueType stored = windows ? windows->windowing.kept : packing.kept;
    return "a value is outside the range of store_as=" + stored.name();
}

// ---- Steps with rows

// `flatten` inlines all that it calls in this file, which saves a step some nanoseconds.
[[gnu::flatten]] void Appender::take(Caller& caller, const GivenSteps& given) {
    const auto guard = lock_while_open(caller);
    if (!given.after_step && (given.count > 1 || is_held()))
        check_and_begin(caller, given);
    int64_t own_steps = 0;
    const auto done = [&] { return given.after_step ? steps() - *given.after_step : own_steps; };
    Backoff backoff;
    while (done() < given.count) {
        require_usable(caller);
        const int64_t passed = take_some(caller, given, done());
        channel.count_steps(passed);
        own_steps += passed;
        if (!passed) {
            channel.wait_for_room(caller, backoff);
        } else if (done() < given.count) {
            caller.hear_signals();
            backoff = Backoff();
        }
    }
    finish_step(caller);
    if (given.device)
        device->drop_read_sources(caller);
}

// So that a bad value or a capture stops the call before anything has changed.
void Appender::check_and_begin(Caller& caller, const GivenSteps& given) {
    check_rows(caller, given.rows);
    if (given.device && is_held())
        device->context.run([&] { refuse_capture(given.device->stream); });
    begin_steps(caller, given.count);
}

// Of the steps after the first `done`, as many as need no wait. Returns that number.
int64_t Appender::take_some(Caller& caller, const GivenSteps& given, int64_t done) {
    const int64_t left = given.count - done;
    const int64_t row = next_row();
    const int64_t kept = clock.rows_after(steps() + left) - row;
    if (!kept) {
        if (given.device)
            device->context.run([&] { refuse_capture(given.device->stream); });
        return left;
    }
    const int64_t unkept_first = clock.step_of(row) - 1 - steps();
    const int64_t index =
        given.after_step ? row - clock.rows_after(*given.after_step) : done + unkept_first;
    const int64_t needed_rows = given.after_step ? index + kept : given.count;
    require(index >= 0 && needed_rows <= given.rows.count, "the rows do not match the steps");
    if (!is_ready(caller, given.device))
        return 0;

    const int64_t stride = given.rows.stride * (given.after_step ? 1 : clock.every);
    const Rows rows{given.rows.form, given.rows[index], kept, stride, given.rows.indices};
    const int64_t taken =
        given.device ? take_from_device(caller, rows, *given.device) : take_from_host(caller, rows);
    if (taken == kept)
        return left;
    return taken ? unkept_first + (taken - 1) * clock.every + 1 : 0;
}

// Whether all that must come before the next kept row is in the channel, and a host row has room.
bool Appender::is_ready(Caller& caller, bool for_device) {
    if (!spikes.put())
        return false;
    if (for_device)
        return true;
    DeviceChannel* const on_device = device_channel;
    if (on_device && on_device->unshipped_rows) {
        device->ship_soon(caller, *on_device);
        return false;
    }
    if (on_device && on_device->has_ended)
        return false;
    if (on_device && windows)
        fetch_totals(caller);
    return has_spikes() || channel.room();
}

// ---- Rows on a GPU

RoomRequest Appender::room_request(const RowForm& form, int64_t least_rows,
                                   int64_t most_rows) const {
    // A block of spikes or of windows has consecutive steps. Any other takes rows across a gap.
    const int64_t first_row = windows        ? std::min(std::max(steps(), clock.start), clock.stop)
                              : has_spikes() ? next_row()
                                             : next_row() - skipped_rows;
    return {device_channel, &form, first_row, least_rows, most_rows};
}

void Appender::queue_snapshot(const Rows& rows, const RoomRequest& room, LaunchTag tag,
                              cuda::Handle stream) const {
    const RowForm& form = rows.form;
    const RowLayout& layout = form.layout;
    if (!form.kernel) {
        cuda::driver().cuMemcpyDtoDAsync_v2(room.target, rows.first, room.rows * layout.pitch,
                                            stream);
    } else if (form.spikes == SpikeForm::INDICES) {
        const IndicesJob job{rows.first,
                             layout.column_stride,
                             rows.indices.count,
                             rows.indices.length,
                             uint32_t(packing.given_columns),
                             reinterpret_cast<int32_t*>(room.target),
                             tag};
        cuda::launch(form.kernel, layout.groups, 1, GROUP, stream, &job);
    } else {
        const RowsJob job{rows.first, room.rows, rows.stride, room.target, tag, layout};
        cuda::launch(form.kernel, layout.groups, room.rows, GROUP, stream, &job);
    }
}

// Takes as many as one block has room for, which may be none.
int64_t Appender::take_from_device(Caller& caller, const Rows& rows, const DeviceAccess& access) {
    const RowForm& form = rows.form;
    const bool takes_one_call = form.kernel || rows.stride == form.layout.pitch;
    RoomRequest room = room_request(form, 1, takes_one_call ? rows.count : 1);
    const int64_t groups = form.kernel ? form.layout.groups : 0;
    const auto write = [&](LaunchTag tag) {
        queue_snapshot(rows, room, tag, access.stream.handle);
    };
    const DeviceBuffer::Lock locked(caller, *device);
    const auto queue = [&]() -> int64_t {
        refuse_capture(access.stream);
        return device->queue(locked, &room, 1, access, groups, write) ? room.rows : 0;
    };
    return form.kernel ? device->context.run_launching(queue) : device->context.run(queue);
}

// ---- Rows on the host

// Takes at least one row, once the array is ready.
int64_t Appender::take_from_host(Caller& caller, const Rows& rows) {
    const int64_t size = rows.form.bytes_read() * packing.electrodes();  // as a measure of work
    Rows part = rows;
    if (part.count > 1)
        part.count = std::clamp<int64_t>(BYTES_BETWEEN_SIGNALS / size, 1, part.count);
    if (!has_spikes() && !windows)
        part.count = std::min(part.count, channel.room());
    std::optional<BlockingScope> blocking;
    if (part.count * size >= WORTH_LETTING_OTHERS_RUN)
        blocking.emplace(caller);
    if (windows)
        return put_into_windows(part);
    return has_spikes() ? put_spikes(part) : put_values(part);
}

// Both stop before a bad row, and throw if that is the first.
int64_t Appender::put_values(const Rows& rows) {
    const RowForm& form = rows.form;
    const bool is_stored_as_given =
        packing.operation == Operation::GATHER && !form.convert && form.is_dense();
    if (is_stored_as_given && rows.stride == form.bytes_read())
        return channel.put(rows.first, rows.count);
    int64_t done = 0;
    for (; done < rows.count; ++done) {
        const char* const packed = packer.pack(form, rows[done]);
        if (!packed)
            break;
        channel.put(packed, 1);
    }
    if (!done)
        refuse_row(overflow_fault());
    return done;
}

int64_t Appender::put_spikes(const Rows& rows) {
    const int64_t first = next_row();
    int64_t done = 0;
    for (; done < rows.count && !spikes.is_plenty(); ++done) {
        spikes.begin_step(clock.step_of(first + done));
        const Fault fault = packer.find_spikes(rows.form, rows[done], spikes);
        if (fault && !done)
            refuse_row(fault);
        if (fault)
            break;
        spikes.end_step(first + done + 1);
    }
    spikes.put();
    return done;
}

void Appender::check_rows(Caller& caller, const Rows& rows) {
    require_open(caller);
    lock.lock(caller);
    const std::lock_guard guard(lock, std::adopt_lock);
    if (windows && windows->windowing.overflow_mark && !rows.form.is_on_device &&
        wait_for_totals(caller))
        return check_windows(rows, std::max(steps(), held_until.load()));
    const bool has_counts =
        has_spikes() && rows.form.type.kind != 'b' && rows.form.type.kind != ValueType::BITS;
    if (rows.form.is_on_device || !(has_counts || packing.overflow_mark))
        return;
    const int64_t first_step = std::max(steps(), held_until.load()) + 1;
    for (int64_t row = 0; row < rows.count; ++row)
        if (clock.keeps(first_step + row))
            check_next_row(rows.form, rows[row]);
}

// Spikes are left as the events of a step that has begun, for `take_checked_row`.
void Appender::check_next_row(const RowForm& form, const char* row) {
    if (has_spikes()) {
        spikes.begin_step(clock.step_of(next_row()));
        const Fault fault = packer.find_spikes(form, row, spikes);
        if (fault)
            refuse_row(fault);
    } else if (windows) {
        check_windows({form, row, 1, 0}, steps());
    } else if (packing.overflow_mark && !packer.pack(form, row)) {
        refuse_row(overflow_fault());
    }
}

[[gnu::flatten]] void Appender::take_checked_row(Caller& caller, const RowForm& form,
                                                 const char* row) {
    if (has_spikes()) {
        spikes.end_step(next_row() + 1);
        spikes.put();
    } else {
        take_from_host(caller, {form, row, 1, 0});
    }
}

// ---- Steps without rows

bool Appender::take_events(Caller& caller, std::vector<GivenSpike> given, int64_t count,
                           std::optional<int64_t> after_step) {
    const auto guard = lock_while_open(caller);
    turn_positions_into_columns(given);
    if (!std::is_sorted(given.begin(), given.end()))
        std::sort(given.begin(), given.end());
    prepare_for_events(caller, count);
    const int64_t before = steps();
    if (after_step && *after_step != before)
        return false;
    spikes.begin_step(before + 1);
    for (const auto& [step, column] : given)
        if (column != ColumnFinder::LEFT_OUT && clock.keeps(before + step))
            spikes.add_events(before + step, column, 1);
    spikes.end_step(clock.rows_after(before + count));
    spikes.put();
    channel.count_steps(count);
    finish_step(caller);
    return true;
}

bool Appender::take_records(Caller& caller, std::string_view records, int64_t count,
                            int64_t after_step) {
    const auto guard = lock_while_open(caller);
    require(records.size() % channel.layout.row_bytes == 0, "the events are not whole");
    prepare_for_events(caller, count);
    if (after_step != steps())
        return false;
    spikes.add_records(records, clock.rows_after(after_step + count));
    spikes.put();
    channel.count_steps(count);
    finish_step(caller);
    return true;
}

void Appender::prepare_for_events(Caller& caller, int64_t count) {
    if (count)
        begin_steps(caller, count);
    for (Backoff backoff;; channel.wait_for_room(caller, backoff)) {
        require_usable(caller);
        if (is_ready(caller, false))
            return;
    }
}

void Appender::turn_positions_into_columns(std::vector<GivenSpike>& given) {
    for (GivenSpike& spike : given) {
        const int64_t position = spike.second;
        if (position < 0 || position >= packing.given_columns)
            refuse_row("the index " + std::to_string(position) + " is out of range for its " +
                       std::to_string(packing.given_columns) + " neurons");
        spike.second = column_finder.column_at(position);
    }
}

void Appender::finish_step(Caller& caller) {
    if (!spikes.is_waiting())
        return;
    caller.note_counted_step();
    lock.lock(caller);
    const std::lock_guard guard(lock, std::adopt_lock);
    for (Backoff backoff; spikes.is_waiting(); channel.wait_for_room(caller, backoff)) {
        require_usable(caller);
        if (spikes.put())
            return;
    }
}

// The writer reads the notes after the counts, so it never sees a step behind a gap that it does
// not know.
void Appender::skip(Caller& caller, int64_t last, int notes) {
    const auto guard = lock_while_open(caller);
    if (last == steps() && !has_open_window())
        return;
    require_usable(caller);
    if (last < steps())
        return;
    const std::string note = "[\"gap\"," + std::to_string(channel.number) + "," +
                             std::to_string(steps()) + "," + std::to_string(last) + "]\n";
    // The file is memory.
    if (write(notes, note.data(), note.size()) != ssize_t(note.size()))
        throw std::bad_alloc();
    skipped_rows += clock.rows_after(last) - next_row();
    if (windows)
        clock.start = start_after_cut(last);
    channel.count_steps(last - steps());
}
