"""The models against SciPy, and the Population interface."""

import _thread
import gc

import numpy as np
import pytest
import reference
from support import DT, SHARED, contents, counts_of, logger, needs_shared, read

import gpulog
from gpulog import native

equal = np.testing.assert_array_equal
both_precisions = pytest.mark.parametrize("dtype", ["float64", "float32"])


def simulate(cells, path, variables, steps, stimulus, **options):
    with logger(path, cells._simulation.state.dt, mode="w") as log:
        cells.record(log, "lpu", variables, **options)
        cells.run(steps, stimulus)
    return gpulog.open(path)


def assert_trains(spikes, expected, slack, dt):
    """A spike is stamped with the end of the step in which it crossed."""
    for column, exact in enumerate(expected):
        own = spikes.times[spikes.columns == column]
        assert len(own) == len(exact)
        assert (own > exact - slack).all() and (own < exact + slack + dt).all()


@both_precisions
@pytest.mark.parametrize("dt", [25e-6, 1e-4, 1 / 3000, 1e-2])
@pytest.mark.slow
def test_soma_spikes_match_scipy(backend, path, dtype, dt):
    currents = [2, 7, 10, 50, 90]
    cells = gpulog.HodgkinHuxley(5, dt, device=backend.device, dtype=dtype)
    with simulate(cells, path, "spikes", round(1 / dt), np.array(currents)) as recording:
        assert_trains(recording["lpu/spikes"], map(reference.soma_spikes, currents), 1e-4, dt)


def test_gates_stand_at_the_time_of_v_at_the_smallest_step(backend, path):
    for dt, error in ((1e-6, 1e-5), (25e-6, 4e-3)):  # half a substep of lag would be 0.03
        cells = gpulog.HodgkinHuxley(1, dt, device=backend.device)
        with simulate(cells, path, ["n", "m", "h"], round(5e-3 / dt), 10.0) as recording:
            exact = reference.soma(lambda _: 10, recording["lpu/m"].times)
            for row, gate in enumerate("nmh", 1):
                assert np.abs(recording[f"lpu/{gate}"][:, 0] - exact[row]).max() < error


def pulses(odours, dt):
    stimulus = np.zeros((round(2 / dt), len(odours)))
    stimulus[round(0.2 / dt) : round(1.2 / dt)] = odours
    return stimulus


@both_precisions
@pytest.mark.parametrize("dt", [25e-6, 1e-4, 1e-2])
@pytest.mark.slow
def test_receptor_matches_scipy(backend, path, dtype, dt):
    odours = [5, 100, 1000]
    cells = gpulog.OlfactoryReceptor(3, dt, device=backend.device, dtype=dtype, binding_rate=1)
    with simulate(
        cells, path, ["I_drive", "spikes"], round(2 / dt), pulses(odours, dt)
    ) as recording:
        solutions, drive = [reference.receptor(odour) for odour in odours], recording["lpu/I_drive"]
        for column, (exact, _) in enumerate(solutions):
            expected = exact(drive.times)
            assert np.abs(drive[:, column] - expected).max() < 1e-3 * expected.max()
        assert_trains(recording["lpu/spikes"], [spikes for _, spikes in solutions], 2.5e-4, dt)


def test_every_receptor_parameter_reaches_its_equation(backend):
    factors = np.random.default_rng(0).uniform(0.7, 1.4, len(reference.CASCADE))
    changed = dict(zip(reference.CASCADE, factors * list(reference.CASCADE.values()), strict=True))
    per_neuron = {name: [reference.CASCADE[name], value] for name, value in changed.items()}
    cells = gpulog.OlfactoryReceptor(2, DT, device=backend.device, binding_rate=1, **per_neuron)
    cells.run(8000, 100.0)
    for neuron, parameters in enumerate([reference.CASCADE, changed]):
        for name, value in reference.cascade_after(0.8, 100, parameters).items():
            assert cells[name][neuron] == pytest.approx(value, rel=1e-3), name


def shared_table(name):
    return np.loadtxt(SHARED / "reference" / f"{name}.csv", delimiter=",", skiprows=1).T


