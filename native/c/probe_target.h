// A probe that is sampled from C.
#pragma once
#include "append/probe.h"
#include "c/target.h"

class ProbeTarget : public Target {
public:
    ProbeTarget(LoggerAccess logger, Probe& probe) : Target(logger, probe.arrays()), probe(probe) {}

    void sample(CCaller& caller, void* given) override {
        if (!probe.is_on_device())
            return probe.sample(caller, {});
        probe.sample(caller, {std::make_shared<cuda::Stream>(checked_stream(given)), {}});
    }

private:
    const char* kind() const override { return "a probe"; }

    Probe& probe;
};
