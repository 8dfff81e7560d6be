#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/host_arrays.h"
#include "python/python_appender.h"
#include "python/python_caller.h"

namespace {

using Self = PythonAppender&;
using GivenType = std::pair<char, int>;                             // its kind and its size
using GivenAxis = std::pair<int64_t, int64_t>;                      // its size and its stride
using GivenKernel = std::pair<uintptr_t, int64_t>;                  // its handle and its alignment
using GivenClock = std::tuple<int64_t, int64_t, int64_t, int64_t>;  // as a StepClock

void construct(nb::pointer_and_handle<PythonAppender> self, Channel& channel, std::string name,
               GivenClock clock, Operation operation, GivenType kept, int64_t members,
               int64_t columns, nb::handle selected, nb::handle weights, double divisor,
               uint64_t overflow_mark) {
    const auto [every, lead, start, stop] = clock;
    Packing packing{operation,
                    {kept.first, kept.second},
                    members,
                    columns,
                    vector_of<int64_t>(selected),
                    vector_of<double, LargeVector<double>>(weights),
                    divisor,
                    overflow_mark};
    new (self.p) PythonAppender(self.h.ptr(), channel, std::move(name), {every, lead, start, stop},
                                std::move(packing));
}

RowLayout layout_of(GivenAxis members, GivenAxis columns, const std::vector<GivenAxis>& axes) {
    RowLayout layout{};
    layout.width = columns.first;
    layout.column_stride = columns.second;
    layout.columns = members.first * layout.width;
    layout.member_stride = members.second;
    layout.inner = 1;
    for (const auto& [size, stride] : axes) {
        layout.sizes[layout.axes] = size;
        layout.strides[layout.axes] = stride;
        layout.inner *= size;
        ++layout.axes;
    }
    return layout;
}

RowForm describe(Self self, GivenType type, GivenAxis members, GivenAxis columns,
                 const std::vector<GivenAxis>& axes, std::optional<GivenKernel> kernel) {
    const bool needs_axis_for_batch = kernel && members.first > 1;
    require(axes.size() + needs_axis_for_batch <= AXES && (!kernel || self.device_buffer()),
            "these rows cannot be described");
    RowForm form{{layout_of(members, columns, axes)}, {type.first, type.second}};
    if (kernel) {
        form.is_on_device = true;
        form.kernel = as_pointer(kernel->first);
        form.alignment = kernel->second;
    }
    return self.prepare(form);
}

void use_device(Self self, DeviceBuffer& buffer, uintptr_t selected, uintptr_t weights,
                uintptr_t finishing_kernel) {
    self.use_device(python, buffer, as_pointer<int64_t>(selected), as_pointer<double>(weights),
                    as_pointer(finishing_kernel));
}

void use_windows(Self self, Over over, int64_t every, int64_t values, GivenType total,
                 GivenType kept, uint64_t overflow_mark, nb::handle open_totals) {
    self.use_windows({over,
                      every,
                      values,
                      self.packing.kept,
                      {total.first, total.second},
                      {kept.first, kept.second},
                      overflow_mark},
                     vector_of<char>(open_totals));
}

void use_window_kernel(Self self, uintptr_t kernel, uintptr_t memory) {
    self.use_window_kernel(as_pointer(kernel), as_pointer<char>(memory));
}

std::pair<int64_t, nb::bytes> open_window(Self self) {
    const auto [steps, totals] = self.open_window(python);
    return {steps, bytes_of(totals)};
}

void know_device_row(Self self, const RowForm& form, nb::object type, nb::object dtype,
                     nb::dict interface, nb::object unwrap, nb::object find_stream) {
    self.know_device_row({form, type, dtype, interface, unwrap, find_stream});
}

void append(nb::pointer_and_handle<PythonAppender> self, nb::handle row, nb::handle stream) {
    if (!self.p->append_if_known(row, stream))
        self.h.attr("check_and_append")(row, stream);
    self.p->report_news(python);
}

// Python's `first_step` is the core's `after_step`: the last step before these.
void take(Self self, const RowForm& form, uintptr_t first, int64_t count, int64_t stride,
          nb::handle owner, nb::handle stream, int64_t steps, std::optional<int64_t> first_step,
          nb::handle exported) {
    const GivenSteps given{steps, {form, as_pointer<char>(first), count, stride}, first_step};
    if (form.is_on_device)
        self.take_on_device(given, owner, stream, {exported_stream(exported)});
    else
        self.take(python, given);
}

void take_indices(Self self, const RowForm& form, uintptr_t first, uint32_t length, uintptr_t count,
                  nb::handle owner, nb::handle stream, std::pair<nb::handle, nb::handle> exported) {
    require(form.spikes == SpikeForm::INDICES && length <= form.layout.columns,
            "the indices do not fit their form");
    const Rows rows{form, as_pointer<char>(first), 1, 0, {length, as_pointer<char>(count)}};
    self.take_on_device({1, rows}, owner, stream,
                        {exported_stream(exported.first), exported_stream(exported.second)});
    self.report_news(python);
}

void check_rows(Self self, const RowForm& form, uintptr_t first, int64_t count, int64_t stride) {
    self.check_rows(python, {form, as_pointer<char>(first), count, stride});
}

// Both arrays are of int64. Without steps, all spikes belong to the first.
bool take_events(Self self, nb::handle positions, nb::handle steps, int64_t more,
                 std::optional<int64_t> first_step) {
    const auto own_positions = vector_of<int64_t>(positions);
    const auto own_steps = vector_of<int64_t>(steps);
    require(steps.is_none() || own_steps.size() == own_positions.size(),
            "the events do not match their steps");
    std::vector<GivenSpike> spikes(own_positions.size());
    for (size_t i = 0; i < spikes.size(); ++i)
        spikes[i] = {steps.is_none() ? 1 : own_steps[i], own_positions[i]};
    const bool is_logged = self.take_events(python, std::move(spikes), more, first_step);
    if (is_logged)
        self.report_news(python);
    return is_logged;
}

bool take_records(Self self, nb::handle records, int64_t more, int64_t first_step) {
    const ByteView view(records);
    const bool is_logged =
        self.take_records(python, {view.data(), size_t(view.size())}, more, first_step);
    if (is_logged)
        self.report_news(python);
    return is_logged;
}

void set_stamps(Self self, double t0, double dt, bool label_starts) {
    self.channel.stamps = {t0, dt, label_starts};
}

std::tuple<int64_t, int64_t, int64_t> kept(Self self, int64_t steps) {
    const KeptSteps range = self.kept_among_next(steps);
    return {range.start, range.stop, range.step};
}

void wait_for_shipping_thread(Self self) {
    if (const DeviceBuffer* const buffer = self.device_buffer())
        buffer->wait_for_shipping_thread(python);
}

void bind_state(nb::class_<PythonAppender>& appender) {
    appender.def_ro("name", &Appender::name)
        .def_prop_ro("operation", [](Self self) { return self.packing.operation; })
        .def_prop_ro("steps", [](Self self) { return self.steps(); })
        .def_prop_ro("captured_samples", [](Self self) { return self.captured_samples.load(); })
        .def_prop_ro("logged_bytes", [](Self self) { return self.channel.logged_bytes(); })
        .def_prop_rw(
            "held_until", [](Self self) { return self.held_until.load(); },
            [](Self self, int64_t step) { self.held_until = step; })
        .def("mark_undated", [](Self self, bool is_undated) { self.is_undated = is_undated; })
        .def("set_trial_members", [](Self self, int64_t count) { self.trial_members = count; })
        .def("kept", kept);
}

void bind_forms(nb::class_<PythonAppender>& appender) {
    appender
        .def("describe", describe, "type"_a, "members"_a, "columns"_a, "axes"_a, "kernel"_a.none())
        .def("use_device", use_device, nb::keep_alive<1, 2>())
        .def("know_host_row", &PythonAppender::know_host_row)
        .def("know_device_row", know_device_row, "form"_a, "type"_a, "dtype"_a.none(),
             "interface"_a, "unwrap"_a.none(), "find_stream"_a.none())
        .def("release", &PythonAppender::release);
}

void bind_windows(nb::class_<PythonAppender>& appender) {
    appender
        .def("use_windows", use_windows, "over"_a, "every"_a, "values"_a, "total"_a, "kept"_a,
             "overflow_mark"_a, "open_totals"_a.none())
        .def("use_window_kernel", use_window_kernel)
        .def("open_window", open_window);
}

void bind_steps(nb::class_<PythonAppender>& appender) {
    appender.def("append", append, "row"_a.none(), "stream"_a = nb::none(), "Logs the next step.")
        .def("append_if_known",
             [](Self self, nb::handle row) { return self.append_if_known(row, nb::none()); })
        .def("take", take, "form"_a, "first"_a, "count"_a, "stride"_a, "owner"_a.none(),
             "stream"_a.none(), "steps"_a, "first_step"_a.none(), "exported"_a = nb::none())
        .def("take_indices", take_indices, "form"_a, "first"_a, "length"_a, "count"_a, "owner"_a,
             "stream"_a.none(), "exported"_a)
        .def("check_rows", check_rows)
        .def("take_events", take_events, "positions"_a, "steps"_a.none(), "more"_a,
             "first_step"_a.none())
        .def("take_records", take_records)
        .def("set_stamps", set_stamps)
        .def("skip", [](Self self, int64_t last, int notes) { self.skip(python, last, notes); })
        .def("begin_steps", [](Self self, int64_t count) { self.begin_steps(python, count); })
        .def("finish_step", [](Self self) { self.finish_step(python); })
        .def("report_news", [](Self self) { self.report_news(python); })
        .def("wait_for_shipping_thread", wait_for_shipping_thread)
        .def("wait_for_other_calls", [](Self self) { self.wait_for_other_calls(python); });
}

}  // namespace