@needs_shared
@both_precisions
@pytest.mark.slow
def test_the_reference_solutions(backend, path, dtype):
    options = {"device": backend.device, "dtype": dtype}
    current, time = shared_table("hodgkin_huxley_spikes")
    currents = np.unique(current[(current >= 7) & (current <= 90)])
    cells = gpulog.HodgkinHuxley(len(currents), DT, **options)
    with simulate(cells, path, "spikes", 10_000, currents) as recording:
        assert_trains(recording["lpu/spikes"], [time[current == c] for c in currents], 1e-4, DT)
    odours, (odour, time) = [5, 20, 100, 300], shared_table("receptor_pulse_spikes")
    cells = gpulog.OlfactoryReceptor(4, DT, binding_rate=1, **options)
    with simulate(
        cells, path, ["I_drive", "spikes"], 20_000, pulses(odours, DT), every=10
    ) as recording:
        expected = shared_table("receptor_pulse_current")[1:].T
        assert (np.abs(recording["lpu/I_drive"] - expected) < 1e-3 * expected.max(0)).all()
        listed = [o for o in odours if o in odour]
        spikes = recording["lpu/spikes"].sel([odours.index(o) for o in listed])
        assert_trains(spikes, [time[odour == o] for o in listed], 2.5e-4, DT)
    cells = gpulog.OlfactoryReceptor(2, DT, binding_rate=[1, 0.25], **options)
    with (
        gpulog.open(SHARED / "data/odour_staircase.h5") as odour,
        simulate(cells, path, "I_drive", 250_000, odour["array"], every=100) as recording,
    ):
        expected = shared_table("receptor_staircase_current")[1:].T
        assert (np.abs(recording["lpu/I_drive"] - expected) < 1e-3 * expected.max(0)).all()


@both_precisions
def test_everything_stays_finite_at_the_extremes(backend, path, dtype):
    options = {"device": backend.device, "dtype": dtype}
    somas = gpulog.HodgkinHuxley(6, DT, V=[0, 0, 10, 25, 10, -300], **options)
    somas["m"] = np.where(np.arange(6) == 5, 1, somas["m"])
    receptors = gpulog.OlfactoryReceptor(3, DT, binding_rate=1, **options)
    for cells, levels in ((somas, [-100, 1000, 0, 0, -100, 0]), (receptors, [1e5, 0, 1e-30])):
        stimulus = np.repeat([levels, levels[::-1]], 3000, axis=0)
        with simulate(cells, path, ["V", "m", "h"], 6000, stimulus) as recording:
            assert all(np.isfinite(recording[f"lpu/{name}"]).all() for name in ("V", "m", "h"))


def test_gates_start_at_their_steady_state_unless_given(backend):
    voltages = [-20, 0, 10, 25, 10.001, 60]
    cells = gpulog.HodgkinHuxley(6, DT, device=backend.device, V=voltages, h=0.25)
    expected = np.array([reference.steady_gates(v) for v in voltages])
    np.testing.assert_allclose([cells["n"], cells["m"]], expected.T[:2], rtol=1e-6)
    equal(cells["h"], 0.25)


def test_a_crossing_in_step_40_is_stamped_40_dt(backend, path):
    stimulus = np.zeros((40, 1))
    stimulus[39] = 400
    cells = gpulog.HodgkinHuxley(1, DT, device=backend.device)
    with simulate(cells, path, ["V", "spikes"], 40, stimulus) as recording:
        assert recording["lpu/V"][38] < 25 < recording["lpu/V"][39]
        assert recording["lpu/spikes"].times.tolist() == [40 * DT]
    assert cells["spikes"] == 1


@both_precisions
def test_results_do_not_depend_on_calls_threads_or_neighbours(
    backend, tmp_path, monkeypatch, dtype
):
    stimulus = np.random.default_rng(0).uniform(0, 300, (1200, 61))
    rates = np.linspace(0, 1, 61)

    def run(name, cuts, neurons, threads):
        monkeypatch.setenv("GPULOG_THREADS", threads)
        own = rates[neurons]
        cells = gpulog.OlfactoryReceptor(
            len(own), DT, device=backend.device, dtype=dtype, binding_rate=own
        )
        with logger(tmp_path / name) as log:
            cells.record(log, "a", ["V", "I_drive", "spikes"])
            for part in np.split(stimulus[:, neurons], cuts):
                cells.run(len(part), part, stream=backend.stream())
        return tmp_path / name

    whole = run("whole.h5", [], slice(None), "1")
    assert contents(whole) == contents(run("cut.h5", [1, 2, 100, 1199], slice(None), "3"))
    equal(read(run("few.h5", [], slice(58, 61), "1"), "a/V"), read(whole, "a/V")[:, 58:])


