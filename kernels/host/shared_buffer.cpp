// The driver's end of the shared memory.
//
// All state changes with the GIL held, and no Python runs in the middle of a change. So neither
// another thread nor Ctrl-C can find a change half made.
#include <nanobind/stl/tuple.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <set>
#include <thread>

#include "band_layout.h"
#include "python.h"

namespace {

constexpr int64_t WORTH_RELEASING_THE_GIL = 256 << 10;  // bytes to copy

struct Slots {
    ChannelCounters* counters;
    int64_t size, oldest_band;
    std::deque<int64_t> offsets;

    bool oldest_is_written() const { return oldest_band < counters->written_bands.load(std::memory_order_acquire); }
    int64_t pop_oldest() {
        const int64_t offset = offsets.front();
        return offsets.pop_front(), ++oldest_band, offset;
    }
};

// Every channel owns one slot, so that none can starve. Further slots are borrowed.
struct SharedBuffer {
    std::optional<Bytes> memory;
    int doorbell;
    nb::object raise_failure;
    bool has_failed = false;
    Arena arena;
    int64_t end = sizeof(SharedHeader), touched = end, owned = 0, borrowed = 0;
    std::deque<Slots> channels;
    std::set<Slots*> borrowers;

    SharedBuffer(nb::handle mapping, int64_t budget, int doorbell, nb::object raise_failure)
        : memory(std::in_place, mapping, true), doorbell(doorbell), raise_failure(raise_failure) {
        grow(budget);
    }

    SharedHeader& header() {
        require(memory.has_value(), "the logger is closed");
        return *memory->data<SharedHeader>();
    }

    void grow(int64_t size) {
        size = std::min(size, memory->size() - end);
        arena.give(end, size), end += size;
    }

    void reclaim() {
        for (auto at = borrowers.begin(); at != borrowers.end();) {
            Slots& slots = **at;
            while (slots.offsets.size() > 1 && slots.oldest_is_written()) arena.give(slots.pop_oldest(), slots.size), borrowed -= slots.size;
            at = slots.offsets.size() > 1 ? std::next(at) : borrowers.erase(at);
        }
    }

    int64_t next_slot(Slots& slots, int64_t alignment) {
        reclaim();
        int64_t offset;
        if (slots.oldest_is_written()) {
            offset = slots.pop_oldest();
        } else if ((offset = arena.take(slots.size, alignment)) != Arena::NO_ROOM) {
            borrowers.insert(&slots), borrowed += slots.size;
            populate(offset, slots.size);
        }
        header().hurry = offset == Arena::NO_ROOM || 2 * borrowed > end - int64_t(sizeof(SharedHeader)) - owned;
        return offset;
    }

    // One call is cheaper than a fault for each page that is used for the first time.
    void populate(int64_t offset, int64_t size) {
#ifdef MADV_POPULATE_WRITE
        const int64_t first = std::max(offset, touched) / PAGE * PAGE;
        if (offset + size - first >= LARGE_CHUNK) madvise(memory->data() + first, offset + size - first, MADV_POPULATE_WRITE);
#endif
        touched = std::max(touched, offset + size);
    }

    // A full pipe has woken the writer already.
    void ring() const { [[maybe_unused]] const auto ignored = write(doorbell, "", 1); }
};

// The rows of one node on their way through the buffer. One thread at a time may fill it.
struct Channel {
    nb::object keeps_buffer;
    SharedBuffer& buffer;
    BandLayout layout;
    Slots& slots;
    int64_t number, rows, steps = 0, kept_steps = 0;  // copies that outlive the memory

    int64_t band() const { return rows / layout.height; }

    void enter(int64_t offset) {
        layout.link(buffer.memory->data() + offset) = {band(), slots.counters->newest_slot.load(std::memory_order_relaxed)};
        slots.offsets.push_back(offset);
        slots.counters->newest_slot.store(offset, std::memory_order_release);
    }

    // Polling keeps the wait open to Ctrl-C and to the writer's death.
    void wait_for_room() {
        using namespace std::chrono_literals;
        for (auto pause = 50us; buffer.header(), band() == slots.oldest_band + int64_t(slots.offsets.size()); pause = std::min(2 * pause, 1000us)) {
            if (const int64_t offset = buffer.next_slot(slots, layout.alignment()); offset != Arena::NO_ROOM) return enter(offset);
            if (buffer.has_failed) buffer.raise_failure();
            {
                nb::gil_scoped_release released;
                std::this_thread::sleep_for(pause);
            }
            if (PyErr_CheckSignals()) throw nb::python_error();
        }
    }

    std::tuple<int64_t, int64_t, int64_t> room() {
        wait_for_room();
        const int64_t row = rows % layout.height;
        return {slots.offsets.back(), row, layout.height - row};
    }

    void count(Counter ChannelCounters::*counter, int64_t value) {
        buffer.header();
        (slots.counters->*counter).store(value, std::memory_order_release);
    }

    void publish(int64_t added) {
        count(&ChannelCounters::rows, rows + added);
        if ((rows += added) % layout.height == 0) buffer.ring();
    }

