// A logger's memory on the GPU, and the thread that ships its rows to the shared memory.
#pragma once
#include <chrono>
#include <functional>

#include "gpu/block_pool.h"
#include "gpu/in_flight.h"
#include "gpu/shipper.h"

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
    // For the flags, see Signals.
    DeviceBuffer(SharedBuffer& host, const cuda::Context& context, char* memory, int64_t size,
                 uint64_t* flags, double interval);
    ~DeviceBuffer();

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
    // Reserves the rooms, has `write` queue their rows, and confirms them. False if there is no
    // room. `write` gets a LaunchTag, which has flags only if it launches a row of so many
    // `groups`.
    template <class Write>
    bool queue(const Lock& locked, RoomRequest* rooms, size_t count, const DeviceAccess& access,
               int64_t groups, const Write& write) {
        if (!blocks.reserve(rooms, count))
            return false;
        const Signal signal{blocks.new_serial(), access.stream.id(), groups};
        const bool is_signalled = groups && can_signal(signal, rooms, count, access);
        order.wait_for_others(access.stream, access.others);
        write(LaunchTag{signal.serial, is_signalled ? signals.flags : nullptr});
        confirm(locked, rooms, count, access, signal, is_signalled);
        return true;
    }
    // Keeps the source of the array's latest rows alive until `end`.
    void keep_source(const Lock&, DeviceChannel& array, const OwnerRef& owner, const WorkEnd& end);
    // For the end of each call. Now and then it lets go of the sources that the GPU has read.
    void drop_read_sources(Caller& caller);
    // Has the array's rows shipped now, and does not wait for that.
    void ship_soon(Caller& caller, DeviceChannel& array);
    // Returns when every row so far is in the shared memory, or shipping has stopped.
    void drain(Caller& caller);
    // Why an array has ended, or nothing.
    std::string take_report(Caller& caller);

    // Makes the calling thread the shipping thread, unless one has been. If it has to stop, it
    // first calls `fail` with the reason.
    using FailureHandler = std::function<void(const std::string& reason)>;
    void ship_until_closed(Caller& caller, const FailureHandler& fail);
    // From then on, shipping goes on whatever the program's other threads do.
    void wait_for_shipping_thread(Caller& caller) const;
    // That reason, even before `fail` can run. Else nothing.
    std::string shipping_failure() const { return failure.get(); }
    void begin_closing(Caller& caller);
    // Waits for the shipping thread. It can be called again if it is interrupted.
    void close(Caller& caller);

    const cuda::Context context;
    const int64_t size;
    std::atomic<bool> is_closing{false};

private:
    using Clock = std::chrono::steady_clock;

    bool can_signal(const Signal& signal, const RoomRequest* rooms, size_t count,
                    const DeviceAccess& access) const;
    void confirm(const Lock& locked, const RoomRequest* rooms, size_t count,
                 const DeviceAccess& access, const Signal& signal, bool is_signalled);
    void ship_and_report_failure(Caller& caller, const FailureHandler& fail);
    void keep_shipping();
    void keep_discarding();
    const Shipment* wait_for_work();
    void finish_oldest_shipment(const std::string& report);

    const Clock::duration interval;
    Signals signals;
    // These two are the shipping thread's.
    Shipper shipper;
    Clock::time_point due{};  // when the rows so far have to leave
    EventPool events;
    InFlight in_flight;
    std::atomic<int64_t> shipped{0};  // shipments
    std::atomic<bool> has_started{false};
    std::atomic<bool> has_stopped{false};
    Reason failure;

    std::mutex mutex;  // of all that follows
    StreamOrder order;
    BlockPool blocks;
    std::deque<std::string> reports;
};