def test_the_builds_agree_and_the_wide_ones_to_the_bit():
    voltages = []
    for variant in native.instruction_sets():  # the last is the default
        native.use_instruction_set(variant)
        cells = gpulog.OlfactoryReceptor(9, DT, device="cpu")
        cells.run(2000, 100.0)
        voltages.append(cells["V"])
    np.testing.assert_allclose(voltages[0], voltages[-1], atol=1e-6)
    for wide in voltages[2:]:
        equal(wide, voltages[1])


def test_every_form_of_stimulus_gives_the_same(backend, path):
    per_step = np.full((30, 4), 12.0)
    with logger(path) as log:
        log.write("lazy", per_step)
    forms = [
        12,
        [12] * 4,
        per_step,
        per_step[:, :1],
        np.tile(per_step, (2, 1)),
        per_step.astype("f4"),
    ]
    forms += [
        backend.array(12.0),
        backend.array(per_step[0]),
        backend.strided(per_step),
        backend.array(per_step[:, :1]),
    ]
    results = []
    with gpulog.open(path) as recording:
        for stimulus in (*forms, recording["lazy"]):
            cells = gpulog.HodgkinHuxley(4, DT, device=backend.device)
            cells.run(30, stimulus)
            results.append(cells["V"])
            equal(cells["I"], 12)
    assert results[0][0] > 1 and (np.array(results) == results[0]).all()


