#include "gpu/shipper.h"

#include "gpu/stream.h"

namespace {

// One part of each of a block's rows, which is brought over for many rows at once.
class RowParts {
public:
    RowParts(Downloader& downloader, DeviceRows parts) : downloader(downloader), parts(parts) {}

    // Rows are asked for in rising order.
    const uint32_t* of_row(int64_t row) {
        if (row >= end)
            download_from(row);
        return &words[(row - first) * parts.size / sizeof(uint32_t)];
    }

private:
    static constexpr int64_t BYTES_AT_ONCE = 1 << 20;

    void download_from(int64_t row) {
        const int64_t count = std::clamp<int64_t>(BYTES_AT_ONCE / parts.size, 1, parts.count - row);
        first = row;
        end = row + count;
        words.resize(count * parts.size / sizeof(uint32_t));
        downloader.to_host({parts.first + row * parts.pitch, count, parts.size, parts.pitch},
                           words.data());
    }

    Downloader& downloader;
    const DeviceRows parts;
    int64_t first = 0;  // of the rows that are here
    int64_t end = 0;
    std::vector<uint32_t> words;
};

class Shipper {
public:
    Shipper(const Shipment& shipment, Downloader& downloader)
        : array(*shipment.array),
          block(*shipment.block),
          rows(shipment.rows),
          downloader(downloader) {}
    std::string run();

private:
    bool leave_out_missed_replays();
    Fault move_rows();
    const char* finish_sums();
    Fault copy_rows(const char* finished);
    bool leave_out_overflows(const char* finished);
    Fault unpack_spikes();
    bool has_counts(uint32_t mark) const;
    Fault add_spikes(const uint32_t* bits, const uint32_t* counts);
    std::string end_array(const std::string& reason);

    template <class Attempt>
    void wait_for_room(const Attempt& attempt) {
        for (Backoff backoff; !attempt(); backoff.sleep())
            if (channel.status.has_failed)
                throw WriterHasFailed();
    }

