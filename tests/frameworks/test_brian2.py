import functools
import gc

import brian2
import numpy as np
import pytest
from brian2 import ms, mV
from standalone import standalone
from support import example, logger, read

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
close = functools.partial(np.testing.assert_allclose, rtol=0, atol=1e-12)


@pytest.fixture(autouse=True)
def without_a_compiler(monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: 0)  # which is most of a short run's time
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


def check_states(stored, theirs):
    for name in theirs.record_variables:
        equal(stored[name][:], np.asarray(getattr(theirs, name)).T, name, strict=True)
        close(stored[name].times, theirs.t_[:])


def check_trials(recording, spans_in_ms):
    spans = [(trial["start"], trial["stop"]) for trial in recording.trials]
    close(spans, np.array(spans_in_ms) / 1000)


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
        check_states(recording["a"], states)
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
        equal(recording["s/w"], weights.w.T[:99:10])
        equal(recording["s/v_post"], weights.v_post_.T[:99:10])


def test_the_monitor_holds_one_row_at_most(path):
    with logger(path) as log:
        monitor = Monitor(neurons := population(), log, "a", ["I"])
        brian2.Network(neurons, monitor).run(20 * ms)
    assert len(monitor._rows._computer.t) == 1 and log["a/I"].steps == 200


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


@pytest.mark.parametrize(
    ("schedule", "afterwards"),
    [
        ({"when": "end"}, False),
        ({"when": "end"}, True),
        ({"when": "groups", "order": -1}, True),
        ({"when": "thresholds", "order": 3, "dt": 0.25 * ms}, False),
        ({"when": "before_start", "dt": 0.05 * ms}, False),
    ],
    ids=str,
)
def test_when_order_and_dt_are_a_state_monitors(path, schedule, afterwards):
    neurons = population()
    states = brian2.StateMonitor(neurons, VARIABLES, True, **schedule)
    with logger(path) as log:
        given = {} if afterwards else schedule
        monitor = Monitor(neurons, log, "a", ["spikes", *VARIABLES], **given)
        for key in schedule.keys() - given.keys():
            setattr(monitor, key, schedule[key])
        network = brian2.Network(neurons, states, spikes := brian2.SpikeMonitor(neurons), monitor)
        for duration in (3.3, 2):
            with log.trial():
                network.run(duration * ms)
    with gpulog.open(path) as recording:
        check_spikes(recording["a/spikes"], spikes)
        check_states(recording["a"], states)
        check_trials(recording, [(0, 3.3), (3.3, 5.3)])


@pytest.mark.parametrize("earlier", [0, 1.3])
def test_every_and_dt_equal_a_slower_state_monitor(path, earlier):
    network = brian2.Network(neurons := population())
    neurons.v = 2 * mV
    network.run(earlier * ms)
    states = brian2.StateMonitor(neurons, ["v", "I"], True, dt=ms)
    with logger(path) as log:
        network.add(states, Monitor(neurons, log, "every", ["v", "I"], every=10))
        network.add(Monitor(neurons, log, "dt", ["v", "I", "spikes"], dt=ms))
        network.run(3.2 * ms)
        with log.trial():
            network.run(2 * ms)
    with gpulog.open(path) as recording:
        check_states(recording["every"], states)
        check_states(recording["dt"], states)
        check_trials(recording, [(earlier + 3.2, earlier + 5.2)])
        assert earlier or (recording["every/v"][0] == 0.002).all()


@pytest.mark.parametrize("alone", [False, True], ids=["beside spikes", "alone"])
def test_a_paused_monitor_leaves_a_gap(path, alone):
    neurons = population()
    states, spikes = brian2.StateMonitor(neurons, ["v", "I"], True), brian2.SpikeMonitor(neurons)
    with logger(path) as log:
        monitor = Monitor(neurons, log, "a", ["v", "I"])
        network = brian2.Network(neurons, states, spikes, monitor)
        network.add([] if alone else Monitor(neurons, log, "a", "spikes"))

        def run(active, duration):
            monitor.active = states.active = active
            network.run(duration * ms)

        run(False, 1)
        with log.trial():
            run(True, 2)
        run(False, 4)
        with log.trial():
            for active in (True, False, True):
                run(active, 1)
        run(False, 2)
        run(True, 1)
    if alone:
        run(False, 1)  # which needs no open log
    with gpulog.open(path) as recording:
        check_states(recording["a"], states)
        check_trials(recording, [(1, 3), (7, 10)])
        close(recording["a/v"].gaps, np.array([(3, 7), (8, 9), (10, 12)]) / 1000)
        assert [len(recording["a/v"].sel(trial=k)) for k in range(2)] == [20, 20]
        if not alone:
            close(recording["a/spikes"].times, spikes.t_[:])


