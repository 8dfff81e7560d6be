// A probe in a CUDA graph. See the Gate in kernels/device/jobs.h.
#include "probe.h"

using cuda::driver;

void Probe::capture_sample(Stream stream, nb::handle name, bool is_found) {
    for (const Input& input : inputs)
        if (!input.form.is_on_device)
            throw std::runtime_error(input.appender->name + " is on the host, where a CUDA graph cannot reach it; give it a probe of its own, or append it between launches");
    uint64_t id = 0;
    device->context.run(true, [&] {
        int status;
        const int code = driver().cuStreamGetCaptureInfo_v2.code(stream.handle, &status, &id, nullptr, nullptr, nullptr);
        if (code == cuda::ERROR_CAPTURE_IMPLICIT) throw std::runtime_error("during CUDA graph capture, `sample` needs the stream that is captured: sample(stream)");
        if (code) throw cuda::Failure{"cuStreamGetCaptureInfo_v2", code};
    });
    if (++id != capture) {  // since 0 means none
        note_capture(nb::find(this), name, is_found);
        are_ready(false);  // Python has run
        capture = id, captured_samples = 0;
    }
    std::fill(job.begin(), job.end(), nullptr);
    device->context.run(true, [&] { launch_sample(stream, capture, 0); });
    ++captured_samples, may_be_capturing = true;
    for (const Input& input : inputs) ++input.appender->captured_samples;
}

// False if there is no room yet. An array that keeps none of the steps claims no rows, but must
// learn of a missed launch all the same.
bool Probe::open_gate(Replay& opening) {
    opening.claims.clear();
    for (const Input* member : members) {
        const Appender& array = *member->appender;
        const int64_t rows = array.clock.rows_after(array.steps + captured_samples) - array.next_row();
        opening.claims.push_back({array.on_device, &member->form.source, array.next_block_row(), std::max<int64_t>(rows, 1), rows});
    }
    const DeviceBuffer::Section section(*device);
    const cuda::Scope scope(device->context);
    if (cuda::is_capturing(opening.stream.handle)) throw std::runtime_error("`replay` goes around a launch of the graph, and cannot be used during CUDA graph capture");
    if (!device->reserve(opening.claims.data(), opening.claims.size())) return false;
    if (gate_closed && gate_closed->stream_id != opening.stream.id()) driver().cuStreamWaitEvent(opening.stream.handle, gate_closed->handle, 0);
    device->follow(opening.stream, opening.others);
    GateJob& gate = opening.job = {tables, capture, uint32_t(captured_samples), uint32_t(opening.serial = device->new_serial())};
    // The launch for the first members opens the gate, so it comes last.
    for (gate.first = (members.size() - 1) / GateJob::AT_ONCE * GateJob::AT_ONCE; gate.first >= 0; gate.first -= GateJob::AT_ONCE) {
        gate.count = std::min<int>(GateJob::AT_ONCE, members.size() - gate.first);
        for (int i = 0; i < gate.count; ++i) gate.reservations[i] = {opening.claims[gate.first + i].target, members[gate.first + i]->appender->steps};
        cuda::launch(kernels.open_gate, 1, 1, GROUP, opening.stream.handle, &gate);
    }
    for (const Claim& claim : opening.claims) claim.array->block->reserver = std::this_thread::get_id();
    return true;
}

void Probe::begin_replay(nb::handle given) {
    require_open();
    if (!captured_samples)
        throw std::runtime_error("this probe has no capture to replay: call `sample` on the stream that a CUDA graph is capturing, with all its arrays on the GPU");
    std::unique_ptr<Replay> opening(new Replay{nb::find(this), name_of(given), Turns(inputs)});
    require_room(captured_samples, "the capture of " + std::to_string(captured_samples) + " samples");
    opening->stream = last_stream.find(opening->stream_name);
    opening->others = other_streams(given);
    if (is_held()) begin_steps(captured_samples);
    for (Pause pause; !(are_ready(true) && open_gate(*opening));) first().channel.buffer.wait(pause);
    for (const Input& input : inputs) input.appender->is_replaying = true;
    ++first().channel.buffer.replays;
    replay = std::move(opening), may_be_capturing = false;
}

void Probe::end_replay(bool was_launched) {
    const std::unique_ptr<Replay> ending = std::move(replay);
    for (const Input& input : inputs) input.appender->is_replaying = false;
    --first().channel.buffer.replays;
    Stream& stream = ending->stream;
    EventRef end;
    {
        const DeviceBuffer::Section section(*device);
        for (const Claim& claim : ending->claims) claim.array->block->reserver = {};
        const cuda::Scope scope(device->context);
        ending->job.is_optional = !was_launched;
        cuda::launch(kernels.close_gate, 1, 1, GROUP, stream.handle, &ending->job);
        gate_closed = end = device->mark(stream);
        device->hold_back(ending->others, stream, end);
        if (!was_launched) {
            uint32_t done = 0;
            driver().cuMemcpyDtoHAsync_v2(&done, tables.progress, sizeof done, stream.handle);
            driver().cuStreamSynchronize(stream.handle);
            was_launched = done;
        }
        if (was_launched)
            for (const Claim& claim : ending->claims) device->commit(claim, ending->serial, end, tables.gate);
    }
    hold_sources(end), last_stream.remember(stream);
    if (was_launched)
        for (const Input& input : inputs) input.appender->count(ending->job.samples);
}
