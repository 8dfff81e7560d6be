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
    // the gates staggered against V. A gate's step is taken as its implicit and its explicit
    // half, so that between steps the gates stand at the same time as V.
    INLINE real step(const real& I) {
        real spikes = 0;
        const real drive = I + leak;
        real n_mid = n.explicit_half(x.n), m_mid = m.explicit_half(x.m), h_mid = h.explicit_half(x.h);
        for (int substep = 0; substep < substeps; ++substep) {
            const real n2 = n_mid * n_mid;
            const real gK = p.gK * (n2 * n2), gNa = (p.gNa * h_mid) * m_mid * (m_mid * m_mid);
            const real g = gNa + (gK + p.gL);
            const real current = mad(gNa, p.ENa, mad(gK, p.EK, drive)) - g * x.V;
            const real V = mad(2, current / (C_over_half + g), x.V);
            spikes = spikes + if_less(x.V, p.threshold, if_less(V, p.threshold, 0, 1), 0);
            x.V = V;
            find_rates();
            x.n = n.implicit_half(n_mid), n_mid = x.n + (x.n - n_mid);
            x.m = m.implicit_half(m_mid), m_mid = x.m + (x.m - m_mid);
            x.h = h.implicit_half(h_mid), h_mid = x.h + (x.h - h_mid);
        }
        return spikes;
    }

  private:
    // A gate's rates over half a substep, as fractions: a = opening / per, a + b = total / per.
    // That leaves one division for each gate and substep.
    struct Rates {
        real opening, total, per;
        INLINE real explicit_half(const real& gate) const { return clamp(gate + (opening - total * gate) / per, 0, 1); }
        INLINE real implicit_half(const real& gate) const { return mad(gate, per, opening) / (per + total); }
    } n, m, h;
    real half, C_over_half, leak;
    int substeps;

    // For a = scale u / (exp(u) - 1), with a series where that is nearly 0 / 0.
    INLINE static Rates linoid(const real& scale, const real& u, const real& exp_u_less_1, const real& b) {
        const real u2 = u * u;
        const real opening = scale * if_less(u2, 0.01, mad(u2, 1. / 12, mad(u, -0.5, 1)), u);
        const real per = if_less(u2, 0.01, 1, exp_u_less_1);
        return {opening, mad(b, per, opening), per};
    }

    // Every exponential is a power of e = exp(-V / 720).
    INLINE void find_rates() {
        const real V = clamp(x.V, -400, 600);
        const real e = real::template exp_series<6>(V, -1. / 720);
        const real e2 = e * e, e4 = e2 * e2, e9 = e4 * e4 * e, e18 = e9 * e9, e36 = e18 * e18, e72 = e36 * e36;
        constexpr double EXP_1 = 2.718281828459045, EXP_2_5 = 12.182493960703473, EXP_3 = 20.085536923187668;
        n = linoid(0.1 * half, mad(V, -0.1, 1), mad(e72, EXP_1, -1), 0.125 * half * e9);
        m = linoid(half, mad(V, -0.1, 2.5), mad(e72, EXP_2_5, -1), 4 * half * e4 * e36);
        h.per = mad(e72, EXP_3, 1), h.opening = 0.07 * half * e36 * h.per, h.total = h.opening + half;
    }
};
