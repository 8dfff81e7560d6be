#include "appender.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

namespace {

constexpr int64_t WORTH_RELEASING_THE_GIL = 256 << 10;  // bytes to read
constexpr int64_t BYTES_BETWEEN_SIGNALS = 32 << 20;

int64_t bytes_read(const RowForm& form) { return form.source.columns * form.source.inner * form.type.size; }

// Looking a name up by an interned string spares making and hashing one.
#define NAME(text) ([] { static PyObject* const name = PyUnicode_InternFromString(text); return name; }())

// Null after an ordinary error, which Python meets again when it checks the row.
nb::object attribute(nb::handle owner, PyObject* name) {
    nb::object found = nb::steal(PyObject_GetAttr(owner.ptr(), name));
    if (!found && !PyErr_ExceptionMatches(PyExc_Exception)) throw nb::python_error();
    if (!found) PyErr_Clear();
    return found;
}

bool is_same(nb::handle one, nb::handle other) { return one.is(other) || (one && other && one.equal(other)); }

}  // namespace

Appender::Appender(Channel& channel, std::string name, StepClock clock, Packing packing)
    : channel(channel), name(name), clock(clock), packing(std::move(packing)) {
    require(!channel.buffer.is_released(), "the logger is closed");
    steps = channel.counters.steps;
    skipped_rows = next_row() - channel.counters.rows;
}

RowForm Appender::describe(RowForm form) const {
    form.source.divisor = 1;
    if (!form.is_on_device) return packer.prepare(form), form;
    form.source.selected = selected_on_device, form.source.weights = weights_on_device;
    form.source.overflow_mark = packing.overflow_mark;
    plan_groups(form.source, packing.operation, form.type, on_device->kept_pitch);
    if (const int64_t needed = on_device->block_bytes(form.source, 1); needed > device->size)
        throw std::invalid_argument(name + ": one row needs buffer_bytes=" + std::to_string(needed) + " or more on the device, not " + std::to_string(channel.buffer.budget));
    return form;
}

void Appender::use_device(DeviceBuffer& buffer, uintptr_t selected, uintptr_t weights, uintptr_t finishing_kernel) {
    require_open();
    // Opening may pause, and another thread's first row may come meanwhile. An array has one way, or its rows could overtake each other.
    DeviceChannel* const opened = on_device ? on_device : &buffer.open_channel(channel, name, clock, packing, cuda::Handle(finishing_kernel));
    if (!on_device) on_device = opened, device = &buffer;
    selected_on_device = reinterpret_cast<int64_t*>(selected), weights_on_device = reinterpret_cast<double*>(weights);
}

void Appender::know_host_row(nb::object form, nb::handle row) {
    require(nb::isinstance<RowForm>(form) && row.type().is(nb::module_::import_("numpy").attr("ndarray")), "this is no form and plain NumPy array");
    const NumpyArray& array = NumpyArray::of(row);
    known_host_row = {form, nb::borrow(row.type()), nb::borrow(array.dtype), {array.shape, array.shape + array.ndim}, {array.strides, array.strides + array.ndim}};
}

void Appender::release() { known_host_row = {}, known_device_row.reset(), last_stream.forget(); }

void Appender::refuse() const {
    nb::find(this).attr("refuse")(on_device && on_device->has_ended ? on_device->end_reason : "");
    throw std::logic_error("a row was refused for no reason");
}

// This comes before the turn, which in a forked child may be another thread's for ever.
void Appender::require_open() const {
    if (!channel.buffer.is_open) refuse();
}

// A call that has begun may end while another thread waits to close the logger.
void Appender::require_usable() const {
    if (channel.buffer.has_failed || channel.buffer.is_released() || (device && (device->is_closing || on_device->has_ended))) refuse();
    if (is_replaying) throw std::runtime_error(name + " takes no other steps inside the `replay` of its probe");
}

void Appender::refuse_capture(const Stream& stream) const {
    if (cuda::is_capturing(stream.handle)) throw std::runtime_error(name + ": " + CAPTURE_ADVICE);
}

