// A thread that has the system write the page cache out, which leaves closing little to wait for.
#pragma once
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>

// Errors are left for fsync to report.
class WriteBack {
public:
    explicit WriteBack(int file) : file(file) {}
    ~WriteBack() { stop(); }
    // The thread starts when enough bytes have come.
    void note_dirty(int64_t size);
    void stop();

private:
    void run();

    const int file;
    std::mutex mutex;  // of all that follows
    std::condition_variable is_due;
    std::thread thread;
    int64_t dirty_bytes = 0;
    bool is_stopping = false;
};
