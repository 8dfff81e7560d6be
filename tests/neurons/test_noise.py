"""The soma's noise against the exact Ornstein-Uhlenbeck process, and `reset`."""

import numpy as np
import pytest
from scipy import stats
from support import DT, contents, logger, read

import gpulog
from gpulog import native

equal = np.testing.assert_array_equal
PASSIVE = {"gNa": 0, "gK": 0, "EL": 0}


@pytest.mark.parametrize(
    ("dt", "dtype"), [(1e-6, "f8"), (25e-6, "f4"), (1 / 3000, "f8"), (1e-2, "f4")]
)
@pytest.mark.slow
def test_variance_and_correlation_time_are_exact_at_any_dt(backend, path, dt, dtype):
    tau = max(20 * dt, 2e-4) if dt < 1e-3 else dt  # in s
    size, lag, C, noise = 500, round(tau / dt), 2.0, 3.0
    gL = C / (1e3 * tau)
    cells = gpulog.HodgkinHuxley(
        size, dt, device=backend.device, dtype=dtype, C=C, gL=gL, noise=noise, **PASSIVE
    )
    cells.run(5 * lag, 0)
    with logger(path, dt) as log:
        cells.record(log, "a", "V", every=lag)
        cells.run(40 * lag, 0)
    V = read(path, "a/V")
    # 20,000 values that are one correlation time apart: the standard errors are 1.2% and 0.007.
    assert V.var() == pytest.approx(noise**2 / (2 * C * gL), rel=0.04)
    assert (V[1:] * V[:-1]).mean() / V.var() == pytest.approx(np.exp(-1), abs=0.025)


def normals(path, size, steps, **options):
    """Without conductances, V adds up the noise."""
    cells = gpulog.HodgkinHuxley(size, 25e-6, gL=0, noise=0.025**-0.5, **PASSIVE, **options)
    with logger(path, 25e-6, mode="w") as log:
        cells.record(log, "a", "V")
        cells.run(steps, 0)
    return np.diff(read(path, "a/V"), axis=0, prepend=0)


def test_the_numbers_are_normal_and_independent(path):
    Z, other = (normals(path, 1000, 1000, device="cpu", seed=seed) for seed in (0, 1))
    assert stats.kstest(Z.ravel(), "norm").pvalue > 0.01
    assert (np.abs(Z) > 3.5).sum() == pytest.approx(2e6 * stats.norm.sf(3.5), rel=0.15)
    for a, b in ((Z[1:], Z[:-1]), (Z[2:], Z[:-2]), (Z[:, 1:], Z[:, :-1]), (Z, other), (Z, Z.T)):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.005
        assert abs(np.corrcoef(a.ravel() ** 2, b.ravel() ** 2)[0, 1]) < 0.005


def test_every_device_and_build_draws_the_same_numbers(backend, path):
    own = normals(path, 70, 51, device=backend.device)
    for instruction_set in native.instruction_sets():  # the last is the default
        native.use_instruction_set(instruction_set)
        np.testing.assert_allclose(normals(path, 70, 51, device="cpu"), own, atol=1e-12)


@pytest.mark.parametrize("model", ["HodgkinHuxley", "OlfactoryReceptor"])
def test_calls_threads_and_checkpoints_change_no_bit(backend, tmp_path, monkeypatch, model):
    dt = 75e-6  # three substeps, so that a run can end between the two numbers of a pair

    def made(seed, threads, **values):
        monkeypatch.setenv("GPULOG_THREADS", threads)
        return getattr(gpulog, model)(300, dt, device=backend.device, seed=seed, **values)

    whole, cut, restored = made(1, "1", noise=4), made(1, "3", noise=4), made(2, "2")
    whole.run(200, 5)
    for steps in (1, 2, 98):
        cut.run(steps, 5)
    with logger(tmp_path / "saved.h5") as log:
        cut.save(log, "saved")
    with gpulog.open(tmp_path / "saved.h5") as recording:
        restored.restore(recording, "saved")
    restored.run(99, 5)
    equal(restored["V"], whole["V"])
    assert len(set(whole["V"])) == 300


def test_a_neuron_without_noise_is_untouched_by_its_neighbours(backend):
    quiet, mixed = (gpulog.HodgkinHuxley(2, DT, device=backend.device) for _ in range(2))
    mixed["noise"] = [0, 1]
    for cells in (quiet, mixed):
        cells.run(300, 10)
    assert list(mixed["V"] == quiet["V"]) == [True, False]


def test_reset_gives_the_starting_states_while_time_and_noise_run_on(backend, tmp_path):
    cells = gpulog.OlfactoryReceptor(2, DT, device=backend.device, V=[3, 4], Ca=0.5, noise=[0, 2])
    names = ["V", "n", "m", "h", "Ca", "bLR", "I_drive", "I", "spikes"]
    start = [cells[name] for name in names]
    with logger(path := tmp_path / "run.h5") as log:
        cells.record(log, "a", "V")
        cells.run(300, 50)
        cells.reset()
        equal([cells[name] for name in names], start)
        cells.run(300, 50)
    first, second = np.split(read(path, "a/V"), 2)
    assert (first == second).sum(axis=0).tolist() == [300, 0]
    cells["gK"] = 30
    cells.reset()
    assert (cells.time, cells["gK"][0]) == (600 * DT, 30)
    assert contents(path)["a/parameters/noise"][-1] == "uA/cm2 sqrt(ms)"


def somas(**values):
    return gpulog.HodgkinHuxley(2, DT, **{"device": "cpu", **values})


@pytest.mark.parametrize("values", [{"noise": 2}, {"noise": [0, 1], "seed": 7}])
def test_the_same_noise_twice_in_one_logger_is_refused(backend, path, values):
    with logger(path) as log:
        somas(device=backend.device, **values).record(log, "E", "V")
        receptors = gpulog.OlfactoryReceptor(2, DT, device=backend.device, **values)
        with pytest.raises(ValueError, match=r"'I' would get the same noise as 'E'.* own seed"):
            receptors.record(log, "I", "V")
        somas(**values | {"seed": 1}).record(log, "I", "V")  # the name is still free


def test_noise_that_is_set_or_restored_later_is_refused_too(path, tmp_path):
    with logger(tmp_path / "saved.h5") as log:
        somas(noise=1).save(log, "saved")
    first, second, third = somas(), somas(), somas(seed=5)
    with logger(path) as log, gpulog.open(tmp_path / "saved.h5") as recording:
        for name, cells in (("a", first), ("b", second), ("c", third)):
            cells.record(log, name, "V")
        first["noise"] = 1
        with pytest.raises(ValueError, match="same seed"):
            second["noise"] = [0, 1]
        with pytest.raises(ValueError, match="same seed"):
            third.restore(recording, "saved")
        equal([second["noise"], third["noise"]], 0)
        third["noise"] = 1
    second["noise"] = 1  # the logger is closed


def test_a_seed_may_be_shared_without_noise_and_between_loggers(tmp_path):
    noisy, twin, quiet = somas(noise=2), somas(noise=2), somas(noise=[0, 0])
    with logger(tmp_path / "a.h5") as log, logger(tmp_path / "b.h5") as other:
        noisy.record(log, "a", "V")
        noisy.record(log, "again", "V")
        quiet.record(log, "quiet", "V")
        twin.record(other, "a", "V")
        noisy["noise"] = twin["noise"] = 3
        for cells in (noisy, twin):
            cells.run(20, 0)
    equal(read(tmp_path / "a.h5", "again/V"), read(tmp_path / "b.h5", "a/V"))
