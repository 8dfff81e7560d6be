// A caller's stream.
#pragma once
#include <atomic>
#include <utility>
#include <vector>

#include "cuda_driver.h"
#include "python.h"

struct Stream {
    cuda::Handle handle;
    uint64_t known_id = 0;

    // Unlike a handle, it is never used again for another stream.
    uint64_t id() {
        constexpr uint64_t OURS = uint64_t(1) << 63;
        static std::atomic<uint64_t> threads{0};
        static thread_local const uint64_t thread = ++threads;
        if (handle == cuda::LEGACY_STREAM) return OURS;
        if (handle == cuda::PER_THREAD_STREAM) return OURS | thread;
        if (!known_id) cuda::driver().cuStreamGetId(handle, &known_id), ++known_id;
        return known_id;
    }
};

using Streams = std::vector<cuda::Handle>;

// From the entry of an array's interface, which may be missing. Null if it names none.
inline cuda::Handle exported_stream(nb::handle entry) {
    if (!entry || entry.is_none()) return nullptr;
    const auto handle = cuda::Handle(nb::cast<uintptr_t>(entry));
    return handle ? handle : cuda::LEGACY_STREAM;
}

// While the same object names the stream, neither Python nor the driver is asked about it again.
class LastStream {
   public:
    Stream find(nb::handle given) {
        if (given.is(name)) return last;
        static const nb::handle handle_of = nb::object(nb::module_::import_("gpulog.cuda.arrays").attr("stream_handle")).release();
        const Stream found{cuda::Handle(nb::cast<uintptr_t>(handle_of(given)))};
        const nb::object earlier = std::exchange(name, nb::borrow(given));  // goes last, since that may run Python
        return last = found;
    }

    void remember(const Stream& stream) {
        if (stream.handle == last.handle) last = stream;
    }

    void forget() { name = nb::object(); }

   private:
    nb::object name;
    Stream last{};
};
