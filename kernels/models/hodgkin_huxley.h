// The soma of Hodgkin and Huxley (1952), at rest at 0 mV. Time is in ms inside this file.
#pragma once
#include "model.h"

MODEL(HodgkinHuxley) {
    INPUT("uA/cm2");
    PARAMETER(C, "uF/cm2", 1, above(0));
    PARAMETER(gNa, "mS/cm2", 120, at_least(0));
    PARAMETER(gK, "mS/cm2", 36, at_least(0));
    PARAMETER(gL, "mS/cm2", 0.3, at_least(0));
    PARAMETER(ENa, "mV", 115);
    PARAMETER(EK, "mV", -12);
    PARAMETER(EL, "mV", 10.613);
    PARAMETER(bias, "uA/cm2", 0);
    PARAMETER(threshold, "mV", 25);
    NOISE(noise, "uA/cm2 sqrt(ms)");
    STATE(V, "mV", 0);
    STATE(n, "", NAN, between(0, 1));
    STATE(m, "", NAN, between(0, 1));
    STATE(h, "", NAN, between(0, 1));
    RECORD(V, spikes);
    SUBSTEP(25e-6);

    INLINE void prepare() {
        const double length = 1e3 * dt / substeps;
        half = length / 2;
        C_over_half = C * (2 / length);
        leak = mad(gL, EL, bias);
        noise_current = noise * (1 / sqrt(length));
        find_rates();
    }

    INLINE void settle() {
        n = if_nan(n, n_rates.opening / n_rates.total);
        m = if_nan(m, m_rates.opening / m_rates.total);
        h = if_nan(h, h_rates.opening / h_rates.total);
    }

    // The scheme is the trapezoidal rule with the gates staggered against V. A gate's step is taken
    // as its implicit and its explicit half, so that between steps the gates stand at the same time as V.
    INLINE void begin_step() {
        n_mid = n_rates.explicit_half(n), m_mid = m_rates.explicit_half(m), h_mid = h_rates.explicit_half(h);
    }

    INLINE real advance(const real& I, const real& Z) {
        const real n2 = n_mid * n_mid;
        const real potassium = gK * (n2 * n2), sodium = (gNa * h_mid) * m_mid * (m_mid * m_mid);
        const real g = sodium + (potassium + gL), drive = mad(noise_current, Z, I + leak);
        const real current = mad(sodium, ENa, mad(potassium, EK, drive)) - g * V, before = V;
        V = mad(2, current / (C_over_half + g), V);
        find_rates();
        n = n_rates.implicit_half(n_mid), n_mid = n + (n - n_mid);
        m = m_rates.implicit_half(m_mid), m_mid = m + (m - m_mid);
        h = h_rates.implicit_half(h_mid), h_mid = h + (h - h_mid);
        return if_less(before, threshold, if_less(V, threshold, 0, 1), 0);
    }

  private:
    // A gate's rates over half a substep, as fractions: a = opening / per, a + b = total / per.
    // That leaves one division for each gate and substep.
    struct Rates {
        real opening, total, per;
        INLINE real explicit_half(const real& gate) const { return clamp(gate + quotient(opening - total * gate, per), 0, 1); }
        INLINE real implicit_half(const real& gate) const { return quotient(mad(gate, per, opening), per + total); }
    } n_rates, m_rates, h_rates;
    real n_mid, m_mid, h_mid, half, C_over_half, leak, noise_current;

    // For a = scale u / (exp(u) - 1), with a series where that is nearly 0 / 0.
    INLINE static Rates linoid(const real& scale, const real& u, const real& exp_u_less_1, const real& b) {
        const real u2 = u * u;
        const real opening = scale * if_less(u2, 0.01, mad(u2, 1. / 12, mad(u, -0.5, 1)), u);
        const real per = if_less(u2, 0.01, 1, exp_u_less_1);
        return {opening, mad(b, per, opening), per};
    }

    // Every exponential is a power of e = exp(-V / 720).
    INLINE void find_rates() {
        const real v = clamp(V, -400, 600);
        const real e = real::template exp_series<6>(v, -1. / 720);
        const real e2 = e * e, e4 = e2 * e2, e9 = e4 * e4 * e, e18 = e9 * e9, e36 = e18 * e18, e72 = e36 * e36;
        constexpr double EXP_1 = 2.718281828459045, EXP_2_5 = 12.182493960703473, EXP_3 = 20.085536923187668;
        n_rates = linoid(0.1 * half, mad(v, -0.1, 1), mad(e72, EXP_1, -1), 0.125 * half * e9);
        m_rates = linoid(half, mad(v, -0.1, 2.5), mad(e72, EXP_2_5, -1), 4 * half * e4 * e36);
        h_rates.per = mad(e72, EXP_3, 1);
        h_rates.opening = 0.07 * half * e36 * h_rates.per;
        h_rates.total = h_rates.opening + half;
    }
};
