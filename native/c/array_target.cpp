#include "c/array_target.h"

using std::to_string;

ArrayTarget::ArrayTarget(LoggerAccess logger, Appender& array, RowForm on_host, int64_t row_bytes,
                         int64_t batch)
    : Target(logger, {&array}),
      array(array),
      on_host(on_host),
      row_bytes(row_bytes),
      batch(batch) {}

void ArrayTarget::use_device(Caller& caller, DeviceForms forms) {
    const auto guard = array.lock_while_open(caller);
    device = array.device_buffer();
    if (!on_device)
        on_device = forms;
}

// ---- Rows

void ArrayTarget::check_row(const char* row, int64_t bytes) const {
    if (!row)
        refuse("the row is a null pointer");
    const int64_t members = array.trial_members;
    if (members > batch)
        refuse("its batch is " + to_string(batch) + ", but the trial has labels for " +
               to_string(members) + " members");
    const int64_t wanted = members ? row_bytes / batch * members : row_bytes;
    if (bytes == wanted)
        return;
    const char* const why = members              ? ", for the members that the trial has labels for"
                            : array.has_spikes() ? ", a uint8_t for each neuron"
                                                 : "";
    refuse("a row has " + to_string(wanted) + " bytes" + why + ", not " + to_string(bytes));
}

void ArrayTarget::append(CCaller& caller, const char* row, int64_t bytes) {
    check_row(row, bytes);
    if (bytes == row_bytes)
        return array.take(caller, {1, {on_host, row, 1, 0}});
    std::vector<char> whole(row, row + bytes);
    whole.resize(row_bytes);  // zeros stand in for the absent members
    array.take(caller, {1, {on_host, whole.data(), 1, 0}});
}

void ArrayTarget::append_device(CCaller& caller, const char* row, int64_t bytes, void* stream) {
    const auto guard = array.lock_while_open(caller);
    require_device();
    if (array.trial_members)
        refuse(
            "gpulog_append_device logs the whole batch, but this trial has labels for another "
            "number of members; log a smaller batch from the host, or with Python's append");
    check_row(row, bytes);
    const bool is_aligned = uintptr_t(row) % on_device->aligned.alignment == 0;
    const RowForm& form = is_aligned ? on_device->aligned : on_device->unaligned;
    require_on_device(row, form.alignment, "the row", last_row);
    take_from_device(caller, {form, row, 1, row_bytes}, stream);
}

// ---- Lists of indices

void ArrayTarget::check_indices(const int32_t* indices, int64_t length,
                                const std::string& what) const {
    if (batch)
        refuse("it has a batch, so it takes no list of indices");
    if (length < 0 || length > INT32_MAX)
        refuse(what + " must be from 0 to " + to_string(INT32_MAX) + ", not " + to_string(length));
    if (length && !indices)
        refuse("the indices are a null pointer");
}

void ArrayTarget::append_indices(CCaller& caller, const int32_t* indices, int64_t count) {
    if (!array.has_spikes())
        return Target::append_indices(caller, indices, count);
    check_indices(indices, count, "count");
    std::vector<GivenSpike> spikes(count);
    for (int64_t i = 0; i < count; ++i)
        spikes[i] = {1, indices[i]};
    array.take_events(caller, std::move(spikes), 1, std::nullopt);
}

void ArrayTarget::append_indices_device(CCaller& caller, const int32_t* indices,
                                        const int32_t* count, int64_t capacity, void* stream) {
    if (!array.has_spikes())
        return Target::append_indices_device(caller, indices, count, capacity, stream);
    const auto guard = array.lock_while_open(caller);
    check_indices(indices, capacity, "capacity");
    require_device();
    if (!count)
        refuse("the count is a null pointer");
    require_on_device(count, sizeof *count, "the count", last_count);
    if (capacity)
        require_on_device(indices, sizeof *indices, "the list of indices", last_row);
    make_room_for_indices(capacity);
    const GivenIndices given{uint32_t(capacity), reinterpret_cast<const char*>(count)};
    const RowForm form = *on_device->indices;  // a signal handler's call may change that
    take_from_device(caller, {form, reinterpret_cast<const char*>(indices), 1, 0, given}, stream);
}

// Rows share a block only if they have the same room, so it never shrinks.
void ArrayTarget::make_room_for_indices(int64_t capacity) {
    if (capacity <= on_device->indices->layout.columns)
        return;
    RowForm wider = *on_device->indices;
    wider.layout.columns = wider.layout.width = capacity;
    on_device->indices = array.prepare(wider);
}

// ---- On the GPU

void ArrayTarget::require_device() const {
    if (!on_device)
        refuse("before the first call for the GPU, call the array's prepare_device() in Python");
}

// A kernel that read any other address would break the whole context.
void ArrayTarget::require_on_device(const void* address, int64_t alignment, const char* what,
                                    const void*& last_checked) const {
    if (uintptr_t(address) % alignment)
        refuse(what + (" must lie at a multiple of " + to_string(alignment) + " bytes"));
    if (address != last_checked && !array.device_buffer()->context.owns(address))
        refuse(what + std::string(" is not in the memory of the CUDA context of prepare_device()"));
    last_checked = address;
}

void ArrayTarget::take_from_device(CCaller& caller, const Rows& row, void* given) {
    cuda::Stream stream(checked_stream(given));
    const cuda::OtherStreams others;
    const OwnerRef no_owner;
    const DeviceAccess access{stream, others, no_owner};
    array.take(caller, {1, row, std::nullopt, &access});
}
