import brian2
import numpy as np
import pytest
from brian2 import ms, mV
from support import example, logger

import gpulog
from gpulog.brian2 import Monitor

EQUATIONS = """
dv/dt = (drive - v) / tau : volt (unless refractory)
drive : volt
I = (drive - v) * nS / tau * ms : amp
count : integer
gain : 1 (shared)
"""
VARIABLES = ["v", "I", "count", "gain", "not_refractory"]
tau = 5 * ms
equal = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def without_a_compiler():
    brian2.prefs.codegen.target = "numpy"
    brian2.start_scope()


def population():
    reset = "v = 0*mV; count += 1"
    neurons = brian2.NeuronGroup(
        20, EQUATIONS, "exact", threshold="v > 15*mV", reset=reset, refractory=ms
    )
    neurons.drive = np.linspace(10, 60, 20) * mV
    neurons.run_regularly("gain += 1; drive += 0.01*mV")
    return neurons


def check_spikes(stored, theirs):
    assert len(stored) > 10
    equal(stored.columns, theirs.i[:])
    np.testing.assert_allclose(stored.times, theirs.t_[:], atol=1e-12)


@pytest.mark.parametrize("part", [None, slice(0, 12), slice(7, 15)], ids=str)
@pytest.mark.parametrize("earlier", [0, 3], ids=["from the start", "added later"])
def test_the_monitor_equals_brians(path, part, earlier):
    network = brian2.Network(neurons := population())
    network.run(earlier * ms)
    group = neurons if part is None else neurons[part]
    states, spikes = brian2.StateMonitor(group, VARIABLES, True), brian2.SpikeMonitor(group)
    with logger(path, dt=1.0) as log:
        network.add(states, spikes, Monitor(group, log, "a", ["spikes", *VARIABLES]))
        for duration in (12, 0, 8.3):
            network.run(duration * ms)
            neurons.v = 3 * mV
    with gpulog.open(path) as recording:
        check_spikes(recording["a/spikes"], spikes)
        for name in VARIABLES:
            equal(recording["a"][name][:], np.asarray(getattr(states, name)).T, name, strict=True)
            np.testing.assert_allclose(recording["a"][name].times, states.t_[:], atol=1e-12)
        assert [recording["a"][name].units for name in VARIABLES[:3]] == ["V", "A", ""]


def test_inputs_synapses_and_options_in_the_magic_network(path):
    times = np.arange(30) * 0.5 * ms
    given = brian2.SpikeGeneratorGroup(5, np.arange(30) * 2 % 5, times)
    poisson, neurons = brian2.PoissonGroup(9, 500 * brian2.Hz), population()
    synapses = brian2.Synapses(given, neurons, "w : 1", on_pre="w += 1 + j")
    synapses.connect("j < 3")
    theirs = [brian2.SpikeMonitor(given), brian2.SpikeMonitor(poisson)]
    weights = brian2.StateMonitor(synapses, ["w", "v_post"], [4, 2])
    with logger(path) as log:
        a, b = Monitor(given, log, "given", "spikes"), Monitor(poisson, log, "poisson", "spikes")
        c = Monitor(synapses, log, "s", ["w", "v_post"], select=[4, 2], every=10, stop=9.9 * ms)
        first, second = theirs
        brian2.run(20 * ms)
    assert a.active and b.active and c.active
    with gpulog.open(path) as recording:
        check_spikes(recording["given/spikes"], first)
        check_spikes(recording["poisson/spikes"], second)
        equal(recording["s/w"], weights.w.T[9:100:10])
        equal(recording["s/v_post"], weights.v_post_.T[9:100:10])


def test_the_monitor_holds_no_rows(path):
    with logger(path) as log:
        monitor = Monitor(neurons := population(), log, "a", ["I"])
        brian2.Network(neurons, monitor).run(20 * ms)
    assert len(monitor._helper.t) == 0 and log["a/I"].steps == 200


def test_a_file_is_continued(path):
    network = brian2.Network(
        neurons := population(), states := brian2.StateMonitor(neurons, "v", True)
    )
    for _ in range(2):
        with logger(path, mode="a") as log:
            network.add(monitor := Monitor(neurons, log, "a", "v"))
            network.run(2 * ms)
            network.remove(monitor)
    with gpulog.open(path) as recording:
        equal(recording["a/v"], states.v_.T)


def test_a_monitor_is_paused_only_between_trials(path):
    with logger(path) as log:
        monitor = Monitor(neurons := population(), log, "a", "v")
        network = brian2.Network(neurons, monitor)

        def run(active):
            monitor.active = active
            network.run(ms)

        run(True)
        run(False)
        with log.trial():
            for active in (True, True, False):
                run(active)
            with pytest.raises(brian2.BrianObjectException) as caught:
                run(True)
        assert "has missed 0.001 s" in str(caught.value.__cause__)
        assert log["a/v"].steps == 30


def test_mistakes(path):
    neurons = population()
    with logger(path) as log:
        for group, variables, options, cause in [
            (neurons, "V", {}, "did you mean 'v'"),
            (brian2.NeuronGroup(1, "v : 1"), "spikes", {}, "it has no threshold"),
            (neurons, "v", {"units": "mV"}, "finds units by itself"),
        ]:
            with pytest.raises((TypeError, ValueError), match=cause):
                Monitor(group, log, "a", variables, **options)
        network = brian2.Network(neurons, Monitor(neurons, log, "a", "v"))
        network.store()
        network.run(ms)
        network.restore()
        with pytest.raises(brian2.BrianObjectException) as caught:
            network.run(ms)
        assert "goes on at 0.001 s, but the network is at 0 s" in str(caught.value.__cause__)
        assert log["a/v"].steps == 10
        brian2.set_device("cpp_standalone")
        try:
            with pytest.raises(ValueError, match="standalone"):
                Monitor(neurons, log, "b", "v")
        finally:
            brian2.set_device("runtime")


@pytest.mark.timeout(400)
def test_the_example(tmp_path):
    example("brian2_network.py", cwd=tmp_path)
    with gpulog.open(tmp_path / "cortex.h5") as recording:
        for number, trial in enumerate(recording.trials):
            drive, v = trial["drive_mV"] * 1e-3, recording["cortex/v"].sel(trial=number)
            expected = drive * (1 - np.exp(-np.arange(90) * 1e-4 / 0.02))
            np.testing.assert_allclose(v[:90, 0], expected, atol=1e-12)
        counts = [len(recording["cortex/spikes"].sel([0], trial=k)) for k in range(3)]
    assert counts == [0, 3, 10]
