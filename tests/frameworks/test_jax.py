"""On a GPU where JAX has one, and else on the CPU."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.random import threefry_2x32
from support import counts_of, example, logger, read

import gpulog
from gpulog.jax import scan

equal = np.testing.assert_array_equal


def step(carry, given):
    V, key = carry["V"], jax.random.fold_in(carry["key"], 1)
    V = 0.5 * V + given["I"] + jax.random.uniform(key, V.shape)
    rows = {"h/V": V, "h/spikes": (V > 2.5) * 1.0, "h/low": V[0].astype(jnp.bfloat16)}
    return {"V": jnp.where(V > 2.5, 0, V), "key": key}, rows


def create(log):
    log.create_array("h/V", 7, jnp.float32, batch=3)
    log.create_spikes("h/spikes", 7, batch=3)
    log.create_array("h/low", 7, jnp.bfloat16, every=4)


def start():
    return {"V": jnp.zeros((3, 7)), "key": jax.random.key(0)}


@pytest.mark.parametrize("chunk", [None, 1, 10, 1000])
@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray])
def test_scan_equals_lax_scan(path, chunk, kind):
    xs = {"I": kind(np.random.default_rng(0).random((53, 7), "float32"))}
    last, expected = jax.lax.scan(step, start(), xs)
    with logger(path) as log:
        create(log)
        with log.trial():
            carry = scan(log, step, start(), xs, chunk=chunk)
    equal(carry["V"], last["V"])
    with gpulog.open(path) as recording:
        equal(recording["h/V"].sel(trial=0), expected["h/V"])
        equal(counts_of(recording["h/spikes"]), expected["h/spikes"])
        equal(recording["h/low"], expected["h/low"][3::4].astype("float32"))
    assert expected["h/spikes"].sum() > 10


def test_only_two_pieces_are_alive_however_long_the_scan(path, monkeypatch):
    held, extend = [], gpulog.jax.extend_together

    def counting(*given):
        held.append(sum(array.nbytes for array in jax.live_arrays()))
        extend(*given)

    monkeypatch.setattr(gpulog.jax, "extend_together", counting)
    before = sum(array.nbytes for array in jax.live_arrays())
    with logger(path) as log:
        log.create_array("x", 10_000, "float32", select=[5])
        last = scan(log, lambda x, _: (x + 1, {"x": x}), jnp.zeros(10_000), length=10_007)
    equal(read(path, "x")[:, 0], np.arange(10_007))
    assert last[0] == 10_007 and max(held) - before < 40e6  # of 400 MB


def test_mistakes_log_nothing(path):
    xs = {"I": jnp.ones((5, 7))}

    def returning(rows):
        return lambda carry, _: (carry, {"h/low": jnp.ones(7, jnp.bfloat16)} | rows)

    with logger(path) as log:
        create(log)
        for function, options, cause in [
            (step, {"length": 6}, "they give 5 and 6"),
            (step, {"chunk": 0}, "chunk must be a whole number"),
            (lambda carry, _: (carry, carry["V"]), {}, r"must return \(carry, {name: row}\)"),
            (returning({"h/W": 1}), {}, "unknown array 'h/W'"),
            (returning({"h/V": jnp.ones((2, 7))}), {}, "for a batch of 3"),
            (returning({"h/spikes": jnp.full((3, 7), 1j)}), {}, "not complex64"),
        ]:
            with pytest.raises((KeyError, TypeError, ValueError), match=cause):
                scan(log, function, start(), xs, **options)
        with pytest.raises(ValueError, match="they give none"):
            scan(log, step, start())
        with pytest.raises(TypeError, match="for a count, give length="):
            scan(log, step, start(), 100)
        with pytest.raises(TypeError, match="inside jit"):
            jax.jit(lambda carry: scan(log, step, carry, xs))(start())
        equal(scan(log, step, start(), length=0)["V"], 0)
        assert log["h/low"].steps == log["h/V"].steps == 0


def counting(*names):
    return lambda x, _: (x + 1, dict.fromkeys(names, x))


def test_pieces_go_on_after_a_skip_and_at_a_trials_start(path):
    with logger(path) as log:
        for name in ("always", "sometimes"):
            log.create_array(name, 1, "float32")
        x = scan(log, counting("always"), jnp.ones(1), length=10, chunk=4)
        with log.trial():
            x = scan(log, counting("always", "sometimes"), x, length=10, chunk=4)
        x = scan(log, counting("always"), x, length=5, chunk=4)
        log["sometimes"].skip_to(log.time)
        scan(log, counting("always", "sometimes"), x, length=5, chunk=4)
    with gpulog.open(path) as recording:
        steps, stored = np.r_[11:21, 26:31], recording["sometimes"]
        equal(stored[:, 0], steps)
        np.testing.assert_allclose(stored.times, steps * 1e-4)
        equal(stored.sel(trial=0)[:, 0], steps[:10])


def test_a_whole_scan_is_the_one_call_that_may_fill_a_late_array(path):
    with logger(path) as log:
        log.create_array("early", 1, "float32")
        scan(log, counting("early"), jnp.ones(1), length=10)
        log.create_array("late", 1, "float32")
        for length, chunk in [(7, 3), (20, 10)]:
            with pytest.raises(ValueError, match=r"late was created.*t0=log.time"):
                scan(log, counting("early", "late"), jnp.ones(1), length=length, chunk=chunk)
            assert (log["early"].steps, log["late"].steps) == (10, 0)
        scan(log, counting("late"), jnp.ones(1), length=10, chunk=3)
    equal(read(path, "late"), read(path, "early"))


def test_the_example(tmp_path):
    example("jax_scan.py", cwd=tmp_path)
    with gpulog.open(tmp_path / "lamina.h5") as recording:
        counts, drive = counts_of(recording["lamina/spikes"]).sum(axis=0), np.linspace(10, 40, 1000)
        assert recording["lamina/V"].shape == (10_000, 1000)
    periods = np.ceil(np.log(1 - 15 / drive[200:]) / np.log(1 - 1e-4 / 0.02))
    np.testing.assert_allclose(counts[200:], 10_000 // periods, atol=1)
    assert not counts[:160].any()


def test_the_neurons_noise_is_threefry_and_box_muller(path):
    """JAX has the same generator. This also keeps the noise of a seed the same for ever."""
    passive = {"gNa": 0, "gK": 0, "gL": 0, "noise": 0.025**-0.5}
    cells = gpulog.HodgkinHuxley(300, 25e-6, device="cpu", seed=5, **passive)
    with logger(path, 25e-6) as log:
        cells.record(log, "a", "V")
        cells.run(200, 0)
    key = np.random.SeedSequence(5, spawn_key=[256]).generate_state(2)
    pairs, neurons = np.indices((100, 300), np.uint32)
    a, b = np.array(threefry_2x32(key, np.stack([neurons, pairs])))
    points = np.sqrt(-2 * np.log((a // 2 + 0.5) / 2**31)) * np.exp(2j * np.pi * (b / 2**32))
    expected = np.stack([points.real, points.imag], axis=1).reshape(200, 300)
    np.testing.assert_allclose(np.diff(read(path, "a/V"), axis=0, prepend=0), expected, atol=2e-5)