    DeviceChannel& array;
    const Block& block;
    const QueuedRows& rows;
    Downloader& downloader;
    const DeviceArraySpec& spec = array.spec;
    const RowLayout& layout = block.layout;
    Channel& channel = array.channel;
    int64_t end = rows.end;  // of the rows that are good
};

std::string Shipper::run() {
    for (const EventRef& event : rows.events)
        cuda::driver().cuStreamWaitEvent(downloader.stream, event->handle, 0);
    const bool has_missed_replay = !array.has_ended && leave_out_missed_replays();
    if (array.has_ended || rows.first == end) {
        downloader.wait();  // before the block is used again
    } else if (const Fault fault = move_rows()) {
        return end_array(std::string(fault) + ", so the array ends before that step");
    }
    // The probe reports this, once for all its arrays.
    if (has_missed_replay)
        end_array(
            "the graph was not launched on the stream of a `replay`, so the array ends before it");
    return {};
}

// The rows of a replay that was not launched hold whatever was there before.
bool Shipper::leave_out_missed_replays() {
    Gate gate{};
    const Gate* downloaded = nullptr;
    for (const ReplayedRows& replay : rows.replays) {
        if (replay.gate != downloaded) {
            downloader.to_host({reinterpret_cast<const char*>(replay.gate), 1, sizeof gate, 0},
                               &gate);
            downloaded = replay.gate;
        }
        if (gate.first_missed && int32_t(replay.serial - gate.first_missed) >= 0) {
            end = replay.first;
            return true;
        }
    }
    return false;
}

// Returns what is wrong with the row before which it has stopped.
Fault Shipper::move_rows() {
    if (spec.operation == Operation::SPIKES)
        return unpack_spikes();
    return copy_rows(spec.operation == Operation::SUM ? finish_sums() : block.memory);
}

// A sum's partial sums, as the columns of a row that is summed in one part.
RowLayout layout_of_partial_sums(const RowLayout& summed, const DeviceArraySpec& spec) {
    const int64_t total_bytes = summed.pitch / summed.parts / summed.inner;
    RowLayout partial{};
    partial.divisor = spec.divisor;
    partial.columns = summed.parts;
    partial.width = summed.parts;
    partial.column_stride = summed.inner * total_bytes;
    partial.inner = summed.inner;
    partial.axes = 1;
    partial.sizes[0] = summed.inner;
    partial.strides[0] = total_bytes;
    partial.groups = summed.groups / summed.parts;
    partial.span = summed.span;
    partial.parts = 1;
    partial.pitch = spec.kept_pitch;
    partial.overflow_mark = spec.overflow_mark;
    return partial;
}

// Returns where the block's finished rows are.
const char* Shipper::finish_sums() {
    char* const finished =
        block.memory + round_up(block.capacity * layout.pitch, DeviceChannel::ALIGNMENT);
    const RowsJob job{layout_of_partial_sums(layout, spec),
                      block.memory + rows.first * layout.pitch,
                      end - rows.first,
                      layout.pitch,
                      finished + rows.first * spec.kept_pitch,
                      0};
    cuda::launch(spec.finishing_kernel, job.layout.groups, job.rows, GROUP, downloader.stream,
                 &job);
    return finished;
}

Fault Shipper::copy_rows(const char* finished) {
    const bool has_overflowed = leave_out_overflows(finished);
    for (int64_t row = rows.first; row < end;) {
        wait_for_room([&] { return channel.room(); });
        const int64_t count = std::min(end - row, channel.room());
        const DeviceRows part{finished + row * spec.kept_pitch, count, channel.layout.row_bytes,
                              spec.kept_pitch};
        downloader.to_band(part, channel.layout, channel.slot(), channel.row_in_slot());
        channel.publish(count);
        row += count;
    }
    return has_overflowed ? spec.overflow_fault.c_str() : nullptr;
}

bool Shipper::leave_out_overflows(const char* finished) {
    if (!spec.overflow_mark)
        return false;
    const char* const first_mark = finished + (rows.first + 1) * spec.kept_pitch - MARK_BYTES;
    std::vector<uint64_t> marks(end - rows.first);
    downloader.to_host({first_mark, end - rows.first, MARK_BYTES, spec.kept_pitch}, marks.data());
    const auto marked = std::find(marks.begin(), marks.end(), spec.overflow_mark);
    end = rows.first + (marked - marks.begin());
    return marked != marks.end();
}

// See `spike_head_bytes` for how they lie.
Fault Shipper::unpack_spikes() {
    const int64_t head_bytes = spike_head_bytes(layout.columns);
    RowParts heads(downloader, {block.memory, end, head_bytes, layout.pitch});
    RowParts counts(downloader,
                    {block.memory + head_bytes, end, layout.pitch - head_bytes, layout.pitch});
    SpikeEvents& spikes = array.spikes;
    Fault fault = nullptr;
    for (int64_t row = rows.first; row < end && !fault; ++row) {
        const uint32_t* const head = heads.of_row(row);
        spikes.begin_step(spec.clock.step_of(block.first_row + row));
        fault = add_spikes(head + 1, has_counts(head[0]) ? counts.of_row(row) : nullptr);
        if (!fault)
            spikes.end_step(block.first_row + row + 1);
        if (fault || row + 1 == end || spikes.is_plenty())
            wait_for_room([&] { return spikes.put(); });
    }
    return fault;
}

// Whether one of these rows' launches has left the mark.
bool Shipper::has_counts(uint32_t mark) const {
    const bool is_of_bools = layout.pitch == spike_head_bytes(layout.columns);
    return !is_of_bools &&
           uint32_t(mark - rows.first_serial) <= rows.last_serial - rows.first_serial;
}

// Without counts, each set bit is one spike.
Fault Shipper::add_spikes(const uint32_t* bits, const uint32_t* counts) {
    for (int64_t word = 0; word * WARP < layout.columns; ++word) {
        for (uint32_t fired = bits[word]; fired; fired &= fired - 1) {
            const int64_t column = word * WARP + __builtin_ctz(fired);
            if (column >= layout.columns)
                break;
            const Fault fault = array.spikes.add(column, counts ? int32_t(counts[column]) : 1);
            if (fault)
                return fault;
        }
    }
    return nullptr;
}

std::string Shipper::end_array(const std::string& reason) {
    array.end_reason = spec.name + ": " + reason;
    array.has_ended = true;
    return array.end_reason;
}

}  // namespace

std::string ship(const Shipment& shipment, Downloader& downloader) {
    return Shipper(shipment, downloader).run();
}