@pytest.mark.parametrize(
    ("stimulus", "message"),
    [
        (np.zeros(10), r"shape \(4,\).*not \(10,\)"),
        (np.zeros((10, 3)), r"not \(10, 3\)"),
        (np.zeros((9, 4)), "9 rows, too few for 10"),
        (np.where(np.arange(10)[:, None] == 7, np.nan, 0), "not finite in row 7"),
        (np.inf, "not finite"),
    ],
)
def test_a_bad_stimulus_is_refused_before_any_step(backend, stimulus, message):
    cells = gpulog.HodgkinHuxley(4, DT, device=backend.device)
    with pytest.raises(ValueError, match=message):
        cells.run(10, stimulus)
    assert cells.time == 0


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"gna": 1}, "did you mean 'gNa'"),
        ({"C": 0}, "C must be finite and above 0"),
        ({"m": [0, 2]}, "m must be from 0 to 1, not 2"),
        ({"V": [1, 2, 3]}, "scalar or 2 values"),
        ({"I_drive": 1}, "cannot be set"),
        ({"dtype": "int32"}, "float32"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_a_bad_value_names_its_cause(values, message):
    with pytest.raises(ValueError, match=message):
        gpulog.OlfactoryReceptor(2, DT, **{"device": "cpu", **values})


def test_recording_after_a_warm_up_in_two_runs_with_options(backend, tmp_path):
    cells = gpulog.OlfactoryReceptor(5, DT, device=backend.device, ids=list("abcde"), seed=3)
    cells.run(50, 80.0)
    with logger(tmp_path / "all.h5", 1.0) as full, logger(tmp_path / "few.h5") as thinned:
        cells.record(full, "lpu", ["V", "spikes"])
        cells.record(full, "lpu", ["I", "Ca"], every=7, store_as="float32")
        cells.record(thinned, "lpu", ["V", "spikes"], every=30, select=["d", "a"], start=60 * DT)
        cells.run(100, 80.0)
        cells.run(100, 80.0)
    cells.run(10, 0.0)  # closed logs are left behind
    with gpulog.open(tmp_path / "all.h5") as full, gpulog.open(tmp_path / "few.h5") as thinned:
        np.testing.assert_allclose(full["lpu/V"].times, np.arange(51, 251) * DT)
        equal(thinned["lpu/V"], full["lpu/V"][29::30, [3, 0]])
        equal(counts_of(thinned["lpu/spikes"]), counts_of(full["lpu/spikes"])[:, [3, 0]])
        assert len(thinned["lpu/spikes"]) == 2
        equal(full["lpu/I"], np.full((28, 5), 80))
        equal(thinned["lpu/binding_rate"], cells["binding_rate"])
        assert (full["lpu/Ca"].units, full["lpu/parameters/bias"][()]) == ("uM", 10)


def test_a_logger_stays_open_as_long_as_a_population_records_to_it(path):
    cells = gpulog.HodgkinHuxley(2, DT, device="cpu")
    cells.record(logger(path), "a", "V")
    gc.collect()
    cells["gK"] = 30
    cells.run(5, 0)
    del cells
    logger(path, mode="a").close()  # which an open logger would not allow
    assert len(read(path, "a/V")) == 5


def test_binding_rates_depend_on_seed_and_index_alone():
    rates = [
        gpulog.OlfactoryReceptor(n, DT, device="cpu", seed=s)["binding_rate"]
        for n, s in ((2000, 1), (9, 1), (9, 2))
    ]
    equal(rates[0], np.random.default_rng(1).random(2000))
    equal(rates[0][:9], rates[1])
    assert not np.isin(rates[2], rates[1]).any()


def test_assigning_changes_the_run_and_the_currents(backend):
    cells = gpulog.OlfactoryReceptor(2, DT, device=backend.device)
    cells["V_cilium"], cells["gl"] = -50, backend.array([1.0, 2.0])
    np.testing.assert_allclose(cells["I_leak"], [-19.67, -39.34])
    cells["bias"] = [0, 10]
    cells.run(20, 0.0)
    assert cells["V"][0] < 1 < 25 < cells["V"][1]


@both_precisions
def test_save_restore_and_rewind_continue_bit_for_bit(backend, tmp_path, dtype):
    def start(seed):
        return gpulog.OlfactoryReceptor(5, DT, device=backend.device, dtype=dtype, seed=seed)

    def record(cells, log):
        cells.record(log, "lpu", ["V", "I_drive", "spikes"], every=3)

    cells = start(1)
    with logger(tmp_path / "whole.h5") as log:
        record(cells, log)
        cells.run(130, 90.0)
        cells.save(log, "saved/130")
        cells.run(300, 90.0)
        cells.save(log, "saved/430")
    resumed = tmp_path / "resumed.h5"
    resumed.write_bytes((tmp_path / "whole.h5").read_bytes())
    cells = start(2)
    with gpulog.open(resumed) as recording:
        cells.restore(recording, "saved/130")
        with pytest.raises(ValueError, match="size 5"):
            gpulog.OlfactoryReceptor(4, DT, device="cpu").restore(recording, "saved/130")
    with logger(resumed, mode="a") as log, pytest.raises(ValueError, match=r"ends at 0\.043 s"):
        record(cells, log)
    with logger(resumed, mode="a", rewind=cells.time) as log:
        record(cells, log)
        cells.run(300, 90.0)
        cells.save(log, "saved/430")
    assert contents(resumed) == contents(tmp_path / "whole.h5")


def test_ctrl_c_leaves_the_state_and_the_log_at_one_step(backend, path):
    class Interrupting:
        shape = (10**6, 1)

        def __getitem__(self, rows):
            _thread.interrupt_main()
            return np.full((rows.stop - rows.start, 1), 10.0)

    cells = gpulog.HodgkinHuxley(2, DT, device=backend.device)
    with logger(path) as log, pytest.raises(KeyboardInterrupt):
        cells.record(log, "lpu", "V")
        cells.run(10**6, Interrupting())
    assert len(read(path, "lpu/V")) == round(cells.time / DT) > 0
    equal(read(path, "lpu/V")[-1], cells["V"])


def test_a_checkpoint_is_refused_for_other_ids(path):
    with logger(path) as log:
        gpulog.HodgkinHuxley(2, DT, device="cpu", ids=["a", "b"]).save(log, "saved")
    with gpulog.open(path) as recording:
        gpulog.HodgkinHuxley(2, DT, device="cpu", ids=["a", "b"]).restore(recording, "saved")
        with pytest.raises(ValueError, match="another order"):
            gpulog.HodgkinHuxley(2, DT, device="cpu", ids=["b", "a"]).restore(recording, "saved")


@pytest.mark.parametrize(("name", "value"), [("gNa", 1e39), ("V", [0, -1e39]), ("C", 4e38)])
def test_a_value_that_float32_cannot_hold_is_refused(name, value):
    cells = gpulog.HodgkinHuxley(2, DT, device="cpu", dtype="float32")
    before = cells[name]
    with pytest.raises(ValueError, match=f"{name} is .*too large for float32"):
        gpulog.HodgkinHuxley(2, DT, device="cpu", dtype="float32", **{name: value})
    with pytest.raises(ValueError, match="too large for float32"):
        cells[name] = value
    np.testing.assert_array_equal(cells[name], before)


@pytest.mark.parametrize("size", [2**31, 2**40, np.int64(2**62), 10**30])
@pytest.mark.parametrize("model", ["HodgkinHuxley", "OlfactoryReceptor"])
def test_a_huge_size_is_refused_before_memory_is_taken(model, size):
    with pytest.raises(ValueError, match="size must be at most 2,147,483,647"):
        getattr(gpulog, model)(size, DT, ids=range(size))
