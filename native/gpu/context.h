// A CUDA context that gpulog borrows. See gpulog/cuda/context.py.
#pragma once
#include "gpu/cuda_driver.h"

namespace cuda {

struct Context {
    Handle handle;
    int device;

    // In between it is current, and allocating, freeing and waiting break no other stream's
    // capture.
    void enter() const;
    void leave() const;
    bool is_current() const;
    bool owns(const void* address) const;

    // Entering takes four calls, so these enter only if another context is current. `work` must do
    // no harm when it is repeated after a call of it has failed.
    template <class Work>
    auto run(const Work& work) const;
    // For work that launches a kernel. That fails in the wrong context, which spares the check.
    template <class Work>
    auto run_launching(const Work& work) const;
};

// A green context shares the primary one's memory but not its default stream, so work that went to
// ours would not follow the caller's. For the legacy stream, this asks about the current context.
void refuse_green_context(Handle stream);

class ContextScope {
public:
    explicit ContextScope(const Context& context) : context(context) { context.enter(); }
    ContextScope(const ContextScope&) = delete;
    ~ContextScope() { context.leave(); }

private:
    const Context& context;
};

template <class Work>
auto Context::run_launching(const Work& work) const {
    try {
        return work();
    } catch (const Failure&) {
        if (is_current())
            throw;
    }
    refuse_green_context(LEGACY_STREAM);
    const ContextScope scope(*this);
    return work();
}

template <class Work>
auto Context::run(const Work& work) const {
    if (is_current())
        return work();
    refuse_green_context(LEGACY_STREAM);
    const ContextScope scope(*this);
    return work();
}

}  // namespace cuda
