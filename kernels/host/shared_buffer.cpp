#include "shared_buffer.h"

#include <sys/mman.h>
#include <unistd.h>

#include <utility>

Channel::Channel(SharedBuffer& buffer, const BandLayout& layout, int64_t number, int64_t rows, int64_t first_slot)
    : buffer(buffer), layout(layout), number(number), counters(buffer.header().channels[number]), earlier_rows(rows), rows(rows), oldest_band(rows / layout.height) {
    counters.rows = rows, counters.written_bands = oldest_band;
    enter(first_slot);
}

void Channel::enter(int64_t offset) {
    current = buffer.memory->data() + offset, free_rows = layout.height - rows % layout.height;
    layout.link(current) = {rows / layout.height, counters.newest_slot.load(std::memory_order_relaxed)};
    slots.push_back(offset);
    counters.newest_slot.store(offset, std::memory_order_release);
}

int64_t Channel::pop_oldest() {
    const int64_t offset = slots.front();
    return slots.pop_front(), ++oldest_band, offset;
}

int64_t Channel::take_slot() {
    const std::lock_guard guard(buffer.mutex);
    if (const int64_t offset = buffer.next_slot(*this); offset != Arena::NO_ROOM) enter(offset);
    buffer.starved_channels += !free_rows - std::exchange(is_starved, !free_rows);
    return free_rows;
}

int64_t Channel::logged_bytes() const { return ((buffer.is_released() ? rows : counters.rows.load()) - earlier_rows) * layout.row_bytes; }

void Channel::publish(int64_t added) {
    counters.rows.store(rows += added, std::memory_order_release);
    if (free_rows -= added) return;
    [[maybe_unused]] const auto ignored = write(buffer.doorbell, "", 1);  // a full pipe has woken the writer already
}

int64_t Channel::put(const char* given, int64_t count) {
    if ((count = std::min(count, room()))) layout.scatter(current, next_row(), given, count), publish(count);
    // A short row is stored through the cache, and the next one's lines can come while the driver computes.
    if (layout.row_bytes < SHORT_COPY && free_rows && layout.is_plain())
        for (int64_t at = 0; at < layout.row_bytes; at += 64) __builtin_prefetch(current + next_row() * layout.row_bytes + at, 1);
    return count;
}

SharedBuffer::SharedBuffer(nb::handle mapping, int64_t budget, int doorbell)
    : budget(budget), memory(std::in_place, mapping, PyBUF_WRITABLE), doorbell(doorbell) {
    grow(budget);
}

void SharedBuffer::wait(Pause& pause) {
    const auto now = std::chrono::steady_clock::now;
    const auto began = now();
    double& waited = starved_channels ? waited_for_writer : waited_for_gpu;
    pause();
    const auto counted = std::exchange(waited_until, now());  // so threads that wait together count once
    waited += std::chrono::duration<double>(waited_until - std::max(began, counted)).count();
}

std::vector<int64_t> SharedBuffer::channel_steps() {
    const ChannelCounters* const counters = header().channels;
    std::vector<int64_t> steps(channels.size());
    for (size_t number = 0; number < steps.size(); ++number) steps[number] = counters[number].steps;
    return steps;
}

void SharedBuffer::note_use() { peak_bytes = std::clamp(owned + borrowed, peak_bytes.load(), budget); }

void SharedBuffer::grow(int64_t size) {
    size = std::min(size, memory->size() - end);
    arena.give(end, size), end += size;
}

void SharedBuffer::reclaim() {
    for (auto at = borrowers.begin(); at != borrowers.end();) {
        Channel& channel = **at;
        const int64_t size = channel.layout.slot_bytes();
        while (channel.slots.size() > 1 && channel.oldest_is_written()) arena.give(channel.pop_oldest(), size), borrowed -= size;
        at = channel.slots.size() > 1 ? std::next(at) : borrowers.erase(at);
    }
}

int64_t SharedBuffer::next_slot(Channel& channel) {
    reclaim();
    const int64_t size = channel.layout.slot_bytes();
    int64_t offset;
    if (channel.oldest_is_written()) {
        offset = channel.pop_oldest();
    } else if ((offset = arena.take(size, channel.layout.alignment())) != Arena::NO_ROOM) {
        borrowers.insert(&channel), borrowed += size;
        note_use(), populate(offset, size);
    }
    header().hurry = offset == Arena::NO_ROOM || 2 * borrowed > end - int64_t(sizeof(SharedHeader)) - owned;
    return offset;
}

// One call is cheaper than a fault for each page that is used for the first time.
void SharedBuffer::populate(int64_t offset, int64_t size) {
#ifdef MADV_POPULATE_WRITE
    const int64_t first = std::max(offset, touched) / PAGE * PAGE;
    if (offset + size - first >= LARGE_CHUNK) madvise(memory->data() + first, offset + size - first, MADV_POPULATE_WRITE);
#endif
    touched = std::max(touched, offset + size);
}

