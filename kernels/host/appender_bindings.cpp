#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "appender.h"

namespace {

using Type = std::pair<char, int>;
using Axis = std::pair<int64_t, int64_t>;  // its size and its stride

template <class T>
std::vector<T> vector_of(nb::handle array) {
    if (array.is_none()) return {};
    const View view(array);
    return {view.data<T>(), view.data<T>() + view.size() / sizeof(T)};
}

void construct(Appender* self, Channel& channel, std::string name, std::tuple<int64_t, int64_t, int64_t, int64_t> clock,
               Operation operation, Type kept, int64_t columns, nb::handle selected, nb::handle weights, double divisor, uint64_t overflow_mark) {
    const auto [every, lead, start, stop] = clock;
    new (self) Appender(channel, name, {every, lead, start, stop}, {operation, {kept.first, kept.second}, columns, vector_of<int64_t>(selected), vector_of<double>(weights), divisor, overflow_mark});
}

RowForm describe(const Appender& self, Type type, Axis members, Axis columns, const std::vector<Axis>& axes, std::optional<std::pair<uintptr_t, int64_t>> kernel) {
    require(axes.size() + (kernel && members.first > 1) <= AXES && (!kernel || self.device), "these rows cannot be described");
    RowForm form{{}, {type.first, type.second}};
    Source& source = form.source;
    std::tie(source.width, source.column_stride) = columns, source.inner = 1;
    source.columns = members.first * source.width, source.member_stride = members.second;
    for (const auto& [size, stride] : axes) source.sizes[source.axes] = size, source.strides[source.axes++] = stride, source.inner *= size;
    if (kernel) form.is_on_device = true, form.kernel = cuda::Handle(kernel->first), form.alignment = kernel->second;
    return self.describe(form);
}

void append(nb::pointer_and_handle<Appender> self, nb::handle row, nb::handle stream) {
    if (!self.p->append_if_known(row, stream)) self.h.attr("check_and_append")(row, stream);
    self.p->report_news();
}

void take(Appender& self, const RowForm& form, uintptr_t first, int64_t count, int64_t stride, nb::handle owner, nb::handle stream, int64_t steps, std::optional<int64_t> first_step, nb::handle exported) {
    self.take({form, reinterpret_cast<char*>(first), count, stride}, steps, first_step, owner, stream, exported_stream(exported));
}

void check_rows(Appender& self, const RowForm& form, uintptr_t first, int64_t count, int64_t stride) {
    self.check_rows({form, reinterpret_cast<char*>(first), count, stride});
}

// Both arrays are of int64. Without steps, all events belong to the first.
bool take_events(Appender& self, nb::handle positions, nb::handle steps, int64_t more, std::optional<int64_t> first_step) {
    const auto places = vector_of<int64_t>(positions), own_steps = vector_of<int64_t>(steps);
    require(steps.is_none() || own_steps.size() == places.size(), "the events do not match their steps");
    std::vector<Appender::Event> events(places.size());
    for (size_t i = 0; i < events.size(); ++i) events[i] = {steps.is_none() ? 1 : own_steps[i], places[i]};
    const bool is_logged = self.take_events(std::move(events), more, first_step);
    if (is_logged) self.report_news();
    return is_logged;
}

std::tuple<int64_t, int64_t, int64_t> kept(const Appender& self, int64_t steps) {
    const int64_t first = self.clock.step_of(self.next_row()) - 1 - self.steps, rows = self.clock.rows_after(self.steps + steps) - self.next_row();
    if (rows <= 1) return {rows ? first : 0, rows ? first + 1 : 0, 1};
    return {first, first + (rows - 1) * self.clock.every + 1, self.clock.every};
}

}  // namespace

void bind_appender(nb::module_& module) {
    module.attr("AXES") = AXES;
    module.attr("CAPTURE_ADVICE") = CAPTURE_ADVICE;
    nb::enum_<Operation>(module, "Operation").value("GATHER", Operation::GATHER).value("SUM", Operation::SUM).value("SPIKES", Operation::SPIKES);
    nb::class_<RowForm>(module, "RowForm");
    nb::class_<Appender>(module, "Appender")
        .def("__init__", construct, "channel"_a, "name"_a, "clock"_a, "operation"_a, "kept"_a, "columns"_a, "selected"_a.none(), "weights"_a.none(), "divisor"_a, "overflow_mark"_a, nb::keep_alive<1, 2>())
        .def_ro("name", &Appender::name)
        .def_prop_ro("operation", [](const Appender& self) { return self.packing.operation; })
        .def_ro("steps", &Appender::steps)
        .def_rw("held_until", &Appender::held_until)
        .def_ro("captured_samples", &Appender::captured_samples)
        .def_prop_ro("logged_bytes", [](const Appender& self) { return self.channel.logged_bytes(); })
        .def("report_news", &Appender::report_news)
        .def("append", append, "row"_a.none(), "stream"_a = nb::none(), "Logs the next step.")
        .def("append_if_known", [](Appender& self, nb::handle row) { return self.append_if_known(row, nb::none()); })
        .def("describe", describe, "type"_a, "members"_a, "columns"_a, "axes"_a, "kernel"_a.none())
        .def("use_device", &Appender::use_device, nb::keep_alive<1, 2>())
        .def("know_host_row", &Appender::know_host_row)
        .def("know_device_row", [](Appender& self, const RowForm& form, nb::object type, nb::object dtype, nb::dict interface, nb::object unwrap, nb::object find_stream) {
            self.known_device_row = std::make_shared<KnownDeviceRow>(KnownDeviceRow{form, type, dtype, interface, unwrap, find_stream});
        }, "form"_a, "type"_a, "dtype"_a.none(), "interface"_a, "unwrap"_a.none(), "find_stream"_a.none())
        .def("take", take, "form"_a, "first"_a, "count"_a, "stride"_a, "owner"_a.none(), "stream"_a.none(), "steps"_a, "first_step"_a.none(), "exported"_a = nb::none())
        .def("check_rows", check_rows)
        .def("take_events", take_events, "positions"_a, "steps"_a.none(), "more"_a, "first_step"_a.none())
        .def("skip", &Appender::skip)
        .def("begin_steps", &Appender::begin_steps)
        .def("kept", kept)
        .def("finish_step", &Appender::finish_step)
        .def("wait_for_turn", [](Appender& self) { self.turn.lock(), self.turn.unlock(); })
        .def("release", &Appender::release);
}
