#include "downloader.h"

using cuda::driver;

namespace {
constexpr int64_t BOUNCE_BYTES = 4 << 20;
constexpr size_t MOST_RUNS = 1024;  // of a row; each takes a transfer of its own
}  // namespace

Downloader::Downloader(const SharedBuffer& host, int64_t piece_bytes)
    : shared(host.slots_start()), shared_bytes(host.slots_size()), piece_bytes(std::min(piece_bytes, round_up(host.budget, PAGE))) {
    driver().cuStreamCreate(&stream, cuda::STREAM_NON_BLOCKING);  // or it would synchronise with the legacy stream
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
        return to_host(rows, values.data()), layout.scatter(slot, first_row, values.data(), rows.count);
    }
    for (const Run& run : layout.runs)
        queue_into_pieces({rows.first + run.in_row, rows.count, run.size, rows.pitch}, slot + layout.place(run, first_row), layout.chunk_row_bytes);
    wait();
}

// Whether this range of the shared memory is, or can be, pinned.
bool Downloader::pin(const char* start, int64_t size) {
    bool all = true;
    for (int64_t piece = (start - shared) / piece_bytes; piece * piece_bytes < start - shared + size; ++piece) {
        const int64_t offset = piece * piece_bytes;
        if (!pinned.count(piece)) pinned[piece] = !driver().cuMemHostRegister_v2.code(shared + offset, std::min(piece_bytes, shared_bytes - offset), 0);
        all &= pinned[piece];
    }
    return all;
}

bool Downloader::is_all_pinned() const {
    return std::all_of(pinned.begin(), pinned.end(), [](const auto& piece) { return piece.second; });
}

void Downloader::queue(DeviceRows rows, char* target, int64_t target_pitch) {
    if (rows.count == 1 || (rows.pitch == rows.size && target_pitch == rows.size))
        return driver().cuMemcpyDtoHAsync_v2(target, rows.first, rows.count * rows.size, stream);
    const cuda::Memcpy2D copy = {{0, 0, cuda::MEMORYTYPE_DEVICE, nullptr, rows.first, nullptr, size_t(rows.pitch)},
                                 {0, 0, cuda::MEMORYTYPE_HOST, target, nullptr, nullptr, size_t(target_pitch)},
                                 size_t(rows.size), size_t(rows.count)};
    driver().cuMemcpy2DAsync_v2(&copy, stream);
}

// No copy may span two pinned pieces.
void Downloader::queue_into_pieces(DeviceRows rows, char* target, int64_t target_pitch) {
    const auto room = [&](const char* at) { return piece_bytes - (at - shared) % piece_bytes; };
    while (rows.count) {
        const bool is_split = room(target) < rows.size;
        const int64_t count = is_split ? 1 : std::min(rows.count, (room(target) - rows.size) / target_pitch + 1);
        for (int64_t done = 0, part; done < rows.size; done += part) {
            part = std::min(rows.size - done, room(target + done));
            queue({rows.first + done, count, part, rows.pitch}, target + done, target_pitch);
        }
        rows.first += count * rows.pitch, rows.count -= count, target += count * target_pitch;
    }
}

void Downloader::to_host(DeviceRows rows, void* target) {
    const int64_t capacity = std::min(BOUNCE_BYTES, piece_bytes);
    if (!bounce) driver().cuMemHostAlloc(reinterpret_cast<void**>(&bounce), capacity, 0);
    char* to = static_cast<char*>(target);
    for (int64_t row = 0, count; row < rows.count; row += count) {
        count = std::clamp<int64_t>(capacity / rows.size, 1, rows.count - row);
        for (int64_t done = 0, part; done < rows.size; done += part) {
            part = std::min(rows.size - done, capacity);
            queue({rows.first + row * rows.pitch + done, count, part, rows.pitch}, bounce, part);
            wait();
            memcpy(to, bounce, count * part), to += count * part;
        }
    }
}

// A context that has failed frees nothing, so errors do not matter.
void Downloader::close() {
    if (!stream) return;
    driver().cuStreamSynchronize.code(stream);
    for (const auto [piece, is_pinned] : pinned)
        if (is_pinned) driver().cuMemHostUnregister.code(shared + piece * piece_bytes);
    if (bounce) driver().cuMemFreeHost.code(bounce);
    driver().cuEventDestroy_v2.code(arrived);
    driver().cuStreamDestroy_v2.code(std::exchange(stream, nullptr));
}