Channel* SharedBuffer::open_channel(const BandLayout& layout, int64_t rows, int64_t steps, int64_t kept_steps) {
    const std::lock_guard guard(mutex);
    const int64_t number = channels.size(), size = layout.slot_bytes();
    ChannelCounters* const counters = header().channels;
    require(number < MOST_CHANNELS, "there are too many channels");
    reclaim();
    // Padding does not count against the budget, of this slot or of a second one.
    grow(2 * (size - layout.height * layout.row_bytes) + layout.alignment());
    const int64_t offset = arena.take(size, layout.alignment());
    if (offset == Arena::NO_ROOM) return nullptr;
    owned += size, note_use();
    counters[number].steps = steps, counters[number].kept_steps = kept_steps;  // before the writer looks
    return &channels.emplace_back(*this, layout, number, rows, offset);
}

namespace {

void bind_layout(nb::module_& module) {
    const auto rows_within = [](const BandLayout& layout, const View& band, int64_t first, const View& rows) {
        const int64_t count = rows.size() / layout.row_bytes;
        require(band.size() >= layout.bytes() && first >= 0 && first + count <= layout.height, "these rows are outside the band");
        return count;
    };
    nb::class_<BandLayout>(module, "BandLayout")
        .def("__init__", [](BandLayout* self, int64_t height, int64_t chunks, int64_t chunk_row_bytes, int64_t row_bytes, nb::handle runs) {
            const View table(runs);
            new (self) BandLayout{{height, chunks, chunk_row_bytes}, row_bytes, {table.data<Run>(), table.data<Run>() + table.size() / sizeof(Run)}};
        })
        .def_prop_ro("chunk_bytes", [](const BandLayout& self) { return self.chunk_bytes(); })
        .def_prop_ro("chunk_pitch", [](const BandLayout& self) { return self.chunk_pitch(); })
        .def_prop_ro("nbytes", [](const BandLayout& self) { return self.bytes(); })
        .def("scatter", [=](const BandLayout& self, nb::handle to, int64_t first, nb::handle from) {
            const View band(to, PyBUF_WRITABLE), rows(from);
            self.scatter(band.data(), first, rows.data(), rows_within(self, band, first, rows));
        })
        .def("is_finite", [](const BandLayout& self, nb::handle memory, int64_t first, int64_t end, size_t itemsize) {
            const View band(memory);
            require(band.size() >= self.bytes() && 0 <= first && first <= end && end <= self.height, "these rows are outside the band");
            nb::gil_scoped_release released;
            const char* const start = band.data() + first * self.chunk_row_bytes;
            for (int64_t chunk = 0; chunk < self.chunks; ++chunk)
                if (!vector_kernels().is_finite(start + chunk * self.chunk_pitch(), (end - first) * self.chunk_row_bytes, itemsize)) return false;
            return true;
        })
        .def("gather", [=](const BandLayout& self, nb::handle from, int64_t first, nb::handle to) {
            const View band(from), rows(to, PyBUF_WRITABLE);
            self.gather(band.data(), first, rows.data(), rows_within(self, band, first, rows));
        });
}

}  // namespace

void bind_shared_buffer(nb::module_& module) {
    module.attr("HEADER_BYTES") = sizeof(SharedHeader);
    module.attr("MOST_CHANNELS") = MOST_CHANNELS;
    module.attr("LARGE_CHUNK") = LARGE_CHUNK;
    module.attr("PAGE") = PAGE;
    bind_layout(module);
    nb::class_<SharedBuffer>(module, "SharedBuffer")
        .def(nb::init<nb::handle, int64_t, int>())
        .def("refuse", [](SharedBuffer& self, bool has_failed) {
            if (has_failed) self.has_failed = true;
            self.is_open = false;
        })
        .def("set_hurry", [](SharedBuffer& self, bool hurry) { if (!self.is_released()) self.header().hurry = hurry; })
        .def("announce_news", [](SharedBuffer& self) { self.has_news = true; })
        .def("take_news", [](SharedBuffer& self) { return self.has_news.exchange(false); })
        .def_ro("waited_for_writer", &SharedBuffer::waited_for_writer)
        .def_ro("replays", &SharedBuffer::replays)
        .def_ro("waited_for_gpu", &SharedBuffer::waited_for_gpu)
        .def_prop_ro("peak_bytes", [](SharedBuffer& self) { return self.peak_bytes.load(); })
        .def("channel_steps", [](SharedBuffer& self) {
            const std::vector<int64_t> steps = self.channel_steps();
            return nb::bytes(steps.data(), steps.size() * sizeof(int64_t));
        })
        .def("open_channel", &SharedBuffer::open_channel, nb::rv_policy::reference_internal)
        .def("release", &SharedBuffer::release);
    nb::class_<Channel>(module, "Channel").def_ro("number", &Channel::number);
}