void Appender::count(int64_t more) { channel.counters.steps.store(steps += more, std::memory_order_release); }

// Whether all that must come before the next kept row is in the channel.
bool Appender::is_ready(bool from_device) {
    if (!spikes.put()) return false;
    if (from_device) return true;
    if (on_device && on_device->unshipped) return device->hurry(*on_device), false;
    return !(on_device && on_device->has_ended) && (packing.operation == Operation::SPIKES || channel.room());
}

// Spikes are left as the events of a step that has begun.
void Appender::check_row(const RowForm& form, const char* row) {
    if (packing.operation == Operation::SPIKES) {
        spikes.begin_step(clock.step_of(next_row()));
        if (const char* fault = packer.find_spikes(form, row, spikes)) throw std::invalid_argument(name + ": " + fault);
    } else if (packing.overflow_mark && !packer.pack(form, row)) {
        throw std::invalid_argument(name + ": " + packing.overflow_fault());
    }
}

void Appender::check_rows(const Rows& rows) {
    require_open();
    const std::lock_guard guard(turn);
    const bool has_counts = packing.operation == Operation::SPIKES && rows.form.type.kind != 'b';
    if (rows.form.is_on_device || !(has_counts || packing.overflow_mark)) return;
    for (int64_t row = 0; row < rows.count; ++row)
        if (clock.keeps(next_step() + row)) check_row(rows.form, rows[row]);
}

// Takes at least one row, once the array is ready.
int64_t Appender::take_from_host(const Rows& rows, bool is_checked) {
    const RowForm& form = rows.form;
    const int64_t size = bytes_read(form);
    int64_t count = rows.count == 1 ? 1 : std::clamp<int64_t>(BYTES_BETWEEN_SIGNALS / size, 1, rows.count), done = 0;
    if (packing.operation != Operation::SPIKES) count = std::min(count, channel.room());
    std::optional<nb::gil_scoped_release> released;
    if (count * size >= WORTH_RELEASING_THE_GIL) released.emplace();
    if (packing.operation == Operation::SPIKES) {
        for (const int64_t first = next_row(); done < count && !spikes.is_plenty(); spikes.end_step(first + ++done)) {
            if (is_checked) continue;
            spikes.begin_step(clock.step_of(first + done));
            if (const char* fault = packer.find_spikes(form, rows[done], spikes)) {
                if (done) break;
                throw std::invalid_argument(name + ": " + fault);
            }
        }
        return spikes.put(), done;
    }
    if (packing.operation == Operation::GATHER && !form.convert && form.is_dense() && rows.stride == size) return channel.put(rows.first, count);
    for (; done < count; ++done) {
        const char* const packed = packer.pack(form, rows[done]);
        if (!packed) break;
        channel.put(packed, 1);
    }
    if (!done) throw std::invalid_argument(name + ": " + packing.overflow_fault());
    return done;
}

// Python runs for an array that is not the one before.
Held Appender::describe_owner(const Rows& rows, nb::handle owner) const {
    const Held& latest = on_device->latest;
    if (latest.owner.is(owner)) return {latest.owner, rows.first, latest.storage, latest.size};
    static const nb::handle storage_of = nb::object(nb::module_::import_("gpulog.cuda.arrays").attr("storage_of")).release();
    const Source& source = rows.form.source;
    const int64_t viewed = rows.count * (source.selected ? source.columns / source.width * packing.given_columns : source.columns) * source.inner * rows.form.type.size;
    const auto [storage, size] = nb::cast<std::pair<uint64_t, double>>(storage_of(owner, viewed));
    return {nb::borrow(owner), rows.first, storage, size};
}

