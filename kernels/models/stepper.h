// Takes a model through the substeps of each step, and gives it its noise. model.h includes this.
#pragma once
#include "faults.h"
#include "noise.h"

#ifndef MAY_BE_NOISY  // a GPU's kernel is compiled without noise if there is none, to spare registers
#define MAY_BE_NOISY true
#endif

struct Launch {
    double dt;
    int64_t steps_done;
    NoiseSource noise;
    bool settles;  // values have been set, so states that are NaN are to be filled in
};

template <class Neuron, class real>
struct Stepper : Neuron {
    INLINE Neuron& model() { return *this; }

    INLINE void start(const Launch& launch) {
        Neuron& own = model();
        own.dt = launch.dt;
        own.substeps = int(fmax(1.0, ceil(launch.dt / Neuron::LONGEST_SUBSTEP - 1e-9)));
        own.substep = launch.dt / own.substeps;
        StartParts parts{{}, {own.substep, launch.steps_done * own.substeps, launch.noise, launch.settles}};
        visit_all(own, parts);
        is_noisy = HAS_NOISE && MAY_BE_NOISY && launch.noise.is_on;
        if (is_noisy) {
            NoiseSource source = launch.noise;
            if (parts.count) source.key = ~source.key;  // its first part has this key itself
            normals.start(source, launch.steps_done * own.substeps);
        }
        own.prepare();
        if (launch.settles) own.settle();
    }

    // Advances by dt, and returns the number of spikes. With CHECKS, a wrong number gives NaN.
    template <bool CHECKS = false>
    INLINE real step(const real& input) {
        Neuron& own = model();
        real spikes = 0;
        own.begin_step();
        // The last stands apart, so that the loop need not keep what only the step's end reads.
        for (int i = 1; i < own.substeps; ++i) spikes += counted<CHECKS>(next_substep(input));
        spikes += counted<CHECKS>(next_substep(input));
        return spikes;
    }

  private:
    static constexpr bool HAS_NOISE = CountsOf<Neuron>::NOISES;
    Noise<real> normals;
    bool is_noisy;

    template <bool CHECKS>
    INLINE static real counted(const real& spikes) {
        if constexpr (CHECKS) return count_or_nan(spikes);
        else return spikes;
    }

    INLINE real next_substep(const real& input) {
        if constexpr (HAS_NOISE) return model().advance(input, MAY_BE_NOISY && is_noisy ? normals.next() : real(0));
        else return model().advance(input);
    }

    // A substep of the whole is a step of its parts.
    struct StartParts : Visitor {
        Launch launch;
        int count = 0;
        template <class Part> INLINE void part(Part& part) {
            part.start(launch);
            launch.noise.key += 0x9E3779B97F4A7C15, ++count;
        }
    };
};
