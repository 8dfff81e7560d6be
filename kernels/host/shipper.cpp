#include "shipper.h"

#include "waiting.h"

namespace {

constexpr int64_t BYTES_AT_ONCE = 1 << 20;

struct Shipper {
    DeviceChannel& array;
    const Block& block;
    const Batch& batch;
    Downloader& downloader;
    Channel& channel = array.channel;
    const Source& source = block.source;
    int64_t end = batch.end;

    template <class Attempt>
    void until_there_is_room(Attempt attempt) {
        for (Pause pause; !attempt(); pause.sleep())
            if (channel.buffer.has_failed) throw WriterHasFailed();
    }

    // The rows of a replay that was not launched hold whatever was there before.
    bool leave_out_missed_replays() {
        Gate gate{};
        const Gate* downloaded = nullptr;
        for (const Replayed& replay : batch.replays) {
            if (std::exchange(downloaded, replay.gate) != replay.gate) downloader.to_host({reinterpret_cast<const char*>(replay.gate), 1, sizeof gate, 0}, &gate);
            if (gate.first_missed && int32_t(replay.serial - gate.first_missed) >= 0) return end = replay.first, true;
        }
        return false;
    }

    bool leave_out_overflows(const char* rows) {
        if (!array.overflow_mark) return false;
        const char* const first_mark = rows + (batch.first + 1) * array.kept_pitch - MARK_BYTES;
        std::vector<uint64_t> marks(end - batch.first);
        downloader.to_host({first_mark, end - batch.first, MARK_BYTES, array.kept_pitch}, marks.data());
        const auto marked = std::find(marks.begin(), marks.end(), array.overflow_mark);
        end = batch.first + (marked - marks.begin());
        return marked != marks.end();
    }

    const char* copy(const char* rows) {
        const bool has_overflowed = leave_out_overflows(rows);
        const int64_t size = channel.layout.row_bytes, pitch = array.kept_pitch;
        for (int64_t row = batch.first, count; row < end; row += count) {
            until_there_is_room([&] { return channel.room(); });
            count = std::min(end - row, channel.room());
            downloader.to_band({rows + row * pitch, count, size, pitch}, channel.layout, channel.slot(), channel.next_row());
            channel.publish(count);
        }
        return has_overflowed ? array.overflow_fault.c_str() : nullptr;
    }

    // Returns where the finished rows are.
    const char* finish_sums() {
        const int64_t size = array.kept_pitch, total_bytes = source.pitch / source.parts / source.inner;
        char* const finished = block.memory + round_up(block.capacity * source.pitch, DeviceChannel::ALIGNMENT);
        Source parts{nullptr, nullptr, array.divisor, source.parts, source.inner * total_bytes, source.inner, 1, {source.inner}, {total_bytes}};
        parts.groups = source.groups / source.parts, parts.span = source.span, parts.parts = 1, parts.pitch = size, parts.width = parts.columns;
        parts.overflow_mark = array.overflow_mark;
        const RowsJob job{parts, block.memory + batch.first * source.pitch, end - batch.first, source.pitch, finished + batch.first * size};
        cuda::launch(array.finishing_kernel, parts.groups, job.rows, GROUP, downloader.stream, &job);
        return finished;
    }

    // One part of each row, which is brought over for many rows at once.
    struct Window {
        int64_t offset, size, first = 0, end = 0;
        std::vector<uint32_t> words;
    };

    const uint32_t* look(Window& window, int64_t row) {
        if (row >= window.end) {
            const int64_t count = std::clamp<int64_t>(BYTES_AT_ONCE / window.size, 1, end - row);
            window.first = row, window.end = row + count, window.words.resize(count * window.size / 4);
            downloader.to_host({block.memory + row * source.pitch + window.offset, count, window.size, source.pitch}, window.words.data());
        }
        return &window.words[(row - window.first) * window.size / 4];
    }

    const char* add_spikes(const uint32_t* bits, const uint32_t* counts) {
        for (int64_t first = 0; first < source.columns; first += WARP)
            for (uint32_t fired = *bits++; fired; fired &= fired - 1) {
                const int64_t column = first + __builtin_ctz(fired);
                if (column >= source.columns) break;
                if (const char* fault = array.spikes.add(column, counts ? int32_t(counts[column]) : 1)) return fault;
            }
        return nullptr;
    }

    const char* unpack_spikes() {
        const int64_t head_bytes = spike_head_bytes(source.columns);
        Window heads{0, head_bytes}, counts{head_bytes, source.pitch - head_bytes};
        const char* fault = nullptr;
        for (int64_t row = batch.first; row < end && !fault; ++row) {
            const uint32_t* const head = look(heads, row);
            const bool is_marked = counts.size && uint32_t(head[0] - batch.first_serial) <= batch.last_serial - batch.first_serial;
            array.spikes.begin_step(array.clock.step_of(block.first_row + row));
            if (!(fault = add_spikes(head + 1, is_marked ? look(counts, row) : nullptr))) array.spikes.end_step(block.first_row + row + 1);
            if (fault || row + 1 == end || array.spikes.is_plenty()) until_there_is_room([&] { return array.spikes.put(); });
        }
        return fault;
    }

    // Returns what is wrong with the row before which it has stopped, or null.
    const char* move_rows() {
        if (array.operation == Operation::SPIKES) return unpack_spikes();
        return copy(array.operation == Operation::SUM ? finish_sums() : block.memory);
    }

    std::string end_array(const std::string& reason) {
        array.end_reason = array.name + ": " + reason, array.has_ended = true;
        return array.end_reason;
    }

    std::string run() {
        for (const EventRef& event : batch.events) cuda::driver().cuStreamWaitEvent(downloader.stream, event->handle, 0);
        const bool is_cut = !array.has_ended && leave_out_missed_replays();
        if (array.has_ended || batch.first == end) downloader.wait();
        else if (const char* fault = move_rows()) return end_array(std::string(fault) + ", so the array ends before that step");
        // The probe reports this, once for all its arrays.
        if (is_cut) end_array("the graph was not launched on the stream of a `replay`, so the array ends before it");
        return {};
    }
};

}  // namespace

std::string ship(const Shipment& shipment, Downloader& downloader) { return Shipper{*shipment.array, *shipment.block, shipment.batch, downloader}.run(); }
