"""A stimulus outside a model's range, and a model that returns a wrong number of spikes."""

import contextlib

import numpy as np
import pytest
from support import DT, counts_of, logger, read

import gpulog

equal = np.testing.assert_array_equal
ECHO = """MODEL(Echo) {
    INPUT("", between(-1000, 1000.1));
    PARAMETER(scale, "", 1);
    NOISE(noise, "");
    STATE(V, "", 0);
    SUBSTEP(1e-4);
    INLINE real advance(const real& I, const real& Z) {
        V += 1;
        return where(I == 999, NAN, scale * I);
    }
};"""


@pytest.fixture(scope="module")
def Echo(tmp_path_factory):
    """It counts its substeps in V, and fires as often as its input says."""
    header = tmp_path_factory.mktemp("model") / "echo.h"
    header.write_text(ECHO)
    return gpulog.load_model(header)


def stimulus_with(value, step=7, neuron=1):
    stimulus = np.ones((10, 3))
    stimulus[step, neuron] = value
    return stimulus


@pytest.mark.parametrize(
    ("odour", "message"),
    [
        (-3, r"out of range: it is -3\.0"),
        (np.float32(-1e-9), "out of range: it is -"),
        ([1, -3.0, 1], r"out of range for neuron 1: it is -3\.0"),
        (stimulus_with(-3), r"out of range in row 7, column 1: it is -3\.0"),
        (stimulus_with(np.nan), "not finite in row 7, column 1: it is nan"),
        (float("nan"), "not finite: it is nan"),
    ],
)
def test_a_negative_odour_on_the_host_is_refused_before_any_step(backend, odour, message):
    cells = gpulog.OlfactoryReceptor(3, DT, device=backend.device)
    with pytest.raises(ValueError, match=f"{message}.* finite and 0 or more, in uM"):
        cells.run(10, odour)
    assert cells.time == 0
    cells.run(7, stimulus_with(-3))  # the rows that are not played do not matter
    cells.run(3, -0.0)
    assert cells.time == 10 * DT


def test_a_lazy_stimulus_is_refused_before_its_block(backend, path, monkeypatch):
    monkeypatch.setattr("gpulog.neurons.simulation._MOST_STEPS", 3)
    with logger(source := path.with_name("odour.h5")) as log:
        log.write("odour", stimulus_with(-3))
    cells = gpulog.OlfactoryReceptor(3, DT, device=backend.device)
    with logger(path) as log, gpulog.open(source) as recording:
        cells.record(log, "a", "I")
        with pytest.raises(ValueError, match="out of range in row 7, column 1"):
            cells.run(10, recording["odour"])
        cells.run(1, 2)
    equal(read(path, "a/I")[:, 1], [1, 1, 1, 1, 1, 1, 2])


@pytest.mark.parametrize(
    ("model", "dtype", "value"),
    [
        ("OlfactoryReceptor", "f8", -3),
        ("OlfactoryReceptor", "f8", np.nan),
        ("HodgkinHuxley", "f8", np.nan),
        ("HodgkinHuxley", "f4", -np.inf),
    ],
)
def test_a_stimulus_on_the_gpu_is_refused_once_it_is_found(cuda, path, model, dtype, value):
    cells, sound = (getattr(gpulog, model)(3, DT, device="cuda", dtype=dtype) for _ in "ab")
    message = r"on the GPU was out of range for neuron 1 in the step that ends at 0\.001 s"
    with logger(path) as log:
        cells.record(log, "a", "V")
        sound.record(log, "sound", "V")
        sound.run(12, 1)
        cells.run(2, 1)
        with pytest.raises(ValueError, match=message):
            cells.run(10, cuda.array(stimulus_with(value).astype(dtype)))
            cells["V"]
        with pytest.raises(ValueError, match=message):
            cells.run(1, 1)
        with pytest.raises(ValueError, match=message):
            cells.save(log, "saved")
    expected = read(path, "sound/V")
    expected[9:, 1] = np.nan
    equal(read(path, "a/V"), expected)


