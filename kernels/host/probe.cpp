#include "probe.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

constexpr size_t FIRST_TARGET = sizeof(SampleJob) / sizeof(char*);

Probe::Turns::Turns(const std::vector<Input>& inputs) : inputs(inputs) {
    inputs[0].appender->require_open();
    try {
        for (; taken < inputs.size(); ++taken) inputs[taken].appender->turn.lock();
        inputs[0].appender->require_open();
    } catch (...) {
        release();
        throw;
    }
}

void Probe::Turns::release() {
    while (taken) inputs[--taken].appender->turn.unlock();
}

Probe::Probe(std::vector<Input> given, nb::object sources) : inputs(std::move(given)), sources(sources) {
    require(!inputs.empty(), "a probe needs an array");
    std::sort(inputs.begin(), inputs.end(), [](const Input& a, const Input& b) { return a.appender->channel.number < b.appender->channel.number; });
    for (Input& input : inputs) {
        if (!input.find_address.is_none()) input.address = nb::cast<uintptr_t>(input.find_address());
        if (input.form.is_on_device) members.push_back(&input);
    }
    require_room(1, "one sample of these " + std::to_string(members.size()) + " arrays on the GPU");
}

// For the samples that keep the most rows, so that the first replay is refused and not a later one.
void Probe::require_room(int64_t samples, const std::string& what) const {
    int64_t needed = 0;
    for (const Input* member : members) {
        const Appender& array = *member->appender;
        const int64_t most = (samples - 1) / array.clock.every + 1, left = array.clock.rows_after(array.clock.stop) - array.next_row();
        needed += array.on_device->block_bytes(member->form.source, std::clamp<int64_t>(left, 1, most));
    }
    if (needed && needed > members[0]->appender->device->size)
        throw std::invalid_argument(what + " needs buffer_bytes=" + std::to_string(needed) + " or more, not " + std::to_string(members[0]->appender->channel.buffer.budget));
}

// Until they are uploaded, `tables` holds their offsets.
std::vector<char> Probe::tables_to_upload() {
    std::vector<Member> described;
    std::vector<int32_t> member_of_group;
    for (const Input* input : members) {
        described.push_back({input->form.source, input->appender->clock, input->row, input->kind, int32_t(member_of_group.size())});
        member_of_group.insert(member_of_group.end(), input->form.source.groups, described.size() - 1);
    }
    std::vector<char> bytes;
    const auto add = [&](auto*& table, size_t count, const void* values = nullptr) {
        const size_t offset = bytes.size(), size = count * sizeof *table;
        bytes.resize(round_up(offset + size, 16));
        if (values) memcpy(&bytes[offset], values, size);
        table = reinterpret_cast<std::remove_reference_t<decltype(table)>>(offset);
    };
    tables.groups = member_of_group.size();
    add(tables.gate, 1), add(tables.members, members.size(), described.data()), add(tables.reservations, members.size());
    add(tables.member_of_group, tables.groups, member_of_group.data()), add(tables.progress, tables.groups);
    return bytes;
}

void Probe::use_device(char* uploaded, nb::object memory, Kernels own, int64_t most_members, StreamFinders own_finders, nb::object noter) {
    require(!members.empty() && int64_t(members.size()) <= most_members, "the kernel does not fit the probe");
    const auto move = [&](auto*&... table) { ((table = reinterpret_cast<std::remove_reference_t<decltype(table)>>(uploaded + uintptr_t(table))), ...); };
    move(tables.gate, tables.members, tables.reservations, tables.member_of_group, tables.progress);
    device = members[0]->appender->device, kernels = own, finders = own_finders, note_capture = noter;
    sources = nb::make_tuple(sources, memory);
    job.resize(FIRST_TARGET + most_members);
}

void Probe::launch_sample(const Stream& stream, uint64_t own_capture, uint32_t serial) {
    const SampleJob head{tables, own_capture, serial};
    memcpy(job.data(), &head, sizeof head);
    cuda::launch(kernels.sample, tables.groups, 1, GROUP, stream.handle, job.data());
}

void Probe::hold_sources(const EventRef& end) {
    const Held held{sources, nullptr, 0, 0, end};
    for (const Input* member : members) device->hold(*member->appender->on_device, held);
}

Streams Probe::other_streams(nb::handle given) const {
    const nb::handle find = given.is_none() ? finders.others_by_default : finders.exported;
    Streams others;
    if (find.is_none()) return others;
    const nb::object found = find();
    for (const nb::handle handle : found) others.push_back(exported_stream(handle));
    return others;
}

// Python may run.
void Probe::require_unmoved() const {
    for (const Input& input : inputs) {
        if (input.find_address.is_none() || nb::cast<uintptr_t>(input.find_address()) == input.address) continue;
        throw std::invalid_argument(
            input.appender->name + ": its source has moved to other memory since the probe was made, "
            "as after resize_ or share_memory_; make a new probe, or append it instead");
    }
}

bool Probe::are_ready(bool for_replay) {
    require_unmoved();
    bool all = true;
    for (const Input& input : inputs) {
        Appender& array = *input.appender;
        array.require_usable();
        if (for_replay || array.clock.keeps(array.steps + 1)) all &= array.is_ready(input.form.is_on_device);
    }
    return all;
}

