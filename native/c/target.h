// What a handle of gpulog.h stands for. Its calls never run Python, whose lock another thread may
// hold while it waits for them.
#pragma once
#include <sys/types.h>

#include <ctime>
#include <unordered_map>

#include "append/appender.h"
#include "buffer/shared_buffer.h"

// What C calls need of their logger.
struct LoggerAccess {
    SharedBuffer& buffer;
    int notes;  // see Appender::skip
    pid_t writer;
    void (*hear_signals)();  // throws after Ctrl-C
};

class CCaller;

// Each call logs one step or throws. Those that a subclass does not take are refused.
class Target {
public:
    Target(LoggerAccess logger, const std::vector<Appender*>& arrays);
    virtual ~Target() = default;

    virtual void append(CCaller& caller, const char* row, int64_t bytes);
    virtual void append_device(CCaller& caller, const char* row, int64_t bytes, void* stream);
    virtual void append_indices(CCaller& caller, const int32_t* indices, int64_t count);
    virtual void append_indices_device(CCaller& caller, const int32_t* indices,
                                       const int32_t* count, int64_t capacity, void* stream);
    virtual void sample(CCaller& caller, void* stream);

    // For the start of each call.
    void require_working_logger(CCaller& caller);
    // These do what Python's `before_steps` and `refuse` would.
    void go_on_as_decided(CCaller& caller, ArrayObject array) const;
    [[noreturn]] void refuse_for_logger() const { refuse(logger.buffer.status.refusal.get()); }
    // For each pause of a wait.
    void hear_of_failures_and_signals();

    [[noreturn]] void refuse(const std::string& reason) const;

    const std::string name;
    std::atomic<bool> has_new_capture{false};  // of which Python has not heard

protected:
    virtual const char* kind() const = 0;
    cuda::Handle checked_stream(void* given);

    std::atomic<const DeviceBuffer*> device{nullptr};

private:
    [[noreturn]] void refuse_call(const std::string& call, const std::string& wanted) const;
    std::string find_failure() const;
    void look_for_failure();

    const LoggerAccess logger;
    const Appender& first_array;
    std::unordered_map<ArrayObject, Appender*> arrays;
    std::atomic<std::time_t> second_of_last_look{0};  // that found no failure
    std::atomic<cuda::Handle> last_stream{nullptr};
};

// One call from C.
class CCaller : public Caller {
public:
    explicit CCaller(Target& target) : target(target) {}

    bool may_hold_objects() const override { return false; }
    void hear_signals() override { target.hear_of_failures_and_signals(); }
    void before_steps(ArrayObject array, int64_t) override {
        target.go_on_as_decided(*this, array);
    }
    void note_capture() override { target.has_new_capture = true; }
    void note_counted_step() override { has_counted_step = true; }

    void refuse(ArrayObject, const std::string& own_reason) override {
        if (own_reason.empty())
            target.refuse_for_logger();
    }

    bool has_counted_step = false;

private:
    Target& target;
};
