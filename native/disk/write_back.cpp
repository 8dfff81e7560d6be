#include "disk/write_back.h"

#include <fcntl.h>

#include <system_error>

constexpr int64_t WORTH_WRITING_BACK = 8 << 20;

void WriteBack::note_dirty(int64_t size) {
    const std::lock_guard guard(mutex);
    dirty_bytes += size;
    if (dirty_bytes < WORTH_WRITING_BACK || is_stopping)
        return;
    try {
        if (!thread.joinable())
            thread = std::thread(&WriteBack::run, this);
    } catch (const std::system_error&) {  // closing then only takes longer
    }
    is_due.notify_one();
}

void WriteBack::run() {
    std::unique_lock guard(mutex);
    while (true) {
        is_due.wait(guard, [&] { return is_stopping || dirty_bytes >= WORTH_WRITING_BACK; });
        if (is_stopping)
            return;
        dirty_bytes = 0;
        guard.unlock();
#ifdef __linux__
        sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WRITE);
#endif
        guard.lock();
    }
}

void WriteBack::stop() {
    {
        const std::lock_guard guard(mutex);
        is_stopping = true;
    }
    is_due.notify_all();
    if (thread.joinable())
        thread.join();
}
