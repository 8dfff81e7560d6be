// The transduction cascade of Dougherty, Wright and Yew (2005), driving a Hodgkin-Huxley soma.
// Time is in s, concentrations are in uM and currents in pA, inward positive.
#pragma once
#include "hodgkin_huxley.h"

template <class real>
struct OlfactoryReceptor {
    using Soma = HodgkinHuxley<real>;
    struct Parameters {
        typename Soma::Parameters soma;
        real binding_rate, cap, cc1lin, cc2, ck1lin, ck2, clmax, cnmax, cx1lin, cx2, ef, Fvol, gl, hmc1, hmc2, inf,
            inhmax, k1, k2, kI, kinh, kinhcng, n1, n2, nI, ninh, ninhcng, pd, r1, r2, smax, vcl, vcng, vl;
    } p;
    struct Variables {
        typename Soma::Variables soma;
        real bLR, aG, cAMP, Ca, CaCaM, aCaMK, IX, V_cilium, inhcng, J, I_cng, I_cl, I_ncx, I_leak, I_drive;
    } x;

    INLINE void prepare(double dt, bool settle) {
        substeps = substeps_in(dt, 1e-4);
        h = dt / substeps;
        soma.p = p.soma, soma.x = x.soma;
        soma.prepare(dt / substeps, settle);
        x.soma = soma.x;
        per_kinh = 1 / p.kinh, per_kI = 1 / p.kI, per_kinhcng = 1 / p.kinhcng, per_hmc2 = 1 / p.hmc2;
        find_gains();
        find_currents();
    }

    // The costly gains are evaluated once in each substep, at its end. Each stage takes the mean
    // of the stage before it, and the two that can be stiff take the trapezoidal rule.
    INLINE real step(const real& odour) {
        real spikes = 0;
        const real binding = p.k1 * p.binding_rate * odour, half = 0.5 * h;
        for (int substep = 0; substep < substeps; ++substep) {
            const struct { real bLR, aG, Ca, CaCaM, I_leak, I_drive; } old{x.bLR, x.aG, x.Ca, x.CaCaM, x.I_leak, x.I_drive};
            const real turnover = binding + p.r1;
            x.bLR = x.bLR + h * (binding - turnover * x.bLR) / mad(half, turnover, 1);
            x.aG = linear(x.aG, p.k2 * mean(old.bLR, x.bLR), mad(p.k2, mean(old.bLR, x.bLR), p.r2));
            x.cAMP = linear(x.cAMP, mean(old.aG, x.aG) * synthesis, p.pd);
            x.Ca = mad(h, p.inf * x.I_cng - x.J - p.cc1lin * x.Ca + p.cc2 * x.CaCaM, x.Ca);
            x.CaCaM = linear(x.CaCaM, p.cc1lin * mean(old.Ca, x.Ca), p.cc2);
            x.aCaMK = linear(x.aCaMK, p.ck1lin * mean(old.CaCaM, x.CaCaM), p.ck2);
            x.IX = linear(x.IX, p.cx1lin * mean(old.Ca, x.Ca), p.cx2);
            find_gains();
            find_currents();
            const real charging = old.I_drive + old.I_leak + x.I_drive + x.I_leak;
            x.V_cilium = x.V_cilium + half * charging / mad(half, g_cng + g_cl + p.gl, p.cap);
            find_currents();
            spikes = spikes + soma.step(mean(old.I_drive, x.I_drive));
        }
        x.soma = soma.x;
        return spikes;
    }

  private:
    Soma soma;
    real h, per_kinh, per_kI, per_kinhcng, per_hmc2, synthesis, g_cng, g_cl;
    int substeps;

    INLINE static real mean(const real& a, const real& b) { return 0.5 * (a + b); }

    // One substep of y' = source - decay y, by the midpoint rule.
    INLINE real linear(const real& y, const real& source, const real& decay) const {
        return mad(source - decay * y, h - 0.5 * h * h * decay, y);
    }

    INLINE static real hill(const real& ratio, const real& n) {
        const real raised = power(ratio, n);
        return raised / (raised + 1);
    }

    INLINE void find_gains() {
        synthesis = p.smax / (1 + power(x.aCaMK * per_kinh, p.ninh));
        x.J = p.ef * x.Ca / (1 + power(x.IX * per_kI, p.nI));
        x.inhcng = mad(p.inhmax - 1, hill(x.CaCaM * per_kinhcng, p.ninhcng), 1);
        g_cl = p.clmax * hill(x.Ca * per_hmc2, p.n2);
        g_cng = p.cnmax * hill(x.cAMP / (x.inhcng * p.hmc1), p.n1);
    }

    INLINE void find_currents() {
        x.I_cng = g_cng * (p.vcng - x.V_cilium);
        x.I_cl = g_cl * (p.vcl - x.V_cilium);
        x.I_ncx = p.Fvol * x.J;
        x.I_leak = p.gl * (p.vl - x.V_cilium);
        x.I_drive = x.I_cng + x.I_cl + x.I_ncx;
    }
};
