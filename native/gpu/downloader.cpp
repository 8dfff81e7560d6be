#include "gpu/downloader.h"

using cuda::driver;

constexpr int64_t BOUNCE_BYTES = 4 << 20;
constexpr size_t MOST_RUNS = 1024;  // of a row; each takes a transfer of its own

Downloader::Downloader(const SharedBuffer& host, int64_t piece_bytes)
    : slots(host.memory().start + SharedMemory::FIRST_SLOT),
      slots_bytes(host.memory().size - SharedMemory::FIRST_SLOT),
      piece_bytes(std::min(piece_bytes, round_up(host.budget(), PAGE))) {
    // With the default flags it would synchronise with the legacy stream.
    driver().cuStreamCreate(&stream, cuda::STREAM_NON_BLOCKING);
    driver().cuEventCreate(&arrived, cuda::EVENT_BLOCKING_SYNC | cuda::EVENT_DISABLE_TIMING);
}

// Sleeps on an event, where synchronising the stream would spin.
void Downloader::wait() {
    driver().cuEventRecord(arrived, stream);
    driver().cuEventSynchronize(arrived);
}

void Downloader::to_band(DeviceRows rows, const BandLayout& layout, char* slot, int64_t first_row) {
    if (layout.runs.size() > MOST_RUNS || !pin(slot, layout.bytes())) {
        std::vector<char> values(rows.count * rows.size);
        to_host(rows, values.data());
        layout.scatter(slot, first_row, values.data(), rows.count);
        return;
    }
    for (const ByteRun& run : layout.runs) {
        const DeviceRows part{rows.first + run.in_row, rows.count, run.size, rows.pitch};
        queue_into_pieces(part, slot + layout.offset_of(run, first_row), layout.chunk_row_bytes);
    }
    wait();
}

// Whether this range of the shared memory is, or can be, pinned.
bool Downloader::pin(const char* start, int64_t size) {
    const int64_t first = start - slots;
    bool are_all_pinned = true;
    for (int64_t piece = first / piece_bytes; piece * piece_bytes < first + size; ++piece) {
        if (!is_pinned.count(piece)) {
            const int64_t offset = piece * piece_bytes;
            const int64_t bytes = std::min(piece_bytes, slots_bytes - offset);
            is_pinned[piece] = !driver().cuMemHostRegister_v2.unchecked(slots + offset, bytes, 0);
        }
        are_all_pinned &= is_pinned[piece];
    }
    return are_all_pinned;
}

void Downloader::queue_copy(DeviceRows rows, char* target, int64_t target_pitch) {
    if (rows.count == 1 || (rows.pitch == rows.size && target_pitch == rows.size))
        return driver().cuMemcpyDtoHAsync_v2(target, rows.first, rows.count * rows.size, stream);
    cuda::Memcpy2D copy{};
    copy.from.memory_type = cuda::MEMORYTYPE_DEVICE;
    copy.from.device = rows.first;
    copy.from.pitch = rows.pitch;
    copy.to.memory_type = cuda::MEMORYTYPE_HOST;
    copy.to.host = target;
    copy.to.pitch = target_pitch;
    copy.width = rows.size;
    copy.height = rows.count;
    driver().cuMemcpy2DAsync_v2(&copy, stream);
}

// No copy may span two pinned pieces. So the rows that fit a piece go together, and one that lies
// across its end goes in parts.
void Downloader::queue_into_pieces(DeviceRows rows, char* target, int64_t target_pitch) {
    while (rows.count) {
        const int64_t spare = left_in_piece(target) - rows.size;
        const int64_t count = spare < 0 ? 1 : std::min(rows.count, spare / target_pitch + 1);
        for (int64_t done = 0; done < rows.size;) {
            const int64_t part = std::min(rows.size - done, left_in_piece(target + done));
            queue_copy({rows.first + done, count, part, rows.pitch}, target + done, target_pitch);
            done += part;
        }
        rows.first += count * rows.pitch;
        rows.count -= count;
        target += count * target_pitch;
    }
}

// Several short rows go at once, and a long one in parts.
void Downloader::to_host(DeviceRows rows, void* target) {
    const int64_t capacity = std::min(BOUNCE_BYTES, piece_bytes);
    if (!bounce)
        driver().cuMemHostAlloc(reinterpret_cast<void**>(&bounce), capacity, 0);
    const int64_t rows_at_once = std::max<int64_t>(capacity / rows.size, 1);
    char* to = static_cast<char*>(target);
    for (int64_t row = 0; row < rows.count; row += rows_at_once) {
        const int64_t count = std::min(rows_at_once, rows.count - row);
        for (int64_t done = 0; done < rows.size; done += capacity) {
            const int64_t part = std::min(rows.size - done, capacity);
            queue_copy({rows.first + row * rows.pitch + done, count, part, rows.pitch}, bounce,
                       part);
            wait();
            memcpy(to, bounce, count * part);
            to += count * part;
        }
    }
}

// A context that has failed frees nothing, so errors do not matter.
void Downloader::close() {
    if (!stream)
        return;
    driver().cuStreamSynchronize.unchecked(stream);
    for (const auto [piece, has_succeeded] : is_pinned)
        if (has_succeeded)
            driver().cuMemHostUnregister.unchecked(slots + piece * piece_bytes);
    if (bounce)
        driver().cuMemFreeHost.unchecked(bounce);
    driver().cuEventDestroy_v2.unchecked(arrived);
    driver().cuStreamDestroy_v2.unchecked(stream);
    stream = nullptr;
}
