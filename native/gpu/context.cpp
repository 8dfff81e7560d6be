#include "gpu/context.h"

#include <stdexcept>
#include <vector>

namespace cuda {

static thread_local std::vector<int> earlier_capture_modes;

void Context::enter() const {
    driver().cuCtxPushCurrent_v2(handle);
    int& mode = earlier_capture_modes.emplace_back(CAPTURE_MODE_RELAXED);
    driver().cuThreadExchangeStreamCaptureMode.unchecked(&mode);
}

void Context::leave() const {
    driver().cuThreadExchangeStreamCaptureMode.unchecked(&earlier_capture_modes.back());
    earlier_capture_modes.pop_back();
    Handle popped;
    driver().cuCtxPopCurrent_v2.unchecked(&popped);
}

bool Context::is_current() const {
    Handle current = nullptr;
    return !driver().cuCtxGetCurrent.unchecked(&current) && current == handle;
}

void refuse_green_context(Handle stream) {
    const auto& ask = driver().cuStreamGetGreenCtx;
    Handle green = nullptr;
    if (ask.function && !ask.unchecked(stream, &green) && green)
        throw std::runtime_error(stream == LEGACY_STREAM
                                     ? "gpulog cannot be called while a green context is current"
                                     : "gpulog cannot use a stream of a green context");
}

bool Context::owns(const void* address) const {
    Handle owner = nullptr;
    driver().cuPointerGetAttribute.unchecked(&owner, POINTER_CONTEXT, address);
    if (owner)
        return owner == handle;
    // Memory from CUDA's own pools belongs to no context, but to a whole device.
    int ordinal = -1;
    driver().cuPointerGetAttribute.unchecked(&ordinal, POINTER_DEVICE_ORDINAL, address);
    return ordinal == device;
}

}  // namespace cuda