// Takes as many as one block has room for, which may be none.
int64_t Appender::take_from_device(const Rows& rows, Held& source, Stream& stream, const Streams& exported) {
    const RowForm& form = rows.form;
    Claim claim{on_device, &form.source, next_block_row(), 1, rows.count};
    const bool is_one_stretch = rows.count == 1 || rows.stride == form.source.pitch;
    if (!form.kernel && !is_one_stretch) claim.most = 1;
    bool is_queued;
    {
        const DeviceBuffer::Section section(*device);
        is_queued = device->context.run(form.kernel, [&] {
            refuse_capture(stream);
            if (!device->reserve(&claim, 1)) return false;
            device->follow(stream, exported);
            const uint64_t serial = device->new_serial();
            const RowsJob job{form.source, rows.first, claim.count, rows.stride, claim.target, uint32_t(serial)};
            if (form.kernel) cuda::launch(form.kernel, form.source.groups, claim.count, GROUP, stream.handle, &job);
            else cuda::driver().cuMemcpyDtoDAsync_v2(claim.target, rows.first, claim.count * form.source.pitch, stream.handle);
            source.end = device->mark(stream);
            device->hold_back(exported, stream, source.end);
            device->commit(claim, serial, source.end);
            return true;
        });
    }
    if (!is_queued) return 0;
    device->hold(*on_device, source), last_stream.remember(stream);
    return claim.count;
}

void Appender::take(Rows rows, int64_t total, std::optional<int64_t> first_step, nb::handle owner, nb::handle stream_name, cuda::Handle exported) {
    require_open();
    const std::lock_guard guard(turn);
    require_open();
    const bool from_device = rows.form.is_on_device;
    Stream stream = from_device ? last_stream.find(stream_name) : Stream{};
    const Streams others = exported && exported != stream.handle ? Streams{exported} : Streams{};
    Held source = from_device ? describe_owner(rows, owner) : Held{};
    if (!first_step && (total > 1 || held_until >= 0)) {
        check_rows(rows);  // so that a bad value stops the call unstarted
        if (from_device && held_until >= 0) device->context.run(false, [&] { refuse_capture(stream); });
        begin_steps(total);
    }
    Pause pause;
    for (int64_t done = 0; (done = first_step ? steps - *first_step : done) < total;) {
        require_usable();
        const int64_t row = next_row(), skipped = clock.step_of(row) - 1 - steps;
        const int64_t index = first_step ? row - clock.rows_after(*first_step) : done + skipped;
        const int64_t kept = clock.rows_after(steps + total - done) - row;
        int64_t taken = 0;
        if (kept) {
            require(index >= 0 && (first_step ? index + kept <= rows.count : total <= rows.count), "the rows do not match the steps");
            const Rows part{rows.form, rows[index], kept, rows.stride * (first_step ? 1 : clock.every)};
            if (is_ready(from_device)) taken = from_device ? take_from_device(part, source, stream, others) : take_from_host(part, false);
        } else if (from_device) {
            device->context.run(false, [&] { refuse_capture(stream); });
        }
        const int64_t passed = taken == kept ? total - done : taken ? skipped + (taken - 1) * clock.every + 1 : 0;
        count(passed), done += passed;
        if (!passed) channel.buffer.wait(pause);
        else if (done < total) Pause::hear_signals(), pause = Pause();
    }
    finish_step();
    if (from_device) device->let_go();
}

bool Appender::take_events(std::vector<Event> events, int64_t more, std::optional<int64_t> first_step) {
    require_open();
    const std::lock_guard guard(turn);
    require_open();
    if (column_at.empty() && !packing.selected.empty()) {
        column_at.assign(packing.given_columns, -1);
        for (size_t column = 0; column < packing.selected.size(); ++column) column_at[packing.selected[column]] = column;
    }
    for (auto& [step, place] : events) {
        if (place < 0 || place >= packing.given_columns)
            throw std::invalid_argument(name + ": the index " + std::to_string(place) + " is out of range for its " + std::to_string(packing.given_columns) + " neurons");
        if (!column_at.empty()) place = column_at[place];
    }
    if (!std::is_sorted(events.begin(), events.end())) std::sort(events.begin(), events.end());
    if (more) begin_steps(more);
    for (Pause pause; require_usable(), !is_ready(false);) channel.buffer.wait(pause);
    if (first_step && *first_step != steps) return false;
    spikes.begin_step(steps + 1);
    for (const auto& [step, column] : events)
        if (column >= 0 && clock.keeps(steps + step)) spikes.repeat(steps + step, column, 1);
    spikes.end_step(clock.rows_after(steps + more)), spikes.put(), count(more);
    finish_step();
    return true;
}