void bind_appender(nb::module_& module) {
    module.attr("AXES") = AXES;
    module.attr("BOOLS_AT_ONCE") = BOOLS_AT_ONCE;
    module.attr("CAPTURE_ADVICE") = CAPTURE_ADVICE;
    module.attr("WHOLE_BATCH_ADVICE") = WHOLE_BATCH_ADVICE;
    nb::enum_<Operation>(module, "Operation")
        .value("GATHER", Operation::GATHER)
        .value("SUM", Operation::SUM)
        .value("SPIKES", Operation::SPIKES);
    nb::enum_<Over>(module, "Over")
        .value("SUM", Over::SUM)
        .value("MEAN", Over::MEAN)
        .value("MIN", Over::MIN)
        .value("MAX", Over::MAX);
    nb::class_<RowForm>(module, "RowForm");
    nb::class_<PythonAppender> appender(module, "Appender");
    appender.def("__init__", construct, "channel"_a, "name"_a, "clock"_a, "operation"_a, "kept"_a,
                 "members"_a, "columns"_a, "selected"_a.none(), "weights"_a.none(), "divisor"_a,
                 "overflow_mark"_a, nb::keep_alive<1, 2>());
    bind_state(appender);
    bind_forms(appender);
    bind_windows(appender);
    bind_steps(appender);
}
