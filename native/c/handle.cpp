#include "c/handle.h"

namespace {

thread_local std::string last_error;

int fail(const std::string& reason) {
    last_error = reason;
    return 1;
}

template <class Work>
int attempt(Target& target, const Work& work) {
    CCaller caller(target);
    try {
        target.require_working_logger(caller);
        work(target, caller);
        return 0;
    } catch (const cuda::Failure& failure) {
        return fail(target.name + ": " + failure.text());
    } catch (const std::bad_alloc&) {
        return fail("out of memory");
    } catch (const std::exception& error) {
        // The next call meets the cause again.
        return caller.has_counted_step ? 0 : fail(error.what());
    }
}

}  // namespace

template <class Work>
int Handle::call(gpulog_handle* given, const Work& work) noexcept {
    Handle& self = *static_cast<Handle*>(given);
    if (!self.target)
        return fail(self.why_detached);
    ++self.calls;
    Target* const target = self.target;
    const int status = target ? attempt(*target, work) : fail(self.why_detached);
    --self.calls;
    return status;
}

Handle::Handle(Target& own) : gpulog_handle{}, target(&own) {
    version = GPULOG_INTERFACE_VERSION;
    error = [] { return last_error.c_str(); };
    append = [](gpulog_handle* self, const void* row, int64_t bytes) {
        return call(self, [&](Target& target, CCaller& caller) {
            target.append(caller, static_cast<const char*>(row), bytes);
        });
    };
    append_device = [](gpulog_handle* self, const void* row, int64_t bytes, void* stream) {
        return call(self, [&](Target& target, CCaller& caller) {
            target.append_device(caller, static_cast<const char*>(row), bytes, stream);
        });
    };
    append_indices = [](gpulog_handle* self, const int32_t* indices, int64_t count) {
        return call(self, [&](Target& target, CCaller& caller) {
            target.append_indices(caller, indices, count);
        });
    };
    append_indices_device = [](gpulog_handle* self, const int32_t* indices, const int32_t* count,
                               int64_t capacity, void* stream) {
        return call(self, [&](Target& target, CCaller& caller) {
            target.append_indices_device(caller, indices, count, capacity, stream);
        });
    };
    sample = [](gpulog_handle* self, void* stream) {
        return call(self, [&](Target& target, CCaller& caller) { target.sample(caller, stream); });
    };
}

bool Handle::detach(const std::string& reason) {
    if (const Target* const own = target) {
        why_detached = own->name + ": " + reason;
        target = nullptr;
    }
    return !calls;
}