// The writer reads the notes after the counts, so it never sees a step behind a gap that it does not know.
void Appender::skip(int64_t last, int notes) {
    require_open();
    const std::lock_guard guard(turn);
    require_open();
    require_usable();
    if (last <= steps) return;
    const std::string note = "[\"gap\"," + std::to_string(channel.number) + "," + std::to_string(steps) + "," + std::to_string(last) + "]\n";
    if (write(notes, note.data(), note.size()) != ssize_t(note.size())) throw std::bad_alloc();
    skipped_rows += clock.rows_after(last) - next_row();
    count(last - steps);
}

// A step of spikes counts before its events have room. If Ctrl-C ends the wait, the next call goes on with it.
void Appender::finish_step() {
    if (!spikes.is_waiting()) return;
    const std::lock_guard guard(turn);
    for (Pause pause; spikes.is_waiting(); channel.buffer.wait(pause))
        if (require_usable(), spikes.put()) return;
}

bool Appender::append_host_row(nb::handle row) {
    const KnownHostRow& known = known_host_row;
    const NumpyArray& array = NumpyArray::of(row);
    const auto matches = [&](const std::vector<Py_ssize_t>& own, const Py_ssize_t* given) { return std::equal(own.begin(), own.end(), given, given + array.ndim); };
    if (!is_same(array.dtype, known.dtype) || !matches(known.shape, array.shape) || !matches(known.strides, array.strides)) return false;
    const nb::object form = known.form;  // another may become known during a wait
    return take({*nb::inst_ptr<RowForm>(form), array.data, 1, 0}, 1, {}, row, {}), true;
}

// The same object may hold other memory by now, so its interface is read every time. That may run Python.
bool Appender::append_device_row(nb::handle given, nb::handle stream) {
    const auto known = known_device_row;
    const nb::object row = known->unwrap.is_none() ? nb::borrow(given) : known->unwrap(given);
    const nb::object interface = attribute(row, NAME("__cuda_array_interface__"));
    if (!interface || !PyDict_Check(interface.ptr())) return false;
    const auto entry = [](nb::handle of, PyObject* key) { return nb::handle(PyDict_GetItem(of.ptr(), key)); };
    for (PyObject* key : {NAME("shape"), NAME("strides"), NAME("typestr"), NAME("descr"), NAME("mask")})
        if (!is_same(entry(interface, key), entry(known->interface, key))) return false;
    if (!known->dtype.is_none() && !is_same(attribute(row, NAME("dtype")), known->dtype)) return false;
    const auto address = nb::cast<uintptr_t>(interface[nb::handle(NAME("data"))][0]);
    const char* const first = reinterpret_cast<char*>(address);
    require_open();
    const Held& latest = on_device->latest;
    if (address % known->form.alignment || !((latest.owner.is(row) && latest.address == first) || device->context.owns(first))) return false;
    const nb::handle exported = entry(interface, NAME("stream"));
    nb::object name = nb::borrow(stream);
    if (name.is_none() && !known->find_stream.is_none()) name = known->find_stream(row);
    else if (name.is_none() && exported) name = nb::borrow(exported);
    take({known->form, first, 1, 0}, 1, {}, row, name, exported_stream(exported));
    return true;
}

bool Appender::append_if_known(nb::handle row, nb::handle stream) {
    if (row.type().is(known_host_row.type)) return append_host_row(row);
    return known_device_row && row.type().is(known_device_row->type) && append_device_row(row, stream);
}
