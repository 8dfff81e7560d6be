// The driver's end of the shared memory, in one of Python's mmap objects.
#pragma once
#include <optional>

#include "buffer/shared_buffer.h"
#include "python/host_arrays.h"

struct MappedBuffer {
    MappedBuffer(nb::handle mapping, int64_t budget, int doorbell)
        : view(std::in_place, mapping, PyBUF_WRITABLE),
          core(view->as_shared_memory(), budget, doorbell) {}

    void release() {
        core.release();
        view.reset();
    }

    std::optional<ByteView> view;
    SharedBuffer core;
};