def test_after_restore_all_monitors_go_on_in_the_recordings_time(path):
    neurons, expected = population(), {"paused": [], "slow": [], "late": []}
    states = brian2.StateMonitor(neurons, "v", True)
    with logger(path) as log:
        paused, slow = (
            Monitor(neurons, log, "paused", "v"),
            Monitor(neurons, log, "slow", "v", dt=ms),
        )
        network = brian2.Network(neurons, states, paused, slow)
        network.store()

        def run(duration, shift, *names):
            paused.active, first = "paused" in names, len(states.t)
            network.run(duration * ms)
            for time, row in zip(states.t_[first:], states.v_.T[first:], strict=True):
                for name in (*names, *["slow"] * (round(time * 1e4) % 10 == 0)):
                    expected[name].append([time + shift / 1000, *row])

        with log.trial():
            run(2, 0, "paused")
        network.restore()
        with log.trial():
            run(1.5, 2)
        network.restore()
        with log.trial():
            run(1, 4, "paused")  # which waits for the slow clock's next step
            network.add(Monitor(neurons, log, "late", "v"))
            run(1, 4, "late")
            network.restore()
            run(1, 6, "paused", "late")
    with gpulog.open(path) as recording:
        check_trials(recording, [(0, 2), (2, 3.5), (3.5, 7)])
        for name, rows in expected.items():
            close(recording[name]["v"].times, np.array(rows)[:, 0])
            equal(recording[name]["v"], np.array(rows)[:, 1:])


def test_a_new_network_in_each_trial_starts_with_that_trial(path):
    with logger(path) as log:
        for name in "ab":
            with log.trial():
                brian2.Network(neurons := population(), Monitor(neurons, log, name, "v")).run(ms)
    with gpulog.open(path) as recording:
        close(recording["b/v"].times, np.arange(10, 20) * 1e-4)
        assert not recording["b/v"].gaps


def test_a_stimulus_that_is_logged_in_advance_moves_no_monitor_in_silence(path):
    with logger(path) as log:
        log.create_array("stimulus", 1).extend(np.ones((50, 1)))
        network = brian2.Network(neurons := population(), Monitor(neurons, log, "a", "v"))
        with pytest.raises(ValueError, match="ahead=True"), log.trial():
            network.run(ms)


def test_a_tolerance_has_its_variables_unit(path):
    neurons, given = population(), {"v": 0.005 * mV, "I": 0.1 * brian2.pA}
    states = brian2.StateMonitor(neurons, ["v", "I", "gain"], True)
    with logger(path, compression="zlib") as log:
        one = Monitor(neurons, log, "one", ["v", "spikes"], tolerance=0.005 * mV)
        each = Monitor(neurons, log, "each", ["v", "I", "gain"], tolerance=given)
        brian2.Network(neurons, states, one, each).run(3 * ms)
    with gpulog.open(path) as recording:
        for name, limit in [("one/v", 5e-6), ("each/v", 5e-6), ("each/I", 1e-13)]:
            error = abs(recording[name][:] - getattr(states, f"{name[-1]}_").T).max()
            assert limit / 4 < error <= limit
        equal(recording["each/gain"], states.gain.T)


