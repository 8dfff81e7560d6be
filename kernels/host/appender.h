// Takes one array's rows. Python checks a row whose form is new, and after that none of it runs.
//
// State changes with the GIL held, or in the array's turn. Python runs only in a pause or where a
// comment says so, and may then flush, close or append, so all is looked at again afterwards.
#pragma once
#include "device_buffer.h"
#include "host_packer.h"
#include "waiting.h"

inline constexpr char CAPTURE_ADVICE[] =
    "append and extend cannot be used during CUDA graph capture, because a replay would not reach them; "
    "make a log.probe before the capture, and call its `sample` in it";

// How the rows that were last appended are known again. See gpulog/logger/appenders.py.
struct KnownHostRow {
    nb::object form, type, dtype;
    std::vector<Py_ssize_t> shape, strides;
};

struct KnownDeviceRow {
    RowForm form;
    nb::object type, dtype;
    nb::dict interface;
    nb::object unwrap, find_stream;  // of a row, or None
};

class Appender {
   public:
    Appender(Channel& channel, std::string name, StepClock clock, Packing packing);
    RowForm describe(RowForm form) const;
    void use_device(DeviceBuffer& buffer, uintptr_t selected, uintptr_t weights, uintptr_t finishing_kernel);
    void know_host_row(nb::object form, nb::handle row);
    bool append_if_known(nb::handle row, nb::handle stream);

    // Logs `count` steps. If they are said to follow `first_step`, those that an interrupted call
    // has logged are left out, and `rows` holds only the rows that are kept. Their owner may
    // have `exported` a stream on which it works.
    void take(Rows rows, int64_t count, std::optional<int64_t> first_step, nb::handle owner, nb::handle stream, cuda::Handle exported = nullptr);
    // Raises what `take` would for the values of these steps, as far as they are on the host.
    void check_rows(const Rows& rows);
    // Logs `more` steps of spikes. An event is its step among those, from 1, and its position in a row.
    // False if they were to follow `first_step`, and another call has come first.
    using Event = std::pair<int64_t, int64_t>;
    bool take_events(std::vector<Event> events, int64_t more, std::optional<int64_t> first_step);
    // Makes a gap of the steps up to `last`, and tells the writer in a line of the file `notes`.
    void skip(int64_t last, int notes);
    // Python runs if the array is held, and may skip steps or refuse these.
    void begin_steps(int64_t count) {
        if (held_until >= 0) nb::find(this).attr("before_steps")(count);
    }
    void finish_step();
    void release();
    // For the end of a user's call. Python runs if the writer has found a value that is not finite.
    void report_news() const {
        if (channel.buffer.has_news.load(std::memory_order_relaxed)) nb::find(this).attr("connection").attr("report_news")();
    }

    // A probe takes a step of several arrays with these. None of them waits.
    void require_open() const;
    void require_usable() const;
    bool is_ready(bool from_device);
    void check_row(const RowForm& form, const char* row);
    int64_t take_from_host(const Rows& rows, bool is_checked);
    void count(int64_t more);
    int64_t next_row() const { return clock.rows_after(steps); }  // as if there were no gaps
    // A block of spikes has consecutive steps. Any other takes rows across a gap.
    int64_t next_block_row() const { return next_row() - (packing.operation == Operation::SPIKES ? 0 : skipped_rows); }
    int64_t next_step() const { return std::max(steps, held_until) + 1; }

    Channel& channel;
    const std::string name;
    const StepClock clock;
    const Packing packing;
    int64_t steps;
    int64_t held_until = -1;  // unless it is -1, the next rows go through `begin_steps`, and will follow this step
    Turn turn;
    bool is_replaying = false;
    int64_t captured_samples = 0;  // in all captures so far
    DeviceBuffer* device = nullptr;
    DeviceChannel* on_device = nullptr;
    std::shared_ptr<const KnownDeviceRow> known_device_row;

   private:
    bool append_host_row(nb::handle row);
    bool append_device_row(nb::handle row, nb::handle stream);
    Held describe_owner(const Rows& rows, nb::handle owner) const;
    int64_t take_from_device(const Rows& rows, Held& source, Stream& stream, const Streams& exported);
    void refuse_capture(const Stream& stream) const;
    [[noreturn]] void refuse() const;

    int64_t skipped_rows;
    HostPacker packer{packing};
    SpikeEvents spikes{channel, packing.kept_columns()};
    std::vector<int64_t> column_at;  // for each position, or -1 if it is left out
    KnownHostRow known_host_row;
    LastStream last_stream;
    const int64_t* selected_on_device = nullptr;
    const double* weights_on_device = nullptr;
};
