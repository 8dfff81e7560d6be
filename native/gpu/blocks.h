// Rows on the device, from their snapshot until they are shipped to the shared memory.
#pragma once
#include <string>
#include <thread>
#include <vector>

#include "buffer/spike_events.h"
#include "device/jobs.h"
#include "gpu/event_pool.h"

// The rows from `first` on are there only if this replay was launched.
struct ReplayedRows {
    int64_t first;
    const Gate* gate;
    uint32_t serial;
};

// The rows of a block, from `first` to before `end`, whose writes have been queued.
struct QueuedRows {
    int64_t first = 0;
    int64_t end = 0;
    uint64_t first_serial = 0;  // of the launches that write them
    uint64_t last_serial = 0;
    std::vector<EventRef> events{};  // one for each stream, after its last write
    std::vector<ReplayedRows> replays{};
};

struct Block {
    char* const memory;
    const int64_t bytes;
    const int64_t capacity;   // in rows
    const int64_t first_row;  // among those that its array keeps
    const RowLayout layout;   // of its first row. The others have the same pitch

    // These are under the DeviceBuffer's lock.
    QueuedRows queued{};         // since its last shipment
    std::thread::id replayer{};  // that has reserved the rows after those
    bool has_shipments = false;
};

// What the device needs to know of an array.
struct DeviceArraySpec {
    std::string name;
    StepClock clock;
    Operation operation;
    int64_t width;            // the kept columns of one member of a batch
    int64_t kept_pitch;       // from one finished row to the next in a block
    const int64_t* selected;  // these two lie on the GPU, or are null
    const double* weights;
    double divisor;                 // of a sum
    cuda::Handle finishing_kernel;  // of a sum
    uint64_t overflow_mark;
    std::string overflow_fault;
};

// One array's way through the device.
struct DeviceChannel {
    static constexpr int64_t ALIGNMENT = 32;  // of a block

    DeviceChannel(Channel& channel, DeviceArraySpec spec, size_t number)
        : channel(channel),
          spec(std::move(spec)),
          number(number),
          spikes(channel, this->spec.width) {}

    // A sum's partial rows are followed by its finished ones.
    int64_t block_bytes(const RowLayout& layout, int64_t rows) const {
        const int64_t finished = spec.operation == Operation::SUM ? rows * spec.kept_pitch : 0;
        return round_up(rows * layout.pitch, ALIGNMENT) + round_up(finished, ALIGNMENT);
    }

    Channel& channel;
    const DeviceArraySpec spec;
    const size_t number;  // among the arrays on the device

    std::shared_ptr<Block> block;  // that is being filled; under the DeviceBuffer's lock
    std::atomic<int64_t> unshipped_rows{0};
    // The shipping thread's.
    SpikeEvents spikes;
    std::string end_reason;  // why it takes no more rows. Others read it once `has_ended` is set
    std::atomic<bool> has_ended{false};
};

// Rows of a block that leave together.
struct Shipment {
    DeviceChannel* array;
    std::shared_ptr<Block> block;
    QueuedRows rows;
    bool is_last;  // of its block
};