Probe::Outcome Probe::sample_on_device(Stream& stream, const Streams& others) {
    claims.clear();
    for (const Input* member : members)
        if (const Appender& array = *member->appender; array.clock.keeps(array.steps + 1))
            claims.push_back({array.on_device, &member->form.source, array.next_block_row(), 1, 1});
    EventRef end;
    Outcome outcome;
    {
        const DeviceBuffer::Section section(*device);
        outcome = device->context.run(!claims.empty(), [&] {
            if (cuda::is_capturing(stream.handle)) return Outcome::CAPTURING;
            if (claims.empty()) return Outcome::QUEUED;
            if (!device->reserve(claims.data(), claims.size())) return Outcome::NO_ROOM;
            for (size_t number = 0, claim = 0; number < members.size(); ++number) {
                const bool is_kept = claim < claims.size() && claims[claim].array == members[number]->appender->on_device;
                job[FIRST_TARGET + number] = is_kept ? claims[claim++].target : nullptr;
            }
            const uint64_t serial = device->new_serial();
            device->follow(stream, others);
            launch_sample(stream, 0, serial);
            end = device->mark(stream);
            device->hold_back(others, stream, end);
            for (const Claim& claim : claims) device->commit(claim, serial, end);
            return Outcome::QUEUED;
        });
    }
    if (end) hold_sources(end), last_stream.remember(stream);
    return outcome;
}

bool Probe::is_held() const {
    return std::any_of(inputs.begin(), inputs.end(), [](const Input& input) { return input.appender->held_until >= 0; });
}

// Python may run.
void Probe::begin_steps(int64_t count) {
    are_ready(false);
    for (const Input& input : inputs) input.appender->check_rows({input.form, input.row, 1, 0});
    for (const Input& input : inputs) input.appender->begin_steps(count);
}

// Nothing counts until every array has room and every row is known to be good.
void Probe::sample(nb::handle given) {
    const Turns turns(inputs);
    const nb::object name = name_of(given);
    Stream stream = device ? last_stream.find(name) : Stream{};
    const Streams others = other_streams(given);
    const auto is_captured = [&] { return device && device->context.run(false, [&] { return cuda::is_capturing(stream.handle); }); };
    if (is_held() && !is_captured()) begin_steps(1);
    const auto is_kept_on_host = [](const Input& input) { return !input.form.is_on_device && input.appender->clock.keeps(input.appender->steps + 1); };
    for (Pause pause;; first().channel.buffer.wait(pause)) {
        if (!are_ready(false)) continue;
        for (const Input& input : inputs)
            if (is_kept_on_host(input)) input.appender->check_row(input.form, input.row);
        const Outcome outcome = device ? sample_on_device(stream, others) : Outcome::QUEUED;
        if (outcome == Outcome::CAPTURING) return capture_sample(stream, name, given.is_none());
        if (outcome == Outcome::QUEUED) break;
    }
    for (const Input& input : inputs) {
        if (is_kept_on_host(input)) input.appender->take_from_host({input.form, input.row, 1, 0}, true);
        input.appender->count(1);
    }
    for (const Input& input : inputs) input.appender->finish_step();
    if (device) device->let_go();
    first().report_news();
}

namespace {

// What `replay` returns. Its `with` is native, so that Ctrl-C cannot leave a replay open.
struct Replaying {
    nb::object keeps_probe, stream;
    Probe* probe;

    void exit(nb::args raised) {
        if (probe->is_replaying()) probe->end_replay(raised[0].is_none());
        else if (raised[0].is_none()) probe->require_open();  // `close` has ended it
        if (raised[0].is_none()) probe->first().report_news();
    }
};

using GivenInput = std::tuple<nb::object, RowForm, uintptr_t, int, std::optional<nb::object>>;

void construct(Probe* self, const std::vector<GivenInput>& given, nb::object sources) {
    std::vector<Probe::Input> inputs;
    for (const auto& [appender, form, row, kind, find_address] : given)
        inputs.push_back({appender, nb::cast<Appender*>(appender), form, reinterpret_cast<char*>(row), kind, find_address.value_or(nb::none())});
    new (self) Probe(std::move(inputs), sources);
}

void use_device(Probe& self, uintptr_t tables, nb::object memory, std::tuple<uintptr_t, uintptr_t, uintptr_t> kernels, int64_t members, nb::tuple finders, nb::object note_capture) {
    const auto [sample, open_gate, close_gate] = kernels;
    self.use_device(reinterpret_cast<char*>(tables), memory, {cuda::Handle(sample), cuda::Handle(open_gate), cuda::Handle(close_gate)}, members, {finders[0], finders[1], finders[2]}, note_capture);
}

}  // namespace

void bind_probe(nb::module_& module) {
    module.attr("GATE_FAULTS") = offsetof(Gate, strays);
    nb::class_<Replaying>(module, "Replaying")
        .def("__enter__", [](Replaying& self) { self.probe->begin_replay(self.stream); })
        .def("__exit__", &Replaying::exit);
    nb::class_<Probe>(module, "Probe", nb::is_weak_referenceable())
        .def("__init__", construct)
        .def_ro("may_be_capturing", &Probe::may_be_capturing)
        .def("tables_to_upload", [](Probe& self) {
            const std::vector<char> tables = self.tables_to_upload();
            return nb::bytes(tables.data(), tables.size());
        })
        .def("use_device", use_device, "tables"_a, "memory"_a, "kernels"_a, "members"_a, "stream_finders"_a, "note_capture"_a)
        .def("sample", &Probe::sample, "stream"_a = nb::none(), "Logs one step of each array.")
        .def("replay", [](nb::pointer_and_handle<Probe> self, nb::object stream) { return Replaying{nb::borrow(self.h), stream, self.p}; }, "stream"_a = nb::none())
        .def("end_replay", [](Probe& self) { if (self.is_replaying()) self.end_replay(false); });
}
