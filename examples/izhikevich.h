// The neuron of Izhikevich (2003), with the defaults of a regular-spiking cortical cell.
//
//     V' = 0.04 V^2 + 5 V + 140 - u + I
//     u' = a (b V - u)
//     at V = 30 mV it spikes, and then V = c and u = u + d
//
// Time is in ms. Load it with gpulog.load_model("izhikevich.h").
#include "model.h"

MODEL(Izhikevich) {
    INPUT("mV/ms");
    PARAMETER(a, "1/ms", 0.02, at_least(0));
    PARAMETER(b, "1/ms", 0.2);
    PARAMETER(c, "mV", -65);
    PARAMETER(d, "mV/ms", 8);
    NOISE(noise, "mV/sqrt(ms)");
    STATE(V, "mV", -65);
    STATE(u, "mV/ms", NAN);
    SUBSTEP(10e-6);

    INLINE void settle() { u = if_nan(u, b * V); }

    INLINE real slope_of_V(real V, real u, real I) { return 0.04 * V * V + 5 * V + 140 - u + I; }
    INLINE real slope_of_u(real V, real u) { return a * (b * V - u); }

    // One substep of the midpoint rule. Z is a standard normal number.
    INLINE real advance(const real& I, const real& Z) {
        const double h = 1e3 * substep;
        const real V_half = V + h / 2 * slope_of_V(V, u, I);
        const real u_half = u + h / 2 * slope_of_u(V, u);
        V += h * slope_of_V(V_half, u_half, I) + noise * sqrt(h) * Z;
        u += h * slope_of_u(V_half, u_half);

        const real spikes = V >= 30;
        V = where(spikes, c, V);
        u = where(spikes, u + d, u);
        return spikes;
    }
};
