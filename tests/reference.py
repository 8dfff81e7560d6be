"""The equations of docs/models.md, solved by SciPy."""

import functools
from math import exp, expm1
from types import SimpleNamespace

import numpy as np
from scipy.integrate import solve_ivp

_NAMES = (
    "cap cc1lin cc2 ck1lin ck2 clmax cnmax cx1lin cx2 ef Fvol gl hmc1 hmc2 inf inhmax k1 k2 kI "
    "kinh kinhcng n1 n2 nI ninh ninhcng pd r1 r2 smax vcl vcng vl"
)
_VALUES = (
    "4.299e-3 1.224 22.89 12.72 0.5564 1.013 1.277 1.171 16.12 2.162 0.04071 4.575 1.23 2.604 1.26 "
    "1.396 0.02351 9.915 0.7037 0.3901 0.8951 1.639 2.276 3.705 1.372 1.112 10.88 6.911 4.055 "
    "91.09 -11.16 0.002655 -69.67"
)
CASCADE = dict(zip(_NAMES.split(), map(float, _VALUES.split()), strict=True))
STATES = ("bLR", "aG", "cAMP", "Ca", "CaCaM", "aCaMK", "IX", "V_cilium")
_START = [0, 0, 0, 0, 1e-5, 0, 0, 0]
_ACCURATE = {"method": "LSODA", "rtol": 1e-9, "atol": 1e-11}


def _rates(v):
    def ratio(u):
        return u / expm1(u) if u else 1.0

    return (
        (0.1 * ratio((10 - v) / 10), 0.125 * exp(-v / 80)),
        (ratio((25 - v) / 10), 4 * exp(-v / 18)),
        (0.07 * exp(-v / 20), 1 / (exp((30 - v) / 10) + 1)),
    )


def steady_gates(v):
    return [a / (a + b) for a, b in _rates(v)]


def _soma_slopes(state, current):
    v, n, m, h = state
    ionic = 120 * m**3 * h * (v - 115) + 36 * n**4 * (v + 12) + 0.3 * (v - 10.613)
    return [
        current - ionic,
        *(a * (1 - x) - b * x for (a, b), x in zip(_rates(v), (n, m, h), strict=True)),
    ]


def _crossing(_, state, *__):
    return state[0] - 25


_crossing.direction = 1


@functools.cache
def soma(current, seconds):
    """Its times are in ms."""
    start, span = [0, *steady_gates(0)], (0, 1e3 * seconds)
    return solve_ivp(
        lambda _, y: _soma_slopes(y.tolist(), current),
        span,
        start,
        events=_crossing,
        dense_output=True,
        **_ACCURATE,
    )


def soma_spikes(current):
    return soma(current, 1).t_events[0] / 1e3


def _currents(state, p):
    def hill(x, k, n):
        return max(x, 0) ** n / (max(x, 0) ** n + k**n)

    _, _, cAMP, Ca, CaCaM, _, IX, v = state
    inhcng = 1 + (p.inhmax - 1) * hill(CaCaM, p.kinhcng, p.ninhcng)
    found = {"inhcng": inhcng, "J": p.ef * Ca / (1 + (max(IX, 0) / p.kI) ** p.nI)}
    found["I_cng"] = p.cnmax * hill(cAMP, inhcng * p.hmc1, p.n1) * (p.vcng - v)
    found["I_cl"] = p.clmax * hill(Ca, p.hmc2, p.n2) * (p.vcl - v)
    found |= {"I_ncx": p.Fvol * found["J"], "I_leak": p.gl * (p.vl - v)}
    return found | {"I_drive": found["I_cng"] + found["I_cl"] + found["I_ncx"]}


def _cascade_slopes(state, odour, p, c):
    bLR, aG, cAMP, Ca, CaCaM, aCaMK, IX, _ = state
    return [
        p.k1 * odour * (1 - bLR) - p.r1 * bLR,
        p.k2 * bLR * (1 - aG) - p.r2 * aG,
        aG * p.smax / (1 + (max(aCaMK, 0) / p.kinh) ** p.ninh) - p.pd * cAMP,
        p.inf * c["I_cng"] - c["J"] - p.cc1lin * Ca + p.cc2 * CaCaM,
        p.cc1lin * Ca - p.cc2 * CaCaM,
        p.ck1lin * CaCaM - p.ck2 * aCaMK,
        p.cx1lin * Ca - p.cx2 * IX,
        (c["I_drive"] + c["I_leak"]) / p.cap,
    ]


def cascade_after(seconds, odour, parameters):
    p = SimpleNamespace(**parameters)
    solution = solve_ivp(
        lambda _, y: _cascade_slopes(y, odour, p, _currents(y, p)),
        (0, seconds),
        _START,
        **_ACCURATE,
    )
    end = solution.y[:, -1]
    return dict(zip(STATES, end, strict=True)) | _currents(end, p)


def drive_at(times, odours, seconds_each):
    """I_drive under a staircase of odours."""
    p, state, drive = SimpleNamespace(**CASCADE), _START, []
    for stair, odour in enumerate(odours):
        own = times[len(drive) :] - stair * seconds_each
        if not len(own := own[own <= seconds_each + 1e-9]):
            break
        part = solve_ivp(
            lambda _, y, level: _cascade_slopes(y, level, p, _currents(y, p)),
            (0, seconds_each),
            state,
            args=[odour],
            dense_output=True,
            **_ACCURATE,
        )
        state = part.y[:, -1]
        drive += [_currents(y, p)["I_drive"] for y in part.sol(own).T.tolist()]
    return np.array(drive)


@functools.cache
def receptor(odour):
    """For a pulse from 0.2 s to 1.2 s, in 2 s: I_drive as a function of time, and the spikes."""
    p = SimpleNamespace(**CASCADE)

    def slopes(_, y, level):
        y = y.tolist()
        currents = _currents(y[4:], p)
        per_ms = _soma_slopes(y[:4], currents["I_drive"] + 10)
        return [1e3 * slope for slope in per_ms] + _cascade_slopes(y[4:], level, p, currents)

    state, times, drive, spikes = [0, *steady_gates(0), *_START], [], [], []
    for span, level in (((0, 0.2), 0), ((0.2, 1.2), odour), ((1.2, 2), 0)):
        part = solve_ivp(slopes, span, state, events=_crossing, args=[level], **_ACCURATE)
        state = part.y[:, -1]
        times += list(part.t)
        drive += [_currents(y[4:], p)["I_drive"] for y in part.y.T.tolist()]
        spikes += list(part.t_events[0])
    return functools.partial(np.interp, xp=times, fp=drive), np.array(spikes)


@functools.cache
def izhikevich_spikes(a, c, d, current, seconds, b=0.2):
    def slopes(_, y):
        return [0.04 * y[0] ** 2 + 5 * y[0] + 140 - y[1] + current, a * (b * y[0] - y[1])]

    def peak(_, y):
        return y[0] - 30

    peak.terminal, state, times = True, [-65, -65 * b], [0]
    while (
        part := solve_ivp(slopes, (times[-1], 1e3 * seconds), state, events=peak, **_ACCURATE)
    ).status:
        times.append(part.t[-1])
        state = [c, part.y[1, -1] + d]
    return np.array(times[1:]) / 1e3
