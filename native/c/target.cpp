#include "c/target.h"

#include <sys/wait.h>

#include <cerrno>

static constexpr char UNDATED_ADVICE[] =
    " was created without t0 when the logger's time had begun to run, so it is unclear when its "
    "first row is: create it with t0=log.time to start it now, or with t0=0 to start it at the "
    "beginning";

static std::string name_for(const std::vector<Appender*>& arrays) {
    const std::string more = " and " + std::to_string(arrays.size() - 1) + " more";
    return arrays.at(0)->name + (arrays.size() > 1 ? more : "");
}

// It leaves the child for Python to reap.
static bool has_ended(pid_t child) {
    siginfo_t found{};
    if (waitid(P_PID, child, &found, WEXITED | WNOHANG | WNOWAIT))
        return errno == ECHILD;
    return found.si_pid == child;
}

Target::Target(LoggerAccess logger, const std::vector<Appender*>& given)
    : name(name_for(given)), logger(logger), first_array(*given[0]) {
    for (Appender* const array : given) {
        arrays[array->object] = array;
        if (array->device_buffer())
            device = array->device_buffer();
    }
}

void Target::refuse(const std::string& reason) const {
    throw std::runtime_error(name + ": " + reason);
}

// ---- Calls for another kind of handle

void Target::refuse_call(const std::string& call, const std::string& wanted) const {
    refuse(call + " takes the handle of " + wanted + ", and this is that of " + kind());
}

void Target::append(CCaller&, const char*, int64_t) {
    refuse_call("gpulog_append", "an array");
}

void Target::append_device(CCaller&, const char*, int64_t, void*) {
    refuse_call("gpulog_append_device", "an array");
}

void Target::append_indices(CCaller&, const int32_t*, int64_t) {
    refuse_call("gpulog_append_indices", "spikes");
}

void Target::append_indices_device(CCaller&, const int32_t*, const int32_t*, int64_t, void*) {
    refuse_call("gpulog_append_indices_device", "spikes");
}

void Target::sample(CCaller&, void*) {
    refuse_call("gpulog_sample", "a probe");
}

// ---- Whether a call may go on

void Target::require_working_logger(CCaller& caller) {
    first_array.require_open(caller);
    const LoggerStatus& status = logger.buffer.status;
    if (status.has_news && !status.alarm.get().empty())
        throw std::runtime_error(status.alarm.get());
    if (std::time(nullptr) != second_of_last_look.load(std::memory_order_relaxed))
        look_for_failure();
}

void Target::hear_of_failures_and_signals() {
    logger.hear_signals();
    look_for_failure();
}

// Python hears of these too, but only when it may run.
std::string Target::find_failure() const {
    const std::string of_writer = logger.buffer.writers_failure();
    if (!of_writer.empty())
        return of_writer;
    if (has_ended(logger.writer))
        return "the writer process has ended";
    const DeviceBuffer* const on_device = device;
    return on_device ? on_device->shipping_failure() : "";
}

void Target::look_for_failure() {
    const std::string failure = find_failure();
    second_of_last_look.store(failure.empty() ? std::time(nullptr) : 0, std::memory_order_relaxed);
    if (!failure.empty())
        refuse(failure);
}

// See gpulog/logger/timekeeper.py.
void Target::go_on_as_decided(CCaller& caller, ArrayObject object) const {
    Appender& array = *arrays.at(object);
    if (array.is_undated)
        throw std::runtime_error(array.name + UNDATED_ADVICE);
    array.skip(caller, std::max(array.steps(), array.held_until.load()), logger.notes);
    array.held_until = Appender::NOT_HELD;
}

cuda::Handle Target::checked_stream(void* given) {
    const DeviceBuffer* const on_device = device;
    if (on_device && given && given != last_stream) {
        on_device->context.run([&] {
            if (!cuda::is_capturing(given))  // which may not allow the question
                cuda::refuse_green_context(given);
        });
        last_stream = given;
    }
    return given ? given : cuda::LEGACY_STREAM;
}
