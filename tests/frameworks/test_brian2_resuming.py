"""Brian2's `store` and `restore` with a file that goes on.

format_2/brian2.h5 holds 5 ms of `counters` as release c5d23bc's monitors wrote them, with the
first 2.9 ms as a trial, after which the monitor "late" was added. Never rewrite it.
"""

import contextlib
import gc
import os
import random
import runpy
import shutil
import signal
import subprocess
import sys
import time

import brian2
import numpy as np
import pytest
from brian2 import ms
from support import ROOT, children, contents, is_running, logger, started, wait_until

import gpulog
from gpulog.brian2 import Monitor

equal = np.testing.assert_array_equal


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-12)


@pytest.fixture(autouse=True)
def without_a_compiler(monkeypatch):
    brian2.prefs.codegen.target = "numpy"
    monkeypatch.setattr(gc, "collect", lambda: 0)  # which is most of a short run's time


def counters():
    equations = "dv/dt = (i + 1) / ms : 1\nu = 2 * v : 1"
    return brian2.NeuronGroup(4, equations, "euler", threshold="v > 0.95", reset="v = 0", name="n")


def everything(path):
    with gpulog.open(path) as recording:
        trials, places = recording.trials, {}
        for name in recording:
            array = recording[name]
            in_trials = [array.sel(trial=k).times.tolist() for k in range(len(trials))]
            places[name] = array.times.tolist(), array.gaps, in_trials
    return contents(path), trials, places


def check_against(recording, states, spikes):
    close(recording["a/v"].times, states.t_[:])
    equal(recording["a/v"], states.v_.T)
    close(recording["a/spikes"].times, spikes.t_[:])
    equal(recording["a/spikes"].columns, spikes.i[:])


@pytest.mark.parametrize("in_a_trial", [False, True])
def test_a_rewind_to_the_networks_time_equals_one_run(tmp_path, in_a_trial):
    def network_for(log):
        neurons = counters()
        states = brian2.StateMonitor(neurons, "v", True, name="states")
        spikes = brian2.SpikeMonitor(neurons, name="fired")
        monitors = [
            Monitor(neurons, log, "a", ["v", "spikes"]),
            Monitor(neurons, log, "tenth", "v", every=10),
            Monitor(neurons, log, "slow", "v", dt=ms),
        ]
        return brian2.Network(neurons, states, spikes, monitors)

    def finish(log, network):
        with log.trial() if in_a_trial else contextlib.nullcontext():
            network.run(3 * ms)

    with logger(whole := tmp_path / "whole.h5") as log:
        (network := network_for(log)).run(2.3 * ms)
        network.store(filename=tmp_path / "state")
        stored_at = network.t
        finish(log, network)
    with logger(again := shutil.copy(whole, tmp_path / "b.h5"), mode="a", rewind=stored_at) as log:
        (network := network_for(log)).restore(filename=tmp_path / "state")
        finish(log, network)
    assert everything(again) == everything(whole)
    with gpulog.open(again) as recording:
        check_against(recording, network["states"], network["fired"])


# Each trial's runs, as whether the monitor is active. Between two, the clock is turned back or
# the monitor is paused.
PLAN = [
    ([True, True], "restore"),
    ([True, False, True], "pause"),
    ([True], "restore"),
    ([True], ""),
]


def follow_the_plan(path, stop_at=None):
    """A checkpoint follows each run. The run with the number `stop_at` never gets its own."""
    with contextlib.suppress(InterruptedError), logger(path, mode="resume") as log:
        neurons, file = counters(), path.with_suffix(".state")
        monitors = [Monitor(neurons, log, "a", ["v", "spikes"])]
        monitors += [Monitor(neurons, log, "slow", "v", dt=0.5 * ms)]
        network = brian2.Network(neurons, monitors)
        network.store("start")
        done = log.restored["done"] if log.restored else (0, 0)
        if log.restored:
            file.write_bytes(log.restored["network"])
            network.restore(filename=file)

        def run(place, active):
            if place <= done:
                return
            for monitor in monitors:
                monitor.active = active
            network.run(1.2 * ms)
            if place == stop_at:
                raise InterruptedError
            network.store(filename=file)
            log.checkpoint({"done": place, "network": file.read_bytes()})

        for number, (runs, then) in enumerate(PLAN):
            if (number, len(runs)) >= done:
                with log.trial(number=number):
                    for count, active in enumerate(runs, 1):
                        run((number, count), active)
            if then == "pause":
                run((number, 9), False)
            elif then and number >= done[0]:
                network.restore("start")