def test_the_time_of_a_fault_counts_the_gaps_before_it(cuda, path):
    cells = gpulog.OlfactoryReceptor(3, DT, device="cuda")
    with pytest.raises(ValueError, match=r"the step that ends at 0\.0058 s"), logger(path) as log:
        cells.record(log, "a", "V")
        log["a/V"].skip_to(50 * DT)
        cells.run(10, cuda.array(stimulus_with(-1)))
        log["a/V"].skip_to(100 * DT)
        assert cells.time == pytest.approx(100 * DT)


def test_the_logger_raises_what_nothing_else_has(cuda, path):
    cells = gpulog.OlfactoryReceptor(3, DT, device="cuda")
    with pytest.raises(ValueError, match="on the GPU was out of range"), logger(path) as log:
        cells.record(log, "a", "V")
        cells.run(10, cuda.array(stimulus_with(-1)))
    assert np.isnan(read(path, "a/V")).sum() == 3


@pytest.mark.parametrize("odour", [-1.0, [1, 1, -1.0], [[1.0], [-1]]])
def test_every_form_on_the_gpu_is_checked_without_a_wait(cuda, driver, odour):
    cells, on_gpu = gpulog.OlfactoryReceptor(3, DT, device="cuda"), cuda.array(odour)
    waits = driver.count("own_waits")
    cells.run(2, on_gpu)
    assert driver.count("own_waits") == waits
    cuda.get(on_gpu)  # the GPU catches up
    with pytest.raises(ValueError, match="on the GPU was out of range"):
        cells.run(1, 1)


@pytest.mark.slow
def test_a_loaded_models_range_ends_where_its_dtype_rounds_it(backend, Echo):
    cells = Echo(1, DT, device=backend.device, dtype="f4", scale=0)
    for stimulus in (1000.1, np.array([1000.1]), backend.array(np.float32([1000.1]))):
        cells.run(1, stimulus)
    assert cells["V"] == 3
    with pytest.raises(ValueError, match=r"out of range.* from -1000 to 1000\.1"):
        cells.run(1, backend.array(np.float32([1000.2])))
        cells["V"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("count", [256, 300, -1, 0.5, 254.5, 999])
def test_a_wrong_number_of_spikes_is_an_error_and_is_never_stored(
    backend, path, Echo, dtype, count
):
    cells = Echo(3, DT, device=backend.device, dtype=dtype)
    stimulus = stimulus_with(count)
    stimulus[0] = [255, 0, 2]
    message = r"wrong number of spikes for neuron 1 in the step that ends at 0\.0008 s"
    log = logger(path)
    cells.record(log, "a", ["spikes", "V"])
    with pytest.raises(ValueError, match=message):
        cells.run(10, stimulus)
        assert backend.device == "cuda"
        cells["V"]
    with pytest.raises(ValueError, match=message):
        cells.run(1, 0)
    ended = pytest.raises(gpulog.WriteError, match="ends before that step")
    with ended if backend.device == "cuda" else contextlib.nullcontext():
        log.close()
    with gpulog.open(path) as recording:
        equal(counts_of(recording["a/spikes"]), stimulus[:7])
        equal(recording["a/V"][:, 1], np.arange(1, 11))


@pytest.mark.slow
@pytest.mark.parametrize("each", [0.5, 128])
def test_substeps_and_their_sum_are_checked_also_without_a_logger(backend, Echo, each):
    cells = Echo(70, 2 * DT, device=backend.device)
    cells.run(1, 127)
    equal(cells["spikes"], 254)
    with pytest.raises(ValueError, match="wrong number of spikes for neuron 69"):
        cells.run(1, np.r_[np.zeros(69), each])
        cells["spikes"]


@pytest.mark.slow
def test_a_loaded_models_noise_is_not_shared_either(path, Echo):
    with logger(path) as log:
        Echo(1, DT, device="cpu", noise=1).record(log, "a", "V")
        with pytest.raises(ValueError, match="same seed"):
            Echo(1, DT, device="cpu", noise=1).record(log, "b", "V")
