#include "gpu/cuda_driver.h"

#include <dlfcn.h>

namespace cuda {

static void* load_library() {
    void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        throw Failure{"dlopen", Failure::NO_DRIVER};
    return library;
}

void* find_function(const char* name) {
    static void* const library = load_library();  // which is tried again if it has thrown
    return dlsym(library, name);
}

const Driver& installed_driver() {
    static const Driver found;
    return found;
}

std::string error_name(int code) {
    const char* name = nullptr;
    installed_driver().cuGetErrorName.unchecked(code, &name);
    return name ? name : std::to_string(code);
}

std::string Failure::text() const {
    return call + (" failed: " + error_name(code));
}

const Driver& complete_driver() {
    const Driver& found = installed_driver();
#define REQUIRE(call, ...)    \
    if (!found.call.function) \
        throw Failure{#call, Failure::NO_SUCH_CALL};
    FOR_EACH_CUDA_CALL(REQUIRE)
#undef REQUIRE
    return found;
}

}  // namespace cuda
