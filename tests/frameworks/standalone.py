"""What the tests of Brian2's standalone modes share: quick builds, and one rich network."""

import contextlib
import fcntl
import functools
import hashlib
import subprocess
from types import SimpleNamespace

import brian2
import numpy as np
import pytest
from brian2 import ms, mV
from support import ROOT

import gpulog
from gpulog.brian2 import Monitor

EQUATIONS = """
dv/dt = (drive - v) / (2*ms) : volt (unless refractory)
drive : volt
I = (drive - v) * nS : amp
count : integer
gain : 1 (shared)
"""
STANDARD_HEADERS = "algorithm chrono cmath fstream iostream map random set string tuple vector"
TRIAL_MS = 6.3
equal = np.testing.assert_array_equal
close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-12)


def _compiled_headers(flags):
    """They are most of the time that a file takes."""
    about = subprocess.check_output(["g++", "--version"]) + repr((flags, STANDARD_HEADERS)).encode()
    folder = ROOT / "build/brian2" / hashlib.sha256(about).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "standard.h.gch").exists():
            lines = (f"#include <{name}>\n" for name in STANDARD_HEADERS.split())
            (folder / "standard.h").write_text("".join(lines))
            subprocess.run(["g++", *flags, "-xc++-header", folder / "standard.h"], check=True)
    return folder / "standard.h"


def quick_builds(threads=0):
    """Brian2's preferences for that."""
    flags = ["-w", "-O0", "-std=c++17", "-fPIC"]
    header = _compiled_headers(flags + ["-fopenmp"] * bool(threads))
    return {
        "codegen.cpp.extra_compile_args_gcc": [*flags, f"-include{header}"],
        "devices.cpp_standalone.extra_make_args_unix": ["-j2", "DEPS="],
        "devices.cpp_standalone.openmp_threads": threads,
    }


def write_preferences(folder, preferences):
    """Brian2 reads this file in the folder in which it is imported."""
    lines = (f"{name} = {value!r}\n" for name, value in preferences.items())
    (folder / "brian_preferences").write_text("".join(lines))


@contextlib.contextmanager
def standalone(name, preferences, **options):
    before = {key: brian2.prefs[key] for key in preferences}
    brian2.prefs.update(preferences)
    brian2.set_device(name, **options)
    brian2.start_scope()
    try:
        yield brian2.get_device()
    finally:
        brian2.get_device().reinit()
        brian2.set_device("runtime")
        brian2.prefs.update(before)


def plan_everything(log):
    """Two runs. Each of `pairs` is one of our monitors, and Brian2's own for the same."""
    reset = "v = 0*mV; count += 1"
    neurons = brian2.NeuronGroup(
        20, EQUATIONS, "exact", threshold="v > 15*mV", reset=reset, refractory=0.3 * ms
    )
    neurons.gain = 3
    part = neurons[7:15]
    synapses = brian2.Synapses(
        neurons[2:12], neurons, "w : 1", on_pre="w += 1", delay=0.5 * ms, name="links"
    )
    synapses.connect("(i + j) % 3 == 0")
    of_neurons, of_synapses = ["v", "I", "count", "gain", "not_refractory"], ["w", "v_post", "j"]
    slow = {"dt": 0.3 * ms, "when": "end"}
    pairs = {
        "all": [
            Monitor(neurons, log, "all", ["spikes", *of_neurons]),
            brian2.StateMonitor(neurons, of_neurons, True),
            brian2.SpikeMonitor(neurons),
        ],
        "part": [
            Monitor(part, log, "part", ["spikes", "v", "I"], **slow),
            brian2.StateMonitor(part, ["v", "I"], True, **slow),
            brian2.SpikeMonitor(part),
        ],
        "links": [
            Monitor(synapses, log, "links", of_synapses, dt=0.3 * ms, select=[31, 24, 49]),
            brian2.StateMonitor(synapses, of_synapses, [31, 24, 49], dt=0.3 * ms),
        ],
    }
    network = brian2.Network(neurons, synapses, *pairs.values())
    for duration, paused in [(3.6, "links"), (TRIAL_MS - 3.6, "part")]:
        for name, monitors in pairs.items():
            for monitor in monitors:
                monitor.active = name != paused
        network.run(duration * ms)
    return SimpleNamespace(network=network, neurons=neurons, synapses=synapses, pairs=pairs)


def _own_records(pairs):
    found = {}
    for name, (_, states, *spikes) in pairs.items():
        for variable in states.record_variables:
            found[f"{name}/{variable}"] = states.t_[:], np.asarray(getattr(states, variable)).T
        for own in spikes:
            order = np.lexsort((own.i[:], own.t_[:]))
            found[f"{name}/spikes"] = own.t_[:][order], own.i[:][order]
    return found


def run_trials(device, log, planned):
    """Returns what Brian2's monitors had after each."""
    records = []
    for most in (90, 60):
        with log.trial(most=most):
            device.run(run_args={planned.neurons.drive: np.linspace(20, most, 20) * mV})
        records.append(_own_records(planned.pairs))
    time, counts = log.time, planned.neurons.count[:]
    assert (counts >= planned.pairs["all"][2].count[:]).all() and counts.sum() > 20
    with pytest.raises(ValueError, match=r"again, put each run in `with log.trial\(\):`"):
        device.run()
    assert log.time == time
    equal(planned.neurons.count[:], counts)  # the refused run has left the results alone
    return records


def check_trials(path, planned, records, trial_ms=TRIAL_MS):
    """Of the steps in the two runs of `plan_everything`, with which each trial begins."""
    with gpulog.open(path) as recording:
        for number, (trial, theirs) in enumerate(zip(recording.trials, records, strict=True)):
            start = number * trial_ms / 1000
            close([trial["start"], trial["stop"]], [start, start + trial_ms / 1000])
            for name, (times, values) in theirs.items():
                ours = recording[name].sel(trial=number, stop=start + TRIAL_MS / 1000)
                assert len(values) > 5 and np.ptp(values * 1.0) + (name == "all/gain") > 0, name
                equal(ours.columns if "spikes" in name else ours[:], values, name)
                assert "spikes" in name or ours.dtype == values.dtype
                close(ours.times, start + times, err_msg=name)
        close(recording["part/spikes"].gaps[0][0], 0.0036)
        for name in ("links/w", "links/v_post"):
            equal(recording[name].coords["pre"], planned.synapses.i[:][[31, 24, 49]])
            equal(recording[name].coords["post"], planned.synapses.j[:][[31, 24, 49]])
