// The transduction cascade of Dougherty, Wright and Yew (2005), driving a Hodgkin-Huxley soma.
// Time is in s, concentrations are in uM and currents in pA, inward positive.
#pragma once
#include "hodgkin_huxley.h"

MODEL(OlfactoryReceptor) {
    INPUT("uM", at_least(0));
    PART(HodgkinHuxley, soma);
    DEFAULT(soma.bias, 10);
    PARAMETER(binding_rate, "", uniform(0, 1), at_least(0));
    PARAMETER(cap, "nF", 0.004299, above(0));
    PARAMETER(cc1lin, "1/s", 1.224, at_least(0));
    PARAMETER(cc2, "1/s", 22.89, at_least(0));
    PARAMETER(ck1lin, "1/s", 12.72, at_least(0));
    PARAMETER(ck2, "1/s", 0.5564, at_least(0));
    PARAMETER(clmax, "nS", 1.013, at_least(0));
    PARAMETER(cnmax, "nS", 1.277, at_least(0));
    PARAMETER(cx1lin, "1/s", 1.171, at_least(0));
    PARAMETER(cx2, "1/s", 16.12, at_least(0));
    PARAMETER(ef, "1/s", 2.162, at_least(0));
    PARAMETER(Fvol, "pC/uM", 0.04071, at_least(0));
    PARAMETER(gl, "nS", 4.575, at_least(0));
    PARAMETER(hmc1, "uM", 1.23, above(0));
    PARAMETER(hmc2, "uM", 2.604, above(0));
    PARAMETER(inf, "uM/pC", 1.26, at_least(0));
    PARAMETER(inhmax, "", 1.396, above(0));
    PARAMETER(k1, "1/(uM s)", 0.02351, at_least(0));
    PARAMETER(k2, "1/s", 9.915, at_least(0));
    PARAMETER(kI, "uM", 0.7037, above(0));
    PARAMETER(kinh, "uM", 0.3901, above(0));
    PARAMETER(kinhcng, "uM", 0.8951, above(0));
    PARAMETER(n1, "", 1.639, above(0));
    PARAMETER(n2, "", 2.276, above(0));
    PARAMETER(nI, "", 3.705, above(0));
    PARAMETER(ninh, "", 1.372, above(0));
    PARAMETER(ninhcng, "", 1.112, above(0));
    PARAMETER(pd, "1/s", 10.88, at_least(0));
    PARAMETER(r1, "1/s", 6.911, at_least(0));
    PARAMETER(r2, "1/s", 4.055, at_least(0));
    PARAMETER(smax, "uM/s", 91.09, at_least(0));
    PARAMETER(vcl, "mV", -11.16);
    PARAMETER(vcng, "mV", 0.002655);
    PARAMETER(vl, "mV", -69.67);
    STATE(bLR, "", 0, between(0, 1));
    STATE(aG, "", 0, between(0, 1));
    STATE(cAMP, "uM", 0, at_least(0));
    STATE(Ca, "uM", 0, at_least(0));
    STATE(CaCaM, "uM", 1e-05, at_least(0));
    STATE(aCaMK, "uM", 0, at_least(0));
    STATE(IX, "uM", 0, at_least(0));
    STATE(V_cilium, "mV", 0);
    DERIVED(inhcng, "");
    DERIVED(J, "uM/s");
    DERIVED(I_cng, "pA");
    DERIVED(I_cl, "pA");
    DERIVED(I_ncx, "pA");
    DERIVED(I_leak, "pA");
    DERIVED(I_drive, "pA");
    RECORD(I_drive, V, spikes);
    SUBSTEP(1e-4);

    INLINE void prepare() {
        h = substep;
        per_kinh = 1 / kinh, per_kI = 1 / kI, per_kinhcng = 1 / kinhcng, per_hmc2 = 1 / hmc2;
        find_gains();
        find_currents();
    }

    // The costly gains are evaluated once in each substep, at its end. Each stage takes the mean
    // of the stage before it, and the two that can be stiff take the trapezoidal rule.
    INLINE real advance(const real& odour) {
        const struct { real bLR, aG, Ca, CaCaM, I_leak, I_drive; } old{bLR, aG, Ca, CaCaM, I_leak, I_drive};
        const real binding = k1 * binding_rate * odour, turnover = binding + r1, half = 0.5 * h;
        bLR += h * (binding - turnover * bLR) / mad(half, turnover, 1);
        aG = linear(aG, k2 * mean(old.bLR, bLR), mad(k2, mean(old.bLR, bLR), r2));
        cAMP = linear(cAMP, mean(old.aG, aG) * synthesis, pd);
        Ca = mad(h, inf * I_cng - J - cc1lin * Ca + cc2 * CaCaM, Ca);
        CaCaM = linear(CaCaM, cc1lin * mean(old.Ca, Ca), cc2);
        aCaMK = linear(aCaMK, ck1lin * mean(old.CaCaM, CaCaM), ck2);
        IX = linear(IX, cx1lin * mean(old.Ca, Ca), cx2);
        find_gains();
        find_currents();
        const real charging = old.I_drive + old.I_leak + I_drive + I_leak;
        V_cilium += half * charging / mad(half, g_cng + g_cl + gl, cap);
        find_currents();
        return soma.step(mean(old.I_drive, I_drive));
    }

  private:
    real h, per_kinh, per_kI, per_kinhcng, per_hmc2, synthesis, g_cng, g_cl;

    INLINE static real mean(const real& a, const real& b) { return 0.5 * (a + b); }

    // One substep of y' = source - decay y, by the midpoint rule.
    INLINE real linear(const real& y, const real& source, const real& decay) const {
        return mad(source - decay * y, h - 0.5 * h * h * decay, y);
    }

    INLINE static real hill(const real& ratio, const real& n) {
        const real raised = power(ratio, n);
        return quotient(raised, raised + 1);
    }

    INLINE void find_gains() {
        synthesis = smax / (1 + power(aCaMK * per_kinh, ninh));
        J = ef * Ca / (1 + power(IX * per_kI, nI));
        inhcng = mad(inhmax - 1, hill(CaCaM * per_kinhcng, ninhcng), 1);
        g_cl = clmax * hill(Ca * per_hmc2, n2);
        g_cng = cnmax * hill(cAMP / (inhcng * hmc1), n1);
    }

    INLINE void find_currents() {
        I_cng = g_cng * (vcng - V_cilium);
        I_cl = g_cl * (vcl - V_cilium);
        I_ncx = Fvol * J;
        I_leak = gl * (vl - V_cilium);
        I_drive = I_cng + I_cl + I_ncx;
    }
};
