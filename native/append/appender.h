// Takes one array's steps, from the host or from a GPU. Python has checked the form of their rows.
#pragma once
#include <mutex>
#include <optional>

#include "append/array_lock.h"
#include "append/host_packer.h"
#include "append/host_windows.h"
#include "gpu/device_buffer.h"

inline constexpr char CAPTURE_ADVICE[] =
    "append and extend cannot be used during CUDA graph capture, because a replay would not reach "
    "them; make a log.probe before the capture, and call its `sample` in it";

inline constexpr char WHOLE_BATCH_ADVICE[] =
    "a probe logs the whole batch, but this trial has labels for another number of members; "
    "log a smaller batch with append or extend";

// What one call logs.
struct GivenSteps {
    int64_t count;
    Rows rows;  // one for each step, kept or not
    // If they are said to follow this step, `rows` holds only those that are kept, and the steps
    // that an interrupted call has logged are left out.
    std::optional<int64_t> after_step{};
    const DeviceAccess* device = nullptr;  // for rows on a GPU
};

// A spike's step among those of one call, from 1, and its neuron's position in a row.
using GivenSpike = std::pair<int64_t, int64_t>;

// Positions among an array's next steps, as in Python's range.
struct KeptSteps {
    int64_t start;
    int64_t stop;
    int64_t step;
};

// An array's steps, and the totals of the window in which they end. Without one those are empty.
using OpenWindow = std::pair<int64_t, std::vector<char>>;

// Any thread may call it. What only `over` needs is in appender_windows.cpp.
class Appender {
public:
    static constexpr int64_t NOT_HELD = -1;

    Appender(ArrayObject object, Channel& channel, std::string name, StepClock clock,
             Packing packing);
    // Completes a form whose dtype, sizes and strides are filled in.
    RowForm prepare(RowForm form) const;
    // Before the first form on a GPU. Both tables lie there, or are null. Only the first call
    // counts.
    void use_device(Caller& caller, DeviceBuffer& buffer, const int64_t* selected,
                    const double* weights, cuda::Handle finishing_kernel);
    const DeviceBuffer* device_buffer() const { return device_channel ? device : nullptr; }

    // Before any other call. Without `open_totals`, a window that has begun is left out.
    void use_windows(const Windowing& windowing, std::vector<char> open_totals);
    // Before `use_device`. See DeviceWindows.
    void use_window_kernel(cuda::Handle kernel, char* memory);
    // It waits for the array's rows on the GPU, and works while the logger closes.
    OpenWindow open_window(Caller& caller);

    // Logs the steps, and waits for room where it must.
    void take(Caller& caller, const GivenSteps& given);
    // Throws what `take` would for the values of these steps, as far as they are on the host.
    void check_rows(Caller& caller, const Rows& rows);
    // Logs `count` steps of spikes. False if they were to follow a step, and another call came
    // first.
    bool take_events(Caller& caller, std::vector<GivenSpike> given, int64_t count,
                     std::optional<int64_t> after_step);
    // The same for the kept events of those steps, in order and as they will be stored.
    bool take_records(Caller& caller, std::string_view records, int64_t count, int64_t after_step);
    // Makes a gap of the steps up to `last`, and tells the writer in a line of the file `notes`.
    // It cuts an open window, even if it has no steps.
    void skip(Caller& caller, int64_t last, int notes);
    // A step of spikes counts before its events have room. This waits for that, and if Ctrl-C ends
    // the wait, the next call goes on with it.
    void finish_step(Caller& caller);
    void wait_for_other_calls(Caller& caller);
    // It is re-entrant, and each call takes it by itself.
    std::unique_lock<ArrayLock> lock_while_open(Caller& caller);

    // All but a `take` with `after_step` do this by themselves.
    void begin_steps(Caller& caller, int64_t count) const {
        if (is_held())
            caller.before_steps(object, count);
    }

    // For the end of a user's call.
    void report_news(Caller& caller) const {
        if (channel.status.has_news.load(std::memory_order_relaxed))
            caller.report_news(object);
    }

    void require_open(Caller& caller) const {
        if (!channel.status.is_open)
            refuse(caller);
    }

    bool has_spikes() const { return packing.operation == Operation::SPIKES; }
    int64_t steps() const { return channel.steps(); }
    KeptSteps kept_among_next(int64_t count) const;

    const ArrayObject object;
    Channel& channel;
    const std::string name;
    StepClock clock;  // a cut of a window moves its start, under the lock
    const Packing packing;
    // While the array is held, its next rows go through `begin_steps`, and will follow this step.
    // That is a matter of time, and not of the lock: see gpulog/logger/timekeeper.py.
    std::atomic<int64_t> held_until{NOT_HELD};
    std::atomic<int64_t> captured_samples{0};  // in all captures so far
    // While it is held, its first rows from C are refused: it is unclear when they are.
    std::atomic<bool> is_undated{false};
    // For how many members the open trial has labels, if its batch has another number. Else 0.
    std::atomic<int64_t> trial_members{0};

private:
    friend class Probe;  // which takes a step of several arrays, with all their locks

    void require_usable(Caller& caller) const;
    [[noreturn]] void refuse(Caller& caller) const;
    [[noreturn]] void refuse_row(const std::string& fault) const;
    void refuse_capture(const cuda::Stream& stream) const;
    std::string overflow_fault() const;

    bool is_held() const { return held_until >= 0; }
    bool keeps_next_step() const { return clock.keeps(steps() + 1); }
    int64_t next_row() const { return clock.rows_after(steps()); }  // as if there were no gaps
    RoomRequest room_request(const RowForm& form, int64_t least_rows, int64_t most_rows) const;

    void check_and_begin(Caller& caller, const GivenSteps& given);
    int64_t take_some(Caller& caller, const GivenSteps& given, int64_t done);
    bool is_ready(Caller& caller, bool for_device);
    void queue_snapshot(const Rows& rows, const RoomRequest& room, LaunchTag tag,
                        cuda::Handle stream) const;
    int64_t take_from_device(Caller& caller, const Rows& rows, const DeviceAccess& access);
    int64_t take_from_host(Caller& caller, const Rows& rows);
    int64_t put_values(const Rows& rows);
    int64_t put_spikes(const Rows& rows);
    void check_next_row(const RowForm& form, const char* row);
    void take_checked_row(Caller& caller, const RowForm& form, const char* row);
    void turn_positions_into_columns(std::vector<GivenSpike>& given);
    void prepare_for_events(Caller& caller, int64_t count);

    int64_t start_after_cut(int64_t step) const;
    bool has_open_window() const;
    bool wait_for_totals(Caller& caller);
    void fetch_totals(Caller& caller);
    int64_t put_into_windows(const Rows& rows);
    void check_windows(const Rows& rows, int64_t before);

    std::optional<DeviceWindows> device_windows;
    // Both are set once, `device` first.
    DeviceBuffer* device = nullptr;
    std::atomic<DeviceChannel*> device_channel{nullptr};

    ArrayLock lock;  // of all that follows
    bool is_replaying = false;
    int64_t skipped_rows;  // that its gaps would have had
    HostPacker packer{packing};
    std::optional<HostWindows> windows;
    SpikeEvents spikes{channel, packing.kept_columns()};
    ColumnFinder column_finder{packing.selected, packing.given_columns};
};
