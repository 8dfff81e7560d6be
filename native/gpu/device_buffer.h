// A logger's memory on the GPU, and the thread that ships its rows to the shared memory.
#pragma once
#include <chrono>
#include <functional>

#include "gpu/block_pool.h"
#include "gpu/downloader.h"
#include "gpu/in_flight.h"

// How a call reaches its sources on the GPU.
struct DeviceAccess {
    cuda::Stream& stream;
    const cuda::OtherStreams& others;
    const OwnerRef& owner;
};

// Any thread may call it, but only one at a time may close it.
class DeviceBuffer {
public:
    // With the context current. Rows wait `interval` seconds at most for their block to fill.
    DeviceBuffer(const SharedBuffer& host, const cuda::Context& context, char* memory, int64_t size,
                 double interval, int64_t piece_bytes);

    // A caller's only way to the blocks and their events. A launch may block while it is held, so
    // the program's other threads run from before it is taken until after it is given back.
    class Lock {
    public:
        Lock(Caller& caller, DeviceBuffer& buffer)
            : blocks(buffer.blocks), order(buffer.order), blocking(caller), guard(buffer.mutex) {}

        BlockPool& blocks;
        StreamOrder& order;

    private:
        const BlockingScope blocking;
        const std::lock_guard<std::mutex> guard;
    };

    DeviceChannel& open_channel(Caller& caller, Channel& channel, DeviceArraySpec spec);
    // Keeps the source of the array's latest rows alive until `end`.
    void keep_source(const DeviceChannel& array, const OwnerRef& owner, const EventRef& end) {
        in_flight.keep_latest(array.number, owner, end);
    }
    // For the end of each call. Now and then it lets go of the sources that the GPU has read.
    void drop_read_sources(Caller& caller);
    // Has the array's rows shipped now, and does not wait for that.
    void ship_soon(Caller& caller, DeviceChannel& array);
    // Returns when every row so far is in the shared memory, or shipping has stopped.
    void drain(Caller& caller);
    // Why an array has ended, or nothing.
    std::string take_report(Caller& caller);

    // Makes the calling thread the shipping thread, unless one has been. If it has to stop, it
    // first calls `fail`, with a CUDA call and its code, or with a reason and 0.
    using FailureHandler = std::function<void(const char* what, int code)>;
    void ship_until_closed(Caller& caller, const FailureHandler& fail);
    void begin_closing(Caller& caller);
    // Waits for the shipping thread. It can be called again if it is interrupted.
    void close(Caller& caller);

    const cuda::Context context;
    const int64_t size;
    std::atomic<bool> is_closing{false};

private:
    void ship_and_report_failure(Caller& caller, const FailureHandler& fail);
    void keep_shipping();

    const std::chrono::duration<double> interval;
    Downloader downloader;  // the shipping thread's
    EventPool events;
    InFlight in_flight;
    std::atomic<int64_t> shipped{0};  // shipments
    std::atomic<bool> has_started{false};
    std::atomic<bool> has_stopped{false};

    std::mutex mutex;  // of all that follows
    StreamOrder order;
    BlockPool blocks;
    std::deque<std::string> reports;
};