def test_a_resume_after_each_run_loses_nothing_of_restores_and_pauses(tmp_path):
    follow_the_plan(whole := tmp_path / "whole.h5")
    for place in [(0, 1), (0, 2), (1, 1), (1, 2), (1, 3), (1, 9), (2, 1), (3, 1), None]:
        follow_the_plan(broken := tmp_path / "broken.h5", place)
    assert everything(broken) == everything(whole)
    with gpulog.open(whole) as recording:
        close([trial["start"] for trial in recording.trials], [0, 0.0024, 0.0073, 0.0085])
        gaps = [(2.4, 2.5), (3.7, 4.9), (6.1, 7.3)]  # the first waits for the slow clock
        close(recording["a/v"].gaps, np.array(gaps) / 1000)


def test_a_paused_warm_up_that_runs_again_leaves_no_gap(path):
    for _ in range(2):
        with logger(path, mode="a") as log:
            network = brian2.Network(n := counters(), monitor := Monitor(n, log, "a", "v"))
            monitor.active = False
            network.run(ms)
            monitor.active = True
            with log.trial():
                network.run(2 * ms)
    with gpulog.open(path) as recording:
        close(recording["a/v"].times, np.arange(10, 50) * 1e-4)


@pytest.mark.parametrize("in_a_trial", [False, True])
@pytest.mark.parametrize(("steps", "rewinds"), [(50, False), (50, True), (29, True), (40, True)])
def test_a_file_of_format_2_goes_on_as_in_one_run(path, steps, rewinds, in_a_trial):
    shutil.copy(ROOT / "tests/format_2/brian2.h5", path)
    states = brian2.StateMonitor(neurons := counters(), ["v", "u"], True)
    network = brian2.Network(neurons, states, spikes := brian2.SpikeMonitor(neurons))
    network.run(steps * 0.1 * ms)
    for _ in range(2):
        with logger(path, mode="a", rewind=network.t if rewinds else None) as log:
            monitors = [Monitor(neurons, log, name, "v") for name in ("late", "new")]
            monitors += [Monitor(neurons, log, "a", ["v", "u", "spikes"])]
            monitors += [Monitor(neurons, log, "tenth", "v", every=10)]
            network.add(monitors)
            for _ in range(2):
                with log.trial() if in_a_trial else contextlib.nullcontext():
                    network.run(ms)
            network.remove(monitors)
    with gpulog.open(path) as recording:
        check_against(recording, states, spikes)
        for name, first, every in [("tenth/v", 9, 10), ("late/v", 29, 1), ("new/v", steps, 1)]:
            close(recording[name].times, states.t_[first::every])
            equal(recording[name], states.v.T[first::every])
        equal(recording["a/u"], states.u.T)
        equal(recording["a/v"].sel(trial=0), states.v.T[:29])
        for name in ("a/v", "late/v", "new/v") if in_a_trial else ():
            close(recording[name].sel(trial=1).times, states.t_[steps : steps + 10])


def kill_at_random(command, folder, chance, with_writer):
    with started(command, cwd=folder, stdout=subprocess.PIPE) as driver:
        for _ in range(chance.randint(1, 4)):
            driver.stdout.readline()
        time.sleep(chance.uniform(0, 0.15))
        writers = children(driver.pid)
        for pid in [driver.pid, *writers * with_writer]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, writers)))
    return driver.returncode == -signal.SIGKILL


@pytest.mark.timeout(900)
def test_the_example_may_be_killed_at_any_moment(tmp_path, monkeypatch):
    script, chance = ROOT / "examples/brian2_resume.py", random.Random(0)
    (killed := tmp_path / "killed").mkdir()
    command = [sys.executable, script]
    kills = [kill_at_random(command, killed, chance, number % 2) for number in range(3)]
    assert any(kills)
    subprocess.run(command, cwd=killed, check=True)
    monkeypatch.chdir(tmp_path)
    unbroken = runpy.run_path(str(script))
    assert everything(killed / "noisy.h5") == everything("noisy.h5")

    network, neurons = unbroken["network"], unbroken["neurons"]
    network.remove(unbroken["monitor"])
    states, spikes = brian2.StateMonitor(neurons, "v", True), brian2.SpikeMonitor(neurons)
    network.add(states, spikes)
    network.store()
    brian2.seed(1)
    with gpulog.open(killed / "noisy.h5") as recording:
        for number, drive in enumerate(unbroken["DRIVES"]):
            network.restore()
            neurons.drive = drive * brian2.mV
            network.run(100 * ms)
            v, fired = (recording["cortex"][name].sel(trial=number) for name in ("v", "spikes"))
            equal(v, states.v_.T)
            close(v.times, states.t_ + 0.1 * number)
            equal(fired.columns, spikes.i[:])
            close(fired.times, spikes.t_ + 0.1 * number)
            assert len(fired) > 10
