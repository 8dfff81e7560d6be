// The soma of Hodgkin and Huxley (1952), at rest at 0 mV. Time is in ms inside this file.
#pragma once
#include "real.h"

template <class real>
struct HodgkinHuxley {
    struct Parameters { real C, gNa, gK, gL, ENa, EK, EL, bias, threshold; } p;
    struct Variables { real V, n, m, h; } x;

    // Call after loading. With `settle`, gates that are NaN go to their steady state.
    INLINE void prepare(double dt, bool settle) {
        substeps = substeps_in(dt, 25e-6);
        const double length = 1e3 * dt / substeps;
        half = length / 2;
        C_over_half = p.C * (2 / length);
        leak = mad(p.gL, p.EL, p.bias);
        find_rates();
        if (!settle) return;
        x.n = if_nan(x.n, n.opening / n.total);
        x.m = if_nan(x.m, m.opening / m.total);
        x.h = if_nan(x.h, h.opening / h.total);
    }

    // Advances by dt, and returns the number of spikes. The scheme is the trapezoidal rule with
    // the gates staggered against V. A gate's step is taken as its explicit and its implicit
    // half, so that between substeps the gates stand at the same time as V.
    INLINE real step(const real& I) {
        real spikes = 0;
        const real drive = I + leak;
        for (int substep = 0; substep < substeps; ++substep) {
            const real n_mid = n.explicit_half(x.n), m_mid = m.explicit_half(x.m), h_mid = h.explicit_half(x.h);
            const real n2 = n_mid * n_mid;
            const real gK = p.gK * (n2 * n2), gNa = (p.gNa * h_mid) * (m_mid * m_mid * m_mid);
            const real g = gNa + gK + p.gL;
            const real current = mad(gNa, p.ENa, mad(gK, p.EK, drive)) - g * x.V;
            const real V = mad(2, current / (C_over_half + g), x.V);
            spikes = spikes + if_less(x.V, p.threshold, if_less(V, p.threshold, 0, 1), 0);
            x.V = V;
            find_rates();
            x.n = n.implicit_half(n_mid), x.m = m.implicit_half(m_mid), x.h = h.implicit_half(h_mid);
        }
        return spikes;
    }

  private:
    struct Rates {
        real opening, total;  // a and a + b, times half a substep
        INLINE void set(const real& a, const real& b) { opening = a, total = a + b; }
        INLINE real explicit_half(const real& gate) const { return clamp(gate + (opening - total * gate), 0, 1); }
        INLINE real implicit_half(const real& gate) const { return (gate + opening) / (1 + total); }
    } n, m, h;
    real half, C_over_half, leak;
    int substeps;

    // u / (exp(u) - 1), by its series where that is nearly 0 / 0.
    INLINE static real bernoulli(const real& u, const real& exp_u_less_1) {
        return if_less(u * u, 0.01, mad(mad(u, 1. / 12, -0.5), u, 1), u / exp_u_less_1);
    }

    // Every exponential is a power of e = exp(-V / 720).
    INLINE void find_rates() {
        const real V = clamp(x.V, -400, 600);
        const real e = real::template exp_series<6>(V, -1. / 720);
        const real e2 = e * e, e4 = e2 * e2, e9 = e4 * e4 * e, e18 = e9 * e9, e36 = e18 * e18, e72 = e36 * e36;
        constexpr double EXP_1 = 2.718281828459045, EXP_2_5 = 12.182493960703473, EXP_3 = 20.085536923187668;
        n.set(0.1 * half * bernoulli(mad(V, -0.1, 1), mad(e72, EXP_1, -1)), 0.125 * half * e9);
        m.set(half * bernoulli(mad(V, -0.1, 2.5), mad(e72, EXP_2_5, -1)), 4 * half * (e36 * e4));
        h.set(0.07 * half * e36, half / mad(e72, EXP_3, 1));
    }
};