    void put(nb::handle array, int64_t first_row) {
        std::optional<Bytes> given;
        try {
            given.emplace(array);
        } catch (const nb::python_error&) {  // it has gaps
            given.emplace(array.attr("copy")());
        }
        require(given->size() % layout.row_bytes == 0, "these are no whole rows");
        const int64_t total = given->size() / layout.row_bytes;
        int64_t done = 0;
        // A signal handler may finish the same call during the wait, so ask again after that.
        const auto is_left = [&] { return (done = first_row < 0 ? done : rows - first_row) < total; };
        while (is_left() && (wait_for_room(), is_left())) {
            const int64_t row = rows % layout.height, count = std::min(total - done, layout.height - row);
            char* const slot = buffer.memory->data() + slots.offsets.back();
            std::optional<nb::gil_scoped_release> released;
            if (count * layout.row_bytes >= WORTH_RELEASING_THE_GIL) released.emplace();
            layout.scatter(slot, row, given->data() + done * layout.row_bytes, count);
            released.reset();
            publish(count), done += count;
        }
    }
};

Channel* open_channel(SharedBuffer& buffer, const BandLayout& layout, int64_t rows) {
    const int64_t number = buffer.channels.size(), size = layout.slot_bytes(), band = rows / layout.height;
    require(number < MOST_CHANNELS, "there are too many channels");
    ChannelCounters& counters = buffer.header().channels[number];
    buffer.reclaim();
    // Padding does not count against the budget, of this slot or of a second one.
    buffer.grow(2 * (size - layout.height * layout.row_bytes) + layout.alignment());
    const int64_t offset = buffer.arena.take(size, layout.alignment());
    if (offset == Arena::NO_ROOM) return nullptr;
    buffer.owned += size;
    counters.rows = rows, counters.written_bands = band;
    buffer.channels.push_back({&counters, size, band, {}});
    auto* channel = new Channel{nb::find(buffer), buffer, layout, buffer.channels.back(), number, rows};
    return channel->enter(offset), channel;
}

// A range of an arena that goes back when nothing refers to it any more.
struct Lease {
    std::shared_ptr<Arena> arena;
    int64_t start, size;
    ~Lease() { arena->give(start, size); }
};

struct Lender {
    std::shared_ptr<Arena> arena = std::make_shared<Arena>();
    explicit Lender(int64_t size) { arena->give(0, size); }
    Lease* lend(int64_t size) {
        const int64_t start = arena->take(size);
        return start == Arena::NO_ROOM ? nullptr : new Lease{arena, start, size};
    }
};

void bind_layout(nb::module_& module) {
    const auto rows_within = [](const BandLayout& layout, const Bytes& band, int64_t first, const Bytes& rows) {
        const int64_t count = rows.size() / layout.row_bytes;
        require(band.size() >= layout.bytes() && first >= 0 && first + count <= layout.height, "these rows are outside the band");
        return count;
    };
    nb::class_<BandLayout>(module, "BandLayout")
        .def("__init__", [](BandLayout* self, int64_t height, int64_t chunks, int64_t chunk_row_bytes, int64_t row_bytes, nb::handle runs) {
            const Bytes table(runs);
            new (self) BandLayout{{height, chunks, chunk_row_bytes}, row_bytes, {table.data<Run>(), table.data<Run>() + table.size() / sizeof(Run)}};
        })
        .def_prop_ro("chunk_bytes", [](const BandLayout& self) { return self.chunk_bytes(); })
        .def_prop_ro("chunk_pitch", [](const BandLayout& self) { return self.chunk_pitch(); })
        .def_prop_ro("nbytes", [](const BandLayout& self) { return self.bytes(); })
        .def("scatter", [=](const BandLayout& self, nb::handle to, int64_t first, nb::handle from) {
            const Bytes band(to, true), rows(from);
            self.scatter(band.data(), first, rows.data(), rows_within(self, band, first, rows));
        })
        .def("gather", [=](const BandLayout& self, nb::handle from, int64_t first, nb::handle to) {
            const Bytes band(from), rows(to, true);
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
        .def(nb::init<nb::handle, int64_t, int, nb::object>())
        .def_rw("has_failed", &SharedBuffer::has_failed)
        .def("set_hurry", [](SharedBuffer& self, bool hurry) { if (self.memory) self.header().hurry = hurry; })
        .def("open_channel", open_channel)
        .def("release", [](SharedBuffer& self) { self.memory.reset(), self.has_failed = false, self.raise_failure.reset(); });
    nb::class_<Channel>(module, "Channel")
        .def_ro("number", &Channel::number)
        .def_ro("rows", &Channel::rows)
        .def_prop_rw("steps", [](Channel& self) { return self.steps; },
                     [](Channel& self, int64_t steps) { self.count(&ChannelCounters::steps, steps), self.steps = steps; })
        .def_prop_rw("kept_steps", [](Channel& self) { return self.kept_steps; },
                     [](Channel& self, int64_t steps) { self.count(&ChannelCounters::kept_steps, steps), self.kept_steps = steps; })
        .def("put", [](Channel& self, nb::handle rows) { self.put(rows, -1); })
        .def("put_from", [](Channel& self, int64_t first_row, nb::handle rows) { self.put(rows, first_row); })
        .def("room", &Channel::room)
        .def("publish", &Channel::publish);
    nb::class_<Lease>(module, "Lease").def_ro("start", &Lease::start);
    nb::class_<Lender>(module, "Lender").def(nb::init<int64_t>()).def("lend", &Lender::lend);
}
