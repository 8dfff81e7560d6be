#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "buffer/buffer_reader.h"
#include "python/mapped_buffer.h"

namespace {

void construct_layout(BandLayout* self, int64_t height, int64_t chunks, int64_t chunk_row_bytes,
                      int64_t row_bytes, nb::handle runs) {
    new (self) BandLayout{{height, chunks, chunk_row_bytes}, row_bytes, vector_of<ByteRun>(runs)};
}

void require_within(const BandLayout& layout, const ByteView& band, int64_t first, int64_t end) {
    require(band.size() >= layout.bytes() && 0 <= first && first <= end && end <= layout.height,
            "these rows are outside the band");
}

void scatter(const BandLayout& layout, nb::handle to, int64_t first, nb::handle from) {
    const ByteView band(to, PyBUF_WRITABLE);
    const ByteView rows(from);
    const int64_t count = rows.size() / layout.row_bytes;
    require_within(layout, band, first, first + count);
    layout.scatter(band.data(), first, rows.data(), count);
}

void gather(const BandLayout& layout, nb::handle from, int64_t first, nb::handle to) {
    const ByteView band(from);
    const ByteView rows(to, PyBUF_WRITABLE);
    const int64_t count = rows.size() / layout.row_bytes;
    require_within(layout, band, first, first + count);
    layout.gather(band.data(), first, rows.data(), count);
}

bool is_finite(const BandLayout& layout, nb::handle memory, int64_t first, int64_t end,
               size_t float_size) {
    const ByteView band(memory);
    require_within(layout, band, first, end);
    const nb::gil_scoped_release released;
    return layout.is_finite(band.data(), first, end, float_size);
}

void bind_layout(nb::module_& module) {
    nb::class_<BandLayout>(module, "BandLayout")
        .def("__init__", construct_layout)
        .def_prop_ro("chunk_bytes", [](const BandLayout& self) { return self.chunk_bytes(); })
        .def_prop_ro("chunk_pitch", [](const BandLayout& self) { return self.chunk_pitch(); })
        .def_prop_ro("nbytes", [](const BandLayout& self) { return self.bytes(); })
        .def("scatter", scatter)
        .def("gather", gather)
        .def("is_finite", is_finite);
}

Channel* open_channel(MappedBuffer& buffer, const BandLayout& layout, int64_t rows, int64_t steps,
                      int64_t kept_steps) {
    return buffer.core.open_channel(layout, {rows, steps, kept_steps});
}

void announce_news(MappedBuffer& buffer, const std::string& alarm) {
    buffer.core.status.alarm.set(alarm);
    buffer.core.status.has_news = true;
}

void refuse(MappedBuffer& buffer, bool has_failed, const std::string& reason) {
    buffer.core.status.refusal.set(reason);
    buffer.core.refuse(has_failed);
}

void bind_drivers_end(nb::module_& module) {
    using Self = MappedBuffer&;
    nb::class_<Channel>(module, "Channel").def_ro("number", &Channel::number);
    nb::class_<MappedBuffer>(module, "SharedBuffer")
        .def(nb::init<nb::handle, int64_t, int>())
        .def("open_channel", open_channel, nb::rv_policy::reference_internal)
        .def("channel_steps", [](Self self) { return bytes_of(self.core.channel_steps()); })
        .def("announce_news", announce_news)
        .def("take_news", [](Self self) { return self.core.status.has_news.exchange(false); })
        .def_prop_ro("replays", [](Self self) { return self.core.status.replays.load(); })
        .def_prop_ro("waited_for_writer",
                     [](Self self) { return self.core.status.waited.for_writer.load(); })
        .def_prop_ro("waited_for_gpu",
                     [](Self self) { return self.core.status.waited.for_gpu.load(); })
        .def_prop_ro("peak_bytes", [](Self self) { return self.core.peak_bytes(); })
        .def("refuse", refuse)
        .def("release", &MappedBuffer::release);
}

// The view is a base, so that it is made first.
struct MappedReader : private ByteView, BufferReader {
    explicit MappedReader(nb::handle mapping)
        : ByteView(mapping, PyBUF_WRITABLE), BufferReader(as_shared_memory()) {}
};

void attach(MappedReader& reader, int64_t number, const BandLayout& layout) {
    reader.attach(number, layout);
}

void bind_writers_end(nb::module_& module) {
    nb::class_<MappedReader>(module, "BufferReader")
        .def(nb::init<nb::handle>())
        .def("attach", attach)
        .def("detach", &BufferReader::detach)
        .def("counts", &BufferReader::counts)
        .def("take_changed", &BufferReader::take_changed)
        .def("with_full_bands", &BufferReader::with_full_bands)
        .def("next_slot", &BufferReader::next_slot)
        .def("take_band", &BufferReader::take_band)
        .def("release_band", &BufferReader::release_band);
}

uintptr_t address_of(nb::handle array) {
    return uintptr_t(ByteView(array, PyBUF_STRIDES).data());
}

}  // namespace

void bind_buffer(nb::module_& module) {
    module.attr("HEADER_BYTES") = sizeof(SharedHeader);
    module.attr("FAILURE_OFFSET") = offsetof(SharedHeader, writers_failure);
    module.attr("MOST_CHANNELS") = MOST_CHANNELS;
    module.attr("LARGE_CHUNK") = LARGE_CHUNK;
    module.attr("PAGE") = PAGE;
    module.def("address_of", address_of);
    bind_layout(module);
    bind_drivers_end(module);
    bind_writers_end(module);
}
