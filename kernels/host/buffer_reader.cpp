// The writer's end of the shared memory.
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "band_layout.h"
#include "python.h"

namespace {

using Counts = std::tuple<int64_t, int64_t, int64_t>;  // rows, steps and kept steps

struct ChannelReader {
    BandShape shape;
    int64_t next_band;                 // the first that has not been taken
    std::map<int64_t, int64_t> slots;  // by band, of those that are not yet written
    Counts seen{-1, -1, -1};           // by `take_changed`
};

struct BufferReader {
    View memory;
    std::map<int64_t, ChannelReader> channels;

    explicit BufferReader(nb::handle mapping) : memory(mapping, PyBUF_WRITABLE) {}
    ChannelCounters& counters(int64_t number) const { return memory.data<SharedHeader>()->channels[number]; }

    void attach(int64_t number, const BandLayout& layout) { channels[number] = {layout, counters(number).written_bands, {}}; }

    // In the reverse of the order in which the driver counts, so no step is ahead of its rows.
    Counts counts(int64_t number) const {
        const int64_t steps = counters(number).steps, kept_steps = counters(number).kept_steps;
        return {counters(number).rows, steps, kept_steps};
    }

    // The channels whose counts have changed since the last call.
    std::vector<int64_t> take_changed() {
        std::vector<int64_t> numbers;
        for (auto& [number, channel] : channels) {
            const Counts now = counts(number);
            if (now != channel.seen) numbers.push_back(number);
            channel.seen = now;
        }
        return numbers;
    }

    std::vector<int64_t> with_full_bands() const {
        std::vector<int64_t> numbers;
        for (const auto& [number, channel] : channels)
            if (counters(number).rows / channel.shape.height > channel.next_band) numbers.push_back(number);
        return numbers;
    }

    // Of the first band that has not been taken, which must have begun. The links lead back to it.
    int64_t next_slot(int64_t number) {
        ChannelReader& channel = channels.at(number);
        for (int64_t offset = counters(number).newest_slot; !channel.slots.count(channel.next_band);) {
            require(offset >= int64_t(sizeof(SharedHeader)) && offset + channel.shape.slot_bytes() <= memory.size(), "a slot's link is broken");
            const SlotLink link = channel.shape.link(memory.data() + offset);
            require(link.band >= channel.next_band && channel.slots.emplace(link.band, offset).second, "a band has no slot");
            offset = link.previous_slot;
        }
        return channel.slots[channel.next_band];
    }

    // The slot of the next band if that is whole within `rows`, and else -1.
    int64_t take_band(int64_t number, int64_t rows) {
        ChannelReader& channel = channels.at(number);
        if (rows / channel.shape.height <= channel.next_band) return -1;
        const int64_t offset = next_slot(number);
        return channel.slots.erase(channel.next_band++), offset;
    }
};

}  // namespace

void bind_buffer_reader(nb::module_& module) {
    nb::class_<BufferReader>(module, "BufferReader")
        .def(nb::init<nb::handle>())
        .def("attach", &BufferReader::attach)
        .def("detach", [](BufferReader& self, int64_t number) { self.channels.erase(number); })
        .def("counts", &BufferReader::counts)
        .def("take_changed", &BufferReader::take_changed)
        .def("with_full_bands", &BufferReader::with_full_bands)
        .def("next_slot", &BufferReader::next_slot)
        .def("take_band", &BufferReader::take_band)
        .def("release_band", [](BufferReader& self, int64_t number) { ++self.counters(number).written_bands; });
}
