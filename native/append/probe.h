// Takes one step of several arrays at once, from sources that are updated in place.
// Samples are in probe.cpp, and CUDA graphs in probe_graphs.cpp.
#pragma once
#include "append/appender.h"
#include "append/probe_tables.h"

// The streams of one call. A probe with no array on a GPU needs none.
struct ProbeStreams {
    std::shared_ptr<cuda::Stream> own;
    cuda::OtherStreams others;
};

// Any thread may call it, once `use_device` is done. Its arrays' locks guard it.
class Probe {
public:
    struct Input {
        Appender* array;
        RowForm form;
        const char* row;
        int kind;  // its place among the KINDS of kernels/device/probe.cu
    };

    struct Kernels {
        cuda::Handle take_sample;
        cuda::Handle take_sample_in_graph;
        cuda::Handle open_gate;
        cuda::Handle close_gate;
        int64_t most_arrays;  // that they were compiled for
    };

    // Its maker keeps the arrays and their sources alive.
    explicit Probe(std::vector<Input> inputs);
    // If any array is on a GPU, its maker uploads these and then calls `use_device`. The owner
    // keeps both them and the sources alive.
    ProbeTablesImage tables_to_upload() const;
    void use_device(char* uploaded, Kernels compiled, OwnerRef owner);
    bool is_on_device() const { return device; }
    std::vector<Appender*> arrays() const;

    void sample(Caller& caller, const ProbeStreams& streams);

    // A replay holds the arrays' locks from its beginning to its end, and `self` keeps this alive.
    void require_capture(Caller& caller) const;
    void begin_replay(Caller& caller, ProbeStreams streams, KeepAlive self);
    // False if none is under way. Unless the graph `was_launched` for sure, it waits for the GPU.
    // It gives back the locks, so it is for the thread that began the replay.
    bool end_replay(Caller& caller, bool was_launched);

    void require_open(Caller& caller) const { first().require_open(caller); }
    void report_news(Caller& caller) const { first().report_news(caller); }

    std::atomic<bool> may_be_capturing{false};  // until a replay shows that the capture has ended

private:
    // Of all the arrays. Every probe takes them in the same order.
    class ArrayLocks {
    public:
        ArrayLocks(Caller& caller, const Probe& probe);
        ArrayLocks(const ArrayLocks&) = delete;
        ~ArrayLocks() { unlock(); }

    private:
        void unlock();

        const std::vector<Input>& inputs;
        size_t locked = 0;
    };

    struct Replay {
        KeepAlive probe;
        ProbeStreams streams;
        ArrayLocks locks;
        std::vector<RoomRequest> rooms{};  // one for each array
        GateJob job{};
        uint64_t serial = 0;
    };

    enum class Outcome { QUEUED, NO_ROOM, CAPTURING };

    Appender& first() const { return *inputs[0].array; }
    void require_room(int64_t samples, const std::string& what) const;
    bool is_held() const;
    void check_and_begin(Caller& caller, int64_t steps);
    bool are_ready(Caller& caller, bool for_replay);
    bool is_capturing(const ProbeStreams& streams) const;
    Outcome try_sample(Caller& caller, const ProbeStreams& streams);
    Outcome sample_on_device(Caller& caller, const ProbeStreams& streams);
    Outcome queue_sample(const DeviceBuffer::Lock& locked, const ProbeStreams& streams,
                         const OwnerRef& owner);
    void aim_at_rooms();
    void launch_sample(const cuda::Stream& stream, uint64_t capture, LaunchTag tag);

    void capture_sample(Caller& caller, const cuda::Stream& stream);
    uint64_t capture_id(const cuda::Stream& stream) const;
    bool open_gate(Caller& caller, Replay& opening);
    void launch_open_gate(Replay& opening);
    bool close_gate(Caller& caller, Replay& ending, bool was_launched);
    bool has_any_sample_run(const cuda::Stream& stream) const;

    std::vector<Input> inputs;  // by their channels' numbers
    std::vector<const Input*> device_inputs;
    DeviceBuffer* device = nullptr;
    Kernels kernels{};
    ProbeTables tables{};
    OwnerRef sources;

    std::vector<RoomRequest> rooms;  // of the arrays that keep this sample
    SampleArguments arguments;
    uint64_t latest_capture = 0;
    std::atomic<int64_t> captured_samples{0};  // in that capture
    std::unique_ptr<Replay> replay;
    std::atomic<bool> has_replay{false};  // the thread that clears this ends it
    EventRef gate_closed;                 // by the last replay
};
