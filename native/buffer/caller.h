// All that the core needs from the program that calls it. See python/python_caller.h for Python's,
// and c/target.h for that of a C program.
//
// A function that is handed a Caller may wait, and may run the program's code. That can be a signal
// handler that flushes, closes or appends, so the core looks at its state again afterwards. Errors
// go the other way, as C++ exceptions.
#pragma once
#include <cstdint>
#include <memory>
#include <string>

// Keeps an object of the program alive. Letting go of it may run the program's code, so the core
// does that only in a caller's thread, outside a BlockingScope and with no mutex held.
using KeepAlive = std::shared_ptr<const void>;

// The program's own object for an array. The core only hands it back.
using ArrayObject = void*;

// As it stands, it serves a thread that has no interpreter. Any hook may throw.
class Caller {
public:
    virtual ~Caller() = default;

    // If not, it is given no KeepAlive to keep, and lets go of none.
    virtual bool may_hold_objects() const { return true; }

    // Around what may block or take long. In between, no other method is called.
    virtual void* let_others_run() { return nullptr; }
    virtual void resume(void* /*what_let_others_run_gave*/) noexcept {}
    // Runs the handlers of the signals that have come.
    virtual void hear_signals() {}

    // Throws the reason why the array takes no rows. Its own reason is empty if it is the logger's.
    virtual void refuse(ArrayObject, const std::string& /*own_reason*/) {}
    // The array is held, and is about to get steps. This may skip some first, or refuse them.
    virtual void before_steps(ArrayObject, int64_t /*count*/) {}
    // The call's step counts, whatever is thrown from now on.
    virtual void note_counted_step() {}
    // The writer has found a value that is not finite.
    virtual void report_news(ArrayObject) {}

    // For a call of a probe: throws if one of its sources now lies at another address.
    virtual void require_unmoved_sources() {}
    // For a call of a probe: this is its first sample in a CUDA graph's capture.
    virtual void note_capture() {}
};

// While it lives, the program's other threads may run: in Python, the GIL is released.
class BlockingScope {
public:
    explicit BlockingScope(Caller& caller) : caller(caller), saved(caller.let_others_run()) {}
    BlockingScope(const BlockingScope&) = delete;
    ~BlockingScope() { caller.resume(saved); }

private:
    Caller& caller;
    void* const saved;
};
