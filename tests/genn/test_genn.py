"""Each test runs on the fake, and on the real GeNN where that is installed."""

import contextlib
import functools
import importlib.util
import os
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from genn_networks import DT, DT_MS, decoded, network, oddities, pulled, stored_spikes, variables
from numpy.testing import assert_allclose, assert_array_equal
from support import ROOT, example, logger, read, wait_until
from test_surface import signature, undocumented

import gpulog
from benchmarks.genn import on_the_cpu
from gpulog.genn import Monitor

FAKE = Path(__file__).with_name("fake")
BACK_ENDS = {"cpu": "single_threaded_cpu", "cuda": "cuda"}
TRACES = ["a/V", "a/count", "a/drive", "a/gain", "b/V", "b/now", "b/count", "ramp/level"]
TRACES += ["sparse/g", "sparse/sent", "sparse/heard", "sparse/x", "dense/g"]


@functools.cache
def fake_genn():
    spec = importlib.util.spec_from_file_location("fake_pygenn", FAKE / "pygenn.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.fixture(params=["fake", "real"])
def pygenn(request, monkeypatch):
    if request.param == "real":
        return pytest.importorskip("pygenn", reason="GeNN is not installed")
    monkeypatch.setitem(sys.modules, "pygenn", fake_genn())
    return fake_genn()


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The real GeNN compiles each model, so the tests share them."""

    @functools.cache
    def build(make, *arguments):
        (model := make(*arguments)).build(str(tmp_path_factory.mktemp("genn")))
        return model

    return build


@pytest.fixture
def load(pygenn, built, request, pytestconfig):
    """Gives a model in its first state, on the CPU unless the test takes `backend` or `cuda`."""
    asked = {"backend", "cuda"}.intersection(request.fixturenames)
    name, loaded = BACK_ENDS[request.getfixturevalue(*asked).device if asked else "cpu"], set()
    needs_gpu = pygenn is not fake_genn() and name == "cuda"
    if needs_gpu and (pytestconfig.standin or name not in pygenn.genn_model.backend_modules):
        pytest.skip("this needs a GPU, and GeNN's CUDA back end")

    def load(*arguments, ring=1, make=network):
        loaded.add(model := built(make, pygenn, name, *arguments))
        if model._loaded:
            model.unload()
        model.load(num_recording_timesteps=ring)
        return model

    yield load
    for model in loaded:
        if model._loaded:
            model.unload()


@pytest.fixture
def model(load):
    return load()


class Witness:
    """Steps a model, and keeps what GeNN's own means say of the steps that are sampled."""

    def __init__(self, model, log, *paths, **options):
        self.monitor = Monitor(model, log, variables(model, *paths), **options)
        self._model, self.steps, self.spikes = model, [], set()
        self.rows = {path: [] for path in paths if not path.endswith("/spikes")}
        self._spiking = [path for path in paths if path not in self.rows]

    def note(self, offset=0):
        """Needs a ring of one step."""
        self.steps.append(offset + self._model.timestep - 1)
        for path, rows in self.rows.items():
            rows.append(pulled(self._model, path))
        for path in self._spiking:
            self.spikes |= {(offset + s, *rest) for s, *rest in decoded(self._model, path[0])}

    def run(self, steps, offset=0):
        for _ in range(steps):
            self._model.step_time()
            self.monitor.sample()
            self.note(offset)

    def check(self, file, *earlier):
        """`earlier` are the witnesses of the file's earlier openings."""
        everyone = [*earlier, self]
        with gpulog.open(file) as recording:
            for path in self.rows:
                expected = np.array([row for own in everyone for row in own.rows[path]])
                assert_array_equal(recording[path][:], expected, strict=True)
                steps = [step for own in everyone for step in own.steps]
                assert_allclose(recording[path].times, np.multiply(steps, DT), rtol=1e-12)
            for path in self._spiking:
                assert self.spikes
                assert stored_spikes(recording[path]) == set().union(*(w.spikes for w in everyone))


def advance(model, steps):
    for _ in range(steps):
        model.step_time()


def trial_steps(path):
    with gpulog.open(path) as recording:
        return [(round(own["start"] / DT), round(own["stop"] / DT)) for own in recording.trials]


def test_the_public_names():
    assert gpulog.genn.__all__ == ["Monitor"]
    assert signature(Monitor) == "model, log, variables, **array_options"
    assert undocumented(Monitor) == []


def test_every_kind_of_variable_equals_what_genn_pulls(backend, model, path):
    with logger(path, dt=1.0) as log:  # the model's dt counts, not the logger's
        (witness := Witness(model, log, *TRACES, "b/spikes")).run(14)
        assert "a/V, a/count" in repr(witness.monitor)
    witness.check(path)
    sparse = model.synapse_populations["sparse"]
    sparse.pull_connectivity_from_device()
    with gpulog.open(path) as recording:
        assert_allclose(recording["b/now"][:, 0], 1000 * recording["b/now"].times)
        weights, dense = recording["sparse/g"], recording["dense/g"]
        assert_array_equal(weights.coords["pre"], sparse.get_sparse_pre_inds())
        assert_array_equal(weights.coords["post"], sparse.get_sparse_post_inds())
        assert_array_equal(weights.ids, np.arange(weights.shape[1]))
        assert weights.shape[1] < 37 * sparse.max_connections
        assert (weights[0] != weights[-1]).any()
        assert_array_equal(dense.coords["pre"], np.repeat(np.arange(70), 37))
        assert_array_equal(dense.coords["post"], np.tile(np.arange(37), 70))


def test_a_variable_that_lies_only_on_the_device(backend, model, path):
    with logger(path) as log:
        monitor = Monitor(model, log, {model.neuron_populations["a"]: "now"})
        for _ in range(5):
            model.step_time()
            monitor.sample()
    assert_array_equal(read(path, "a/now"), np.outer(np.arange(5) * DT_MS, np.ones(70)))


def test_spikes_from_any_place_of_the_ring_while_the_user_pulls_it_too(backend, load, path):
    model, expected = load(ring=10), set()
    advance(model, 13)
    with logger(path) as log:
        monitor = Monitor(model, log, variables(model, "a/spikes"))
        while model.timestep < 40:
            model.step_time()
            if model.timestep <= 35:
                monitor.sample()
            if model.timestep % 10 == 0:
                expected |= {spike for spike in decoded(model, "a") if 13 <= spike[0] < 35}
    with gpulog.open(path) as recording:
        assert stored_spikes(recording["a/spikes"]) == expected != set()
        assert (recording["a/spikes"].steps, recording["a/spikes"].gaps) == (22, [])


def test_batches_and_a_trial_with_fewer_members(cuda, load, path):
    """GeNN's CPU back end has no batches."""
    model = load(3)
    with logger(path) as log:
        (witness := Witness(model, log, *TRACES, "b/spikes")).run(6)
        with log.trial({"digit": [4, 2]}):
            witness.run(3)
        witness.run(2)
    with gpulog.open(path) as recording:
        shapes = [recording[name].shape[1:] for name in ("b/V", "a/drive", "a/gain")]
        assert shapes == [(3, 37), (70,), (3, 1)]
        for name, rows in witness.rows.items():
            rows, stored = np.array(rows), recording[name]
            if stored.batch:
                rows[6:9, 2] = np.nan if rows.dtype.kind == "f" else 0
            assert_array_equal(stored[:], rows)
        present = {own for own in witness.spikes if own[1] < 2 or not 6 <= own[0] < 9}
        assert stored_spikes(recording["b/spikes"]) == present != witness.spikes


@pytest.mark.parametrize("pygenn", ["fake"], indirect=True)
def test_a_sample_does_not_wait_for_a_busy_gpu(cuda, model, driver, path):
    with logger(path, flush_interval=60) as log, contextlib.ExitStack() as stack:
        monitor = Monitor(model, log, variables(model, *TRACES, "a/spikes"))
        driver.set("held", True)
        stack.callback(driver.set, "held", False)
        waits = driver.count("own_waits")
        for _ in range(2):
            model.timestep = 0
            with log.trial():
                for step in range(10):
                    model.step_time()
                    if step != 4:
                        monitor.sample()
        assert driver.count("own_waits") == waits
    assert_array_equal(read(path, "b/now")[:, 0], np.tile(np.delete(range(10), 4), 2) * DT_MS)


def test_a_forgotten_sample_is_a_gap_and_a_doubled_one_is_refused(backend, model, path):
    with logger(path) as log:
        witness = Witness(model, log, "a/V", "b/V", "a/spikes")
        for _ in range(2):
            with pytest.raises(RuntimeError, match="no new step"):
                witness.monitor.sample()
            witness.run(6)
        advance(model, 3)
        witness.run(5)
        log["a/V"].skip_to(log.time + 2 * DT)  # the user's own gap holds no other array back
        model.step_time()
        witness.monitor.sample()
    with gpulog.open(path) as recording:
        assert_allclose(recording["a/spikes"].gaps, [(12 * DT, 15 * DT)])
        assert_array_equal(recording["a/V"][:], witness.rows["a/V"])
        assert_allclose(recording["b/V"].times, np.multiply([*witness.steps, 20], DT))


def test_trials_after_resets(backend, model, path):
    with logger(path) as log:
        witness = Witness(model, log, "a/V", "b/V", "b/spikes")
        with log.trial():
            witness.run(7)
        model.timestep = 0
        with log.trial():  # which has steps without samples at both ends
            advance(model, 8)
            witness.run(3, offset=7)
            advance(model, 2)
        with log.trial():
            model.timestep = 0
            witness.run(6, offset=20)
        advance(model, 4)  # a rest, which belongs to no trial
        with log.trial():
            witness.run(2, offset=20)
        model.timestep = 0
        with pytest.raises(ValueError, match=r"gone back to 0; .*log.trial"):
            witness.run(1)
    witness.check(path)
    assert trial_steps(path) == [(0, 7), (7, 20), (20, 26), (30, 32)]


@pytest.mark.parametrize("unsampled", [0, 1, 2, 9])
def test_a_reset_counts_although_the_model_has_passed_its_former_timestep(model, path, unsampled):
    with logger(path) as log:
        witness = Witness(model, log, "a/V", "b/now")
        with log.trial():
            witness.run(1)
        with log.trial():
            model.timestep = 0
            advance(model, unsampled)
            witness.run(3, offset=1)
        model.timestep = 0
        advance(model, 20)
        with pytest.raises(ValueError, match="gone back to 0"):
            witness.run(1)
        model.timestep = unsampled + 3  # as the message advises
        witness.run(2, offset=1)
    witness.check(path)
    assert trial_steps(path) == [(0, 1), (1, 4 + unsampled)]


def test_monitors_of_one_model_agree_on_the_time(model, path):
    with logger(path) as log:
        always = Witness(model, log, "a/V")
        with log.trial():
            always.run(5)
        with log.trial():
            model.timestep = 0
            always.run(2, offset=5)
            late = Witness(model, log, "b/V", "b/spikes")
            for _ in range(4):
                late.run(1, offset=5)
                always.monitor.sample()
                always.note(offset=5)
        with log.trial():
            model.timestep = 0
            always.run(6, offset=11)
            late.run(2, offset=11)  # which alone could not tell that there was a reset
    always.check(path)
    late.check(path)


def test_a_trial_starts_where_other_arrays_have_got_to(model, path):
    with logger(path, DT) as log:
        witness, own = Witness(model, log, "a/V", "a/spikes"), log.create_array("own", 1)
        witness.run(4)
        own.extend(np.zeros((9, 1)))
        with log.trial():
            advance(model, 2)
            witness.run(3, offset=5)
            own.extend(np.zeros((5, 1)))
    witness.check(path)
    assert trial_steps(path) == [(9, 14)]


def test_a_model_that_is_loaded_again(backend, load, path):
    model = load()
    with logger(path) as log:
        (witness := Witness(model, log, "a/V", "b/V", "sparse/g", "a/spikes")).run(5)
        runtime = weakref.ref(model._runtime)
        model.unload()
        assert runtime() is None  # or GeNN would not free its memory
        with pytest.raises(RuntimeError, match="not loaded"):
            witness.monitor.sample()
        with log.trial():
            load()
            advance(model, 6)
            witness.run(4, offset=5)
    witness.check(path)


def test_array_options(backend, model, path):
    rows = {name: [] for name in ("b/V", "sparse/g", "b/gain", "dense/g")}
    with logger(path, compression="zlib") as log:
        by_variable = {"units": {"V": "mV"}, "tolerance": {"g": 1e-3}}
        chosen = variables(model, "b/V", "b/gain", "b/spikes", "sparse/g")
        monitors = [
            Monitor(model, log, chosen, select=[30, 2, 5], every=3, start=3 * DT, **by_variable),
            Monitor(model, log, variables(model, "dense/g"), reduce="mean", every=4, over="max"),
        ]
        spikes = set()
        for _ in range(12):
            model.step_time()
            for monitor in monitors:
                monitor.sample()
            for name, own in rows.items():
                own.append(pulled(model, name))
            spikes |= {own for own in decoded(model, "b") if own[0] >= 3 and own[2] in (30, 2, 5)}
    (sparse := model.synapse_populations["sparse"]).pull_connectivity_from_device()
    V, g, gain, dense = map(np.array, rows.values())
    with gpulog.open(path) as recording:
        assert_array_equal(recording["b/V"][:], V[3::3, [30, 2, 5]])
        assert_array_equal(recording["b/gain"][:], gain[3::3])
        assert_allclose(recording["sparse/g"][:], g[3::3, [30, 2, 5]], rtol=0, atol=1e-3)
        assert_array_equal(recording["sparse/g"].ids, [30, 2, 5])
        targets = sparse.get_sparse_post_inds()[[30, 2, 5]]
        assert_array_equal(recording["sparse/g"].coords["post"], targets)
        assert (recording["b/V"].units, recording["sparse/g"].units) == ("mV", "")
        means = dense.mean(axis=1, dtype=float).reshape(3, 4)
        assert_allclose(recording["dense/g"][:, 0], means.max(axis=1))
        assert stored_spikes(recording["b/spikes"]) == spikes


def test_the_mean_of_sparse_weights_leaves_the_padding_out(model, path):
    with logger(path) as log:
        (witness := Witness(model, log, "sparse/g", reduce="mean")).run(3)
    assert_allclose(read(path, "sparse/g")[:, 0], np.mean(witness.rows["sparse/g"], 1, dtype=float))


def test_a_row_that_is_refused_is_logged_in_no_array(model, path):
    with logger(path) as log:
        chosen = variables(model, "a/V", "b/now", "a/spikes")
        monitor = Monitor(model, log, chosen, store_as="float16")
        model.step_time()
        monitor.sample()
        model.timestep = 400_000
        with pytest.raises(ValueError, match=r"b/now.*store_as"):
            model.step_time()
            monitor.sample()
        assert {log[name].steps for name in ("a/V", "b/now", "a/spikes")} == {400_000}


def test_ctrl_c_tears_no_step(model, path):
    def interrupt(*_):
        raise KeyboardInterrupt

    with logger(path) as log:
        (witness := Witness(model, log, "a/V", "b/V", "a/spikes")).run(5)
        witness.monitor._takers.insert(1, interrupt)
        with pytest.raises(KeyboardInterrupt):
            witness.run(1)
        witness.note()
    witness.check(path)


def test_the_alarm_for_a_nan_tears_no_step(model, path):
    with logger(path, on_nonfinite="raise", flush_interval=0.01) as log:
        monitor = Monitor(model, log, variables(model, "a/drive", "b/V", "a/spikes"))
        model.neuron_populations["a"].vars["drive"].values = np.nan
        with pytest.raises(FloatingPointError, match="a/drive"):
            wait_until(lambda: model.step_time() or monitor.sample())
        assert {log[name].steps for name in ("a/drive", "b/V", "a/spikes")} == {model.timestep}
        with contextlib.suppress(FloatingPointError):  # the real GeNN passes the NaN on to b
            log.close()


def test_a_file_is_continued(load, path):
    paths = "b/V", "sparse/g", "a/spikes"
    with logger(path) as log:
        (first := Witness(load(), log, *paths)).run(6)
    with logger(path, mode="a") as log:
        second = Witness(model := load(), log, *paths)
        with pytest.raises(ValueError, match=r"model\.timestep = 6"):
            second.run(1)
        model.timestep = 6
        second.run(5)
    with logger(path, mode="a") as log, log.trial():
        (third := Witness(load(), log, *paths)).run(5, offset=11)
    third.check(path, first, second)
    with pytest.raises(ValueError, match="cannot be continued"), logger(path, mode="a") as log:
        Witness(model, log, *paths, every=2)


@pytest.mark.parametrize("crash", [(1, 3), (2, 0)], ids=["inside a trial", "between trials"])
def test_a_run_is_resumed(load, path, crash):
    def script(crash):
        advance(model := load(), 20)  # a warm-up, which each start runs again
        model.timestep = model.timestep if path.exists() else 0
        with logger(path, mode="resume") as log:
            monitor = Monitor(model, log, variables(model, "b/now", "a/spikes"))
            state = log.restored or {"trial": 0, "timestep": 0}
            for number in range(state["trial"], 3):
                model.timestep = state["timestep"] if number == state["trial"] else 0
                with log.trial(number=number):
                    while model.timestep < 5:
                        if (number, model.timestep) == (1, 2):
                            log.checkpoint({"trial": number, "timestep": model.timestep})
                        model.step_time()
                        monitor.sample()
                        if (number, model.timestep - 1) == crash:
                            raise InterruptedError
                log.checkpoint({"trial": number + 1, "timestep": 0})

    with pytest.raises(InterruptedError):
        script(crash)
    script(None)
    with gpulog.open(path) as recording:
        assert_array_equal(recording["b/now"][:, 0], np.tile(np.arange(5) * DT_MS, 3))
        assert_allclose(recording["b/now"].times, np.arange(15) * DT)
        assert (recording["a/spikes"].steps, recording["a/spikes"].gaps) == (15, [])
    assert trial_steps(path) == [(0, 5), (5, 10), (10, 15)]


def test_mistakes_are_refused_and_leave_no_array(model, path):
    a = model.neuron_populations["a"]
    with logger(path) as log:
        for chosen, options, error, words in [
            ([a], {}, TypeError, "a dict of groups"),
            ({}, {}, ValueError, "nothing to record"),
            ({"a": ["V"]}, {}, ValueError, "no neuron population"),
            ({a: ["spikes", "v"]}, {}, ValueError, "did you mean 'V'"),
            ({a: ["V", "V"]}, {}, ValueError, "twice"),
            ({a: None}, {}, TypeError, "the list for a must hold names"),
            (variables(model, "dense/spikes"), {}, ValueError, "unknown variable"),
            ({a: "V"}, {"dt": 1}, TypeError, "finds dt by itself"),
            ({a: "V"}, {"units": {"g": "nS"}}, ValueError, "unknown recorded variable"),
            (variables(model, "a/V", "b/V"), {"select": [50]}, (KeyError, ValueError), "b/V"),
        ]:
            with pytest.raises(error, match=words):
                Monitor(model, log, chosen, **options)
        with pytest.raises(TypeError, match="GeNNModel"):
            Monitor(a, log, {a: "V"})
        model.unload()
        with pytest.raises(RuntimeError, match="not loaded"):
            Monitor(model, log, {a: "V"})
        assert "no arrays yet" in repr(log)


def test_a_kernels_weights_and_what_has_no_fixed_columns(load, path):
    model = load(make=oddities)
    with logger(path) as log:
        for name, words in {
            "a/spikes": "spike_recording_enabled",
            "computed/g": "not stored",
            "pruned/g": "custom connectivity update",
            "random/x": "fuse_postsynaptic_models",
        }.items():
            with pytest.raises(ValueError, match=words):
                Monitor(model, log, variables(model, name))
        (witness := Witness(model, log, "kernel/g", "random/g")).run(2)
        load(make=oddities)  # without a seed
        with pytest.raises(ValueError, match="random/g has other synapses"), log.trial():
            witness.run(1)
    assert_array_equal(read(path, "kernel/g"), witness.rows["kernel/g"], strict=True)


@pytest.mark.parametrize("pygenn", ["fake"], indirect=True)
def test_a_genn_with_other_internals_is_refused(pygenn, model, path):
    b, arrays = model.neuron_populations["b"], model._runtime.arrays
    with logger(path) as log:
        for change, words in [
            (
                lambda patch: patch.delattr(pygenn._Runtime, "get_delay_pointer"),
                "get_delay_pointer",
            ),
            (lambda patch: patch.delattr(model, "_runtime"), "_runtime"),
            (lambda patch: patch.setattr(model, "backend_name", "cuda"), "_device_pointer"),
            (lambda patch: patch.delitem(arrays, (b, "recordSpk")), "no array recordSpk"),
            (lambda patch: patch.setattr(b, "_num_delay_slots", 2), "unexpected size"),
        ]:
            with pytest.MonkeyPatch.context() as patch:
                change(patch)
                with pytest.raises(RuntimeError, match=f"{words}.*tested with GeNN 5.4.0"):
                    Monitor(model, log, {b: ["V", "spikes"]})
        with pytest.MonkeyPatch.context() as patch, pytest.raises(ValueError, match="not hip"):
            patch.setattr(model, "backend_name", "hip")
            Monitor(model, log, {b: "V"})


@pytest.fixture
def with_genn(pygenn):
    """The environment of a child."""
    folders = [str(FAKE)] * (pygenn is fake_genn()) + [os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


@pytest.mark.gpu  # where there is one, the real GeNN runs it there
def test_the_example(pygenn, with_genn, tmp_path):
    example("genn_network.py", cwd=tmp_path, env=with_genn)
    with gpulog.open(tmp_path / "cortex.h5") as recording:
        assert [trial["start_mV"] for trial in recording.trials] == [-65, -55]
        V, spikes = recording["cortex/V"].sel(trial=1), recording["cortex/spikes"].sel(trial=1)
        assert_allclose(V.times, 0.1 + np.arange(1000) * 1e-4)
        assert recording["recurrent/g"].shape[0] == 2
        assert len(spikes) > 100
        if pygenn is not fake_genn():  # a spike and its reset have one time
            steps = np.rint((spikes.times - 0.1) / 1e-4).astype(int)
            assert (V[:][steps, spikes.columns] == -65).all()


def test_the_benchmark_says_that_it_is_left_out_without_genn(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pygenn", None)
    on_the_cpu(None)
    assert "left out" in capsys.readouterr().out


def test_the_benchmark_works_at_a_small_size(pygenn, with_genn, tmp_path):
    command = [sys.executable, "-m", "benchmarks", "genn", "--small", "--folder", tmp_path]
    said = subprocess.check_output(command, cwd=ROOT, env=with_genn, text=True)
    assert said.count("=>") == 3
