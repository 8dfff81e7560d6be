// Rows on the device, from their snapshot until they are shipped to the shared memory.
#pragma once
#include <string>
#include <thread>

#include "in_flight.h"
#include "rows.h"
#include "spike_events.h"

// The rows from `first` on are there only if this replay was launched.
struct Replayed {
    int64_t first;
    const Gate* gate;
    uint32_t serial;
};

// Rows of a block that leave together.
struct Batch {
    int64_t first = 0, end = 0;
    uint64_t first_serial = 0, last_serial = 0;  // of the launches that wrote them
    std::vector<EventRef> events;                // one for each stream, after its last write
    std::vector<Replayed> replays;
};

struct Block {
    char* memory;
    int64_t size, capacity;
    int64_t first_row;  // among those that its array keeps
    Source source;      // of its first row. The others have the same pitch
    Batch batch;        // that is being filled
    std::thread::id reserver;  // of the rows after the batch, during a replay
    bool is_in_use = false;    // since a batch has left it
};

// The caller's array that was read last. While it is updated in place, it costs no driver call.
struct Held {
    nb::object owner;
    const char* address = nullptr;
    uint64_t storage = 0;  // an id of the memory that it keeps alive
    double size = 0;
    EventRef end;
};

// One array's way through the device.
struct DeviceChannel {
    DeviceChannel(Channel& channel, std::string name, StepClock clock, const Packing& packing, cuda::Handle finishing_kernel)
        : channel(channel), name(name), clock(clock), operation(packing.operation), divisor(packing.divisor), finishing_kernel(finishing_kernel),
          overflow_mark(packing.overflow_mark), overflow_fault(packing.overflow_fault()),
          kept_pitch(packing.kept_pitch(channel.layout.row_bytes)), spikes(channel, packing.kept_columns()) {}

    // A sum's partial rows are followed by its finished ones.
    int64_t block_bytes(const Source& source, int64_t rows) const {
        return round_up(rows * source.pitch, ALIGNMENT) + (operation == Operation::SUM ? round_up(rows * kept_pitch, ALIGNMENT) : 0);
    }

    static constexpr int64_t ALIGNMENT = 32;
    Channel& channel;
    const std::string name;
    const StepClock clock;
    const Operation operation;
    const double divisor;
    const cuda::Handle finishing_kernel;
    const uint64_t overflow_mark;
    const std::string overflow_fault;
    const int64_t kept_pitch;

    std::shared_ptr<Block> block;  // that is being filled; under the buffer's mutex
    Held latest;                   // under the GIL
    SpikeEvents spikes;            // the shipping thread's
    std::atomic<int64_t> unshipped{0};
    std::string end_reason;  // why it takes no more rows, once `has_ended` is set
    std::atomic<bool> has_ended{false};
};

struct Shipment {
    DeviceChannel* array;
    std::shared_ptr<Block> block;
    Batch batch;
    bool is_last;  // of its block
};