def test_wrong_options_fail_when_the_monitor_is_made(path):
    neurons = population()
    with logger(path, compression="zlib") as log:
        log.create_array("taken/v", 1)
        for variables, options, cause in [
            ("v", {"tolerance": 0.005}, "a/v has the unit volt, and so must its tolerance"),
            (["v", "I"], {"tolerance": mV}, "a/I has the unit amp.*take a dict"),
            ("gain", {"tolerance": mV}, "a/gain has no unit"),
            ("v", {"tolerance": {"I": mV}}, "unknown recorded variable 'I'"),
            ("v", {"tolerance": -1 * mV}, "above 0"),
            ("count", {"tolerance": 0.5}, "needs a real float"),
            ("v", {"every": 0}, "every must be"),
            ("v", {"evry": 2}, "did you mean 'every'"),
            ("spikes", {"select": [20]}, "20"),
            ("v", {"start": 0.05 * ms}, "not on the grid"),
            ("v", {"dt": mV}, "dt must be a time"),
            ("v", {"when": "ned"}, "unknown slot 'ned'"),
            ("v", {"order": "last"}, "order must be"),
            ("v", {"stamp": "end"}, "finds stamp by itself"),
            ("v", {"ahead": True}, "finds ahead by itself"),
        ]:
            with pytest.raises((KeyError, TypeError, ValueError), match=cause):
                Monitor(neurons, log, "a", variables, **options)
        with pytest.raises(ValueError, match="taken/v"):
            Monitor(neurons, log, "taken", "v")


def test_synapses_may_be_connected_after_their_monitor_is_made(path):
    synapses = brian2.Synapses(neurons := population(), neurons, "w : 1")
    with logger(path) as log:
        monitor = Monitor(synapses, log, "s", "w", select=[7])
        synapses.connect("i == j")
        synapses.w = "i"
        brian2.Network(neurons, synapses, monitor).run(0.2 * ms)
    equal(read(path, "s/w"), [[7], [7]])


@pytest.mark.parametrize("had_pairs", [True, False])
@pytest.mark.parametrize("mode", ["a", "resume"])
def test_synapses_have_their_ends_unless_they_were_stored_without(path, had_pairs, mode):
    synapses = brian2.Synapses((neurons := population())[3:9], neurons[10:], "w : 1")
    synapses.connect(i=[0, 5, 2], j=[7, 1, 1])
    network = brian2.Network(neurons, synapses)
    with logger(path, mode=mode) as log:
        if had_pairs:
            network.add(monitor := Monitor(synapses, log, "s", "w", select=[2, 0]))
        else:
            log.create_array("s/w", 3, select=[2, 0], t0=0, stamp="start").extend(np.zeros((2, 3)))
        network.run(0.2 * ms)
        log.checkpoint({})
    if had_pairs:
        network.remove(monitor)
    with logger(path, mode=mode) as log:
        network.add(Monitor(synapses, log, "s", "w", select=[2, 0]))
        network.add(Monitor(synapses, log, "mean", "w", reduce="mean"))
        network.add(Monitor(synapses, log, "own", "w", coords={"pre": list("abc")}))
        network.run(0.2 * ms)
    with gpulog.open(path) as recording:
        coords = {
            name: {key: list(own) for key, own in recording[f"{name}/w"].coords.items()}
            for name in ("s", "mean", "own")
        }
        assert len(recording["s/w"]) == 4
    assert coords == {
        "s": {"pre": [2, 0], "post": [1, 7]} if had_pairs else {},
        "mean": {},
        "own": {"pre": ["a", "b", "c"], "post": [7, 1, 1]},
    }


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
        with standalone("cpp_standalone", {}) as device:
            with pytest.raises(ValueError, match="no part of the standalone project"):
                Monitor(neurons, log, "b", "v")
            assert not device.headers and "run" not in vars(device)


@pytest.mark.timeout(900)
def test_the_example(tmp_path):
    example("brian2_network.py", cwd=tmp_path)
    with gpulog.open(tmp_path / "cortex.h5") as recording:
        for number, trial in enumerate(recording.trials):
            drive, v = trial["drive_mV"] * 1e-3, recording["cortex/v"].sel(trial=number)
            expected = drive * (1 - np.exp(-np.arange(90) * 1e-4 / 0.02))
            np.testing.assert_allclose(v[:90, 0], expected, atol=1e-12)
        counts = [len(recording["cortex/spikes"].sel([0], trial=k)) for k in range(3)]
    assert counts == [0, 3, 10]
