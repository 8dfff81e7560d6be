"""The equations of docs/models.md, solved by SciPy."""

import functools
from math import exp, expm1
from types import SimpleNamespace

import numpy as np
from scipy.integrate import odeint, solve_ivp
from scipy.interpolate import CubicSpline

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
_TOLERANCES = {"rtol": 1e-9, "atol": 1e-11}
_ACCURATE = {"method": "LSODA", **_TOLERANCES}
_SAMPLE = 1e-5  # s


def _ratio(u):
    return u / expm1(u) if u else 1.0


def _rates(v):
    return (
        (0.1 * _ratio((10 - v) / 10), 0.125 * exp(-v / 80)),
        (_ratio((25 - v) / 10), 4 * exp(-v / 18)),
        (0.07 * exp(-v / 20), 1 / (exp((30 - v) / 10) + 1)),
    )


def steady_gates(v):
    return [a / (a + b) for a, b in _rates(v)]


def _soma_slopes(state, ms, current_at):
    v, n, m, h = state.tolist()
    (a_n, b_n), (a_m, b_m), (a_h, b_h) = _rates(v)
    ionic = 120 * m**3 * h * (v - 115) + 36 * n**4 * (v + 12) + 0.3 * (v - 10.613)
    return (
        current_at(ms) - ionic,
        a_n * (1 - n) - b_n * n,
        a_m * (1 - m) - b_m * m,
        a_h * (1 - h) - b_h * h,
    )


def soma(current_at, times):
    """V, n, m and h at these times in s, from rest at time 0. `current_at` takes a time in ms."""
    # odeint is solve_ivp's LSODA without Python between its steps, and so several times quicker.
    start, ms = [0, *steady_gates(0)], np.r_[0, 1e3 * times]
    return odeint(_soma_slopes, start, ms, (current_at,), **_TOLERANCES)[1:].T


def _spike_times(current_at, seconds):
    """Between samples 10 us apart, a straight line finds a crossing to 0.1 us."""
    times = _SAMPLE * np.arange(1, round(seconds / _SAMPLE) + 1)
    v = soma(current_at, times)[0]
    before = np.flatnonzero((v[:-1] < 25) & (v[1:] >= 25))
    return times[before] + _SAMPLE * (25 - v[before]) / (v[before + 1] - v[before])


@functools.cache
def soma_spikes(current):
    """In 1 s."""
    return _spike_times(lambda _: current, 1)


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
    # The soma does not act on the cascade, so that is solved first, in far longer steps.
    times = np.linspace(0, 2, 20_001)
    drive = CubicSpline(times, drive_at(times, [0, *[odour] * 5, *[0] * 4], 0.2))
    cubics = drive.c.T.tolist()

    def current_at(ms):
        """The spline and the bias, without NumPy's cost for each call."""
        piece = min(int(10 * ms), len(cubics) - 1)
        x = (ms - piece / 10) / 1e3
        a, b, c, d = cubics[piece]
        return ((a * x + b) * x + c) * x + d + 10

    return drive, _spike_times(current_at, 2)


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
