// A logger's memory on the GPU, shared out as blocks, and the thread that ships them.
#pragma once
#include <condition_variable>

#include "blocks.h"
#include "downloader.h"
#include "stream.h"

// A request for room for an array's next rows.
struct Claim {
    DeviceChannel* array;
    const Source* source;
    int64_t first_row, least, most;
    char* target = nullptr;  // these two are the answer
    int64_t count = 0;
};

class DeviceBuffer {
   public:
    DeviceBuffer(SharedBuffer& host, const cuda::Context& context, uintptr_t memory, int64_t size, double interval, int64_t piece_bytes);

    // A launch may block, so no thread that holds the GIL waits for the mutex.
    class Section {
       public:
        explicit Section(DeviceBuffer& buffer) : guard(buffer.mutex) {}

       private:
        nb::gil_scoped_release released;
        std::lock_guard<std::mutex> guard;
    };

    // In a section: find room, queue the writes with a new serial number, mark their end, and count them.
    bool reserve(Claim* claims, size_t count);  // for all or for none
    uint64_t new_serial() { return serial += uint32_t(serial + 1) ? 1 : 2; }  // 0 means none on the GPU
    EventRef mark(Stream& stream);
    // Around the reads of sources that other streams work on, so that neither overtakes the other.
    void follow(const Stream& stream, const Streams& others);
    void hold_back(const Streams& others, const Stream& stream, const EventRef& end);
    void commit(const Claim& claim, uint64_t serial, const EventRef& end, const Gate* gate = nullptr);

    // The rest is called with the GIL.
    DeviceChannel& open_channel(Channel& channel, const std::string& name, StepClock clock, const Packing& packing, cuda::Handle finishing_kernel);
    void hurry(DeviceChannel& array);
    void hold(DeviceChannel& array, const Held& source);
    void let_go();  // of what the GPU has read, now and then. Any Python may run meanwhile
    void drain();
    void ship_until_closed(nb::handle fail);
    void begin_closing();
    void close();
    std::string take_report();

    const cuda::Context context;
    const int64_t size;
    std::atomic<bool> is_closing{false};

   private:
    bool place(Claim& claim, bool is_tight);
    void dispatch(DeviceChannel& array, bool is_last);
    void dispatch_all(bool is_last);
    void free(const Block& block) { arena.give(block.memory - memory, block.size); }
    void keep_shipping();
    void retire(Held& latest, bool stays_anyway);
    void retire_all();

    char* const memory;
    const std::chrono::duration<double> interval;
    Downloader downloader;

    std::mutex mutex;
    std::condition_variable news;
    Arena arena;
    std::deque<DeviceChannel> arrays;  // changed under both the mutex and the GIL
    std::deque<Shipment> shipments;
    std::deque<std::string> reports;
    EventPool events;
    std::vector<EventRef> open_events;  // that are recorded again after each write on their stream
    uint64_t serial = 0x5EED0000;       // unlike what memory holds by chance
    int64_t dispatched = 0;
    std::atomic<int64_t> shipped{0};
    std::atomic<bool> has_started{false}, has_stopped{false};

    InFlight in_flight;
    std::thread::id holder;  // that appended last
};
