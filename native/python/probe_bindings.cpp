// Finds a probe's streams, and watches its sources. See gpulog/logger/probes.py.
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "append/probe.h"
#include "python/host_arrays.h"
#include "python/python_appender.h"
#include "python/python_caller.h"

namespace {

// An array, its form, its row's address, the number of its kind, and its address finder.
using GivenInput = std::tuple<nb::object, RowForm, uintptr_t, int, std::optional<nb::object>>;

// A source that can be given other memory in place.
struct MovableSource {
    const Appender* array;
    nb::object find_address;
    uintptr_t address;  // what that gave at first
};

// Each is a function, or None.
struct StreamFinders {
    nb::object own = nb::none();                // the stream for a call that names none
    nb::object others_by_default = nb::none();  // the further ones for such a call
    nb::object exported = nb::none();           // the further ones for any other call
};

std::vector<Probe::Input> inputs_of(const std::vector<GivenInput>& given) {
    std::vector<Probe::Input> inputs;
    for (const auto& [array, form, row, kind, find_address] : given)
        inputs.push_back({nb::cast<PythonAppender*>(array), form, as_pointer<char>(row), kind});
    return inputs;
}

struct PythonProbe : Probe {
    PythonProbe(const std::vector<GivenInput>& given, nb::object sources);
    nb::object stream_name(nb::handle given) const;
    ProbeStreams find_streams(nb::handle given, nb::handle name);

    std::vector<nb::object> array_objects;  // these two are only kept alive
    nb::object sources;
    std::vector<MovableSource> movable_sources;
    StreamFinders finders;
    LastStream last_stream;
    nb::object note_capture;
};

PythonProbe::PythonProbe(const std::vector<GivenInput>& given, nb::object sources)
    : Probe(inputs_of(given)), sources(std::move(sources)) {
    for (const auto& [array, form, row, kind, find_address] : given) {
        array_objects.push_back(array);
        if (find_address)
            movable_sources.push_back({nb::cast<PythonAppender*>(array), *find_address,
                                       nb::cast<uintptr_t>((*find_address)())});
    }
    std::sort(movable_sources.begin(), movable_sources.end(),
              [](const auto& one, const auto& other) {
                  return one.array->channel.number < other.array->channel.number;
              });
}

nb::object PythonProbe::stream_name(nb::handle given) const {
    return given.is_none() && !finders.own.is_none() ? finders.own() : nb::borrow(given);
}

ProbeStreams PythonProbe::find_streams(nb::handle given, nb::handle name) {
    if (!is_on_device())
        return {};
    ProbeStreams streams{last_stream.find(name), {}};
    const nb::handle find_others = given.is_none() ? finders.others_by_default : finders.exported;
    if (find_others.is_none())
        return streams;
    const nb::object others = find_others();
    for (const nb::handle other : others)
        streams.others.push_back(exported_stream(other));
    return streams;
}

// One call of a probe, for which the user has `given` a stream or None.
class ProbeCaller : public PythonCaller {
public:
    ProbeCaller(PythonProbe& probe, nb::handle given)
        : probe(probe), given(given), name(probe.stream_name(given)) {}

    ProbeStreams find_streams() { return probe.find_streams(given, name); }

    void require_unmoved_sources() override {
        for (const MovableSource& source : probe.movable_sources) {
            if (nb::cast<uintptr_t>(source.find_address()) == source.address)
                continue;
            throw std::invalid_argument(
                source.array->name +
                ": its source has moved to other memory since the probe was made, as after resize_ "
                "or share_memory_; make a new probe, or append it instead");
        }
    }

    void note_capture() override { probe.note_capture(nb::find(probe), name); }

private:
    PythonProbe& probe;
    const nb::handle given;
    const nb::object name;
};

void use_device(PythonProbe& probe, uintptr_t tables, nb::object memory,
                std::array<uintptr_t, 4> kernels, int64_t most_arrays, nb::tuple finders,
                nb::object note_capture) {
    const auto [take_sample, in_graph, open_gate, close_gate] = kernels;
    const auto owner = std::make_shared<PythonOwner>();
    owner->object = nb::make_tuple(probe.sources, memory);
    probe.use_device(as_pointer<char>(tables),
                     {as_pointer(take_sample), as_pointer(in_graph), as_pointer(open_gate),
                      as_pointer(close_gate), most_arrays},
                     owner);
    probe.finders = {finders[0], finders[1], finders[2]};
    probe.note_capture = std::move(note_capture);
}

void sample(PythonProbe& probe, nb::handle stream) {
    probe.require_open(python);  // before a closed logger's sources are asked for their streams
    ProbeCaller caller(probe, stream);
    probe.sample(caller, caller.find_streams());
}

// What `replay` returns. Its `with` is native, so that Ctrl-C cannot leave a replay open.
struct Replaying {
    void enter() const {
        probe->require_capture(python);
        ProbeCaller caller(*probe, stream);
        probe->begin_replay(caller, caller.find_streams(), keep_alive(probe_object));
    }

    void exit(nb::args raised) const {
        const bool has_raised = !raised[0].is_none();
        const bool was_under_way = probe->end_replay(python, !has_raised);
        if (has_raised)
            return;
        if (!was_under_way)
            probe->require_open(python);  // `close` has ended it
        probe->report_news(python);
    }

    PythonProbe* probe;
    nb::object probe_object;
    nb::object stream;
};

Replaying replay(nb::pointer_and_handle<PythonProbe> self, nb::object stream) {
    return {self.p, nb::borrow(self.h), std::move(stream)};
}

}  // namespace

Probe& core_of_probe(nb::handle probe) {
    return nb::cast<PythonProbe&>(probe);
}

void bind_probe(nb::module_& module) {
    using Self = PythonProbe&;
    module.attr("GATE_FAULTS") = offsetof(Gate, strays);
    nb::class_<Replaying>(module, "Replaying")
        .def("__enter__", &Replaying::enter)
        .def("__exit__", &Replaying::exit);
    nb::class_<PythonProbe>(module, "Probe", nb::is_weak_referenceable())
        .def(nb::init<const std::vector<GivenInput>&, nb::object>())
        .def_prop_ro("may_be_capturing", [](Self self) { return self.may_be_capturing.load(); })
        .def("tables_to_upload",
             [](Self self) { return bytes_of(self.tables_to_upload().bytes()); })
        .def("use_device", use_device, "tables"_a, "memory"_a, "kernels"_a, "most_arrays"_a,
             "stream_finders"_a, "note_capture"_a)
        .def("sample", sample, "stream"_a = nb::none(), "Logs one step of each array.")
        .def("replay", replay, "stream"_a = nb::none())
        .def("note_capture", [](Self self) { self.note_capture(nb::find(self), nb::none()); })
        .def("end_replay", [](Self self) { self.end_replay(python, false); });
}
