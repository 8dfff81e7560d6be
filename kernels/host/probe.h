// Takes one step of several arrays at once, from sources that are updated in place.
#pragma once
#include "appender.h"

class Probe {
   public:
    struct Input {
        nb::object keeps_appender;
        Appender* appender;
        RowForm form;
        const char* row;
        int kind;  // its place among the KINDS of kernels/device/probe.cu
        nb::object find_address;  // gives where its source is now, or is None if that cannot move
        uintptr_t address = 0;    // what that gave at first
    };
    // Each may be None. See gpulog/logger/probes.py.
    struct StreamFinders {
        nb::object own = nb::none();                // the stream for a call that names none
        nb::object others_by_default = nb::none();  // the further ones for such a call
        nb::object exported = nb::none();           // the further ones for any other call
    };
    struct Kernels {
        cuda::Handle sample, open_gate, close_gate;
    };

    // `sources` keeps all the rows alive.
    Probe(std::vector<Input> inputs, nb::object sources);
    std::vector<char> tables_to_upload();
    void use_device(char* uploaded, nb::object memory, Kernels kernels, int64_t members, StreamFinders finders, nb::object note_capture);

    void sample(nb::handle stream);
    void begin_replay(nb::handle stream);
    // Unless the graph `was_launched` for sure, this waits for the GPU to tell.
    void end_replay(bool was_launched);
    bool is_replaying() const { return replay != nullptr; }
    Appender& first() const { return *inputs[0].appender; }
    void require_open() const { inputs[0].appender->require_open(); }

    bool may_be_capturing = false;  // until a replay shows that the capture has ended

   private:
    // Of all the arrays, which every probe takes in the same order.
    class Turns {
       public:
        explicit Turns(const std::vector<Input>& inputs);
        Turns(const Turns&) = delete;
        ~Turns() { release(); }

       private:
        void release();
        const std::vector<Input>& inputs;
        size_t taken = 0;
    };

    struct Replay {
        nb::object probe, stream_name;
        Turns turns;
        Stream stream;
        Streams others;
        std::vector<Claim> claims;
        GateJob job;
        uint64_t serial;
    };

    enum class Outcome { QUEUED, NO_ROOM, CAPTURING };
    nb::object name_of(nb::handle stream) const { return stream.is_none() && !finders.own.is_none() ? finders.own() : nb::borrow(stream); }
    Streams other_streams(nb::handle given) const;
    void require_unmoved() const;
    bool are_ready(bool for_replay);
    bool is_held() const;
    void begin_steps(int64_t count);
    Outcome sample_on_device(Stream& stream, const Streams& others);
    void capture_sample(Stream stream, nb::handle name, bool is_found);
    void launch_sample(const Stream& stream, uint64_t capture, uint32_t serial);
    void require_room(int64_t samples, const std::string& what) const;
    bool open_gate(Replay& opening);
    void hold_sources(const EventRef& end);

    std::vector<Input> inputs;
    std::vector<const Input*> members;  // those on the device
    nb::object sources, note_capture;
    StreamFinders finders;
    DeviceBuffer* device = nullptr;
    Kernels kernels{};
    ProbeTables tables{};
    LastStream last_stream;
    std::vector<Claim> claims;
    std::vector<char*> job;  // a SampleJob, and then the targets
    uint64_t capture = 0;    // the latest
    int64_t captured_samples = 0;
    std::unique_ptr<Replay> replay;
    EventRef gate_closed;  // by the last replay
};
