"""Spikes that are given as indices, or as times and indices."""

import numpy as np
import pytest
from support import DT, copy_as_crashed, counts_of, logger, read_stock

import gpulog

equal = np.testing.assert_array_equal
OPTIONS = [{}, {"ids": range(10, 30), "select": [25, 11, 19], "start": 7 * DT, "stop": 50 * DT}]


@pytest.mark.parametrize("options", OPTIONS, ids=["all", "some"])
def test_indices_events_and_rows_mix(backend, path, options):
    random = np.random.default_rng(2)
    counts = random.poisson(0.3, (60, 20))
    with logger(path) as log:
        log.create_spikes("rows", 20, **options).extend(counts)
        mixed = log.create_spikes("mixed", 20, t0=0, **options)
        for first in range(0, 60, 12):
            mixed.append(backend.array(counts[first]))
            fired = random.permutation(np.repeat(range(20), counts[first + 1]))
            mixed.append_indices(backend.array(fired.astype("int32")))
            later = counts[first + 2 : first + 12]
            events = np.repeat(np.nonzero(later), later[later > 0], axis=1)
            steps, indices = random.permutation(events, axis=1)
            times = (first + 3 + steps - random.choice([0, 0.01, 0.99], len(steps))) * DT
            mixed.extend_events(times, indices, until=(first + 12) * DT)
    equal(read_stock(path, "mixed"), read_stock(path, "rows"))
    with gpulog.open(path) as recording:
        assert recording["mixed"].steps == 60
        if not options:
            equal(counts_of(recording["mixed"]), counts)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_time_on_the_grid_stays_there(path, dtype):
    steps = np.arange(1, 200_000, 7)
    with logger(path) as log:
        spikes = log.create_spikes("s", 1, t0=-DT)
        spikes.extend_events(((steps - 1) * DT).astype(dtype), 0 * steps, until=20)
    equal(read_stock(path, "s")["step"], steps)


def test_silence_counts_as_steps_and_is_committed(path, tmp_path):
    with logger(path) as log:
        spikes = log.create_spikes("s", 3)
        spikes.append_indices([])
        spikes.append_indices([[2], [2]])
        spikes.extend_events([], [], until=1.00005)
        spikes.extend_events([], [], until=1.0)
        log.flush()
        crashed = copy_as_crashed(path, tmp_path / "crashed.h5")
    with logger(crashed, mode="a") as log:
        log.create_spikes("s", 3).extend_events([1.00002], [1], until=1.5)
    with gpulog.open(crashed) as recording:
        assert recording["s"].steps == 15_000
    assert read_stock(crashed, "s").tolist() == [(2, 2), (2, 2), (10_001, 1)]


def test_more_events_than_the_buffer_holds(path):
    indices = np.random.default_rng(3).integers(0, 50, 300_000)
    with logger(path, buffer_bytes=64 << 10) as log:
        log.create_spikes("s", 50).extend_events(np.full(len(indices), DT), indices, until=DT)
    equal(read_stock(path, "s")["column"], np.sort(indices))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda s: s.append_indices([0, 3]), "index 3 is out of range for its 3 neurons"),
        (lambda s: s.append_indices([-1]), "index -1 is out of range"),
        (lambda s: s.append_indices([1.0]), "indices must be integers, not float64"),
        (lambda s: s.append_indices([True, False, True]), "must be integers, not bool"),
        (lambda s: s.append_indices([[0, 1]]), "must be a vector"),
        (lambda s: s.append_indices(np.where([[0, 1]])), "not 2 vectors"),
        (lambda s: s.extend_events([0.2, 0.3], [0, 7], 1), "index 7 is out of range"),
        (lambda s: s.extend_events([0.2, 0.1], [0, 1], 1), "at 0.1 s is not after the last step"),
        (lambda s: s.extend_events([0.2, 1.1], [0, 1], 1), "at 1.1 s .* after until = 1 s"),
        (lambda s: s.extend_events([1.00001], [0], 1.00005), "a step that ends after until"),
        (lambda s: s.extend_events([], [], 0.05), "until = 0.05 s lies before the last step"),
        (lambda s: s.extend_events([0.2], [0, 1], 1), "1 times for 2 indices"),
        (lambda s: s.extend_events([np.nan], [0], 1), "times must be finite"),
        (lambda s: s.extend_events(["0.2"], [0], 1), "times must be numbers"),
        (lambda s: s.extend_events([], [], np.inf), "until must be a finite number"),
        (lambda s: s.extend_events([], [], 1e300), "until = 1e\\+300 s is too far"),
    ],
)
def test_bad_events_log_nothing(path, call, cause):
    with logger(path) as log:
        spikes = log.create_spikes("s", 3, select=[0, 1])
        spikes.extend_events([0.1], [1], until=0.1)
        with pytest.raises((ValueError, TypeError), match=f"s: .*{cause}"):
            call(spikes)
        spikes.append_indices([0])
    assert read_stock(path, "s").tolist() == [(1000, 1), (1001, 0)]


def test_a_batch_and_a_closed_logger_take_no_events(path):
    with logger(path) as log:
        plain, batched = log.create_spikes("s", 3), log.create_spikes("b", 3, batch=2)
        with pytest.raises(ValueError, match="b has a batch"):
            batched.append_indices([0])
        with pytest.raises(ValueError, match="b has a batch"):
            batched.extend_events([DT], [0], until=DT)
    with pytest.raises(ValueError, match="is closed"):
        plain.append_indices([0])


def test_indices_as_numpy_and_torch_find_them(path):
    masks = np.array([[0, 0, 0], [0, 1, 0], [1, 0, 1]])
    with logger(path) as log:
        spikes = log.create_spikes("s", 3)
        for find in (np.where, np.argwhere, lambda mask: np.argwhere(mask).squeeze()):
            for mask in masks:
                spikes.append_indices(find(mask))
    with gpulog.open(path) as recording:
        np.testing.assert_array_equal(counts_of(recording["s"]), np.tile(masks, (3, 1)))


@pytest.mark.parametrize("form", ["s", "ms / 1000", "steps * dt"])
def test_float32_times_on_the_grid_stay_on_their_steps(path, form):
    steps = np.arange(1, 20_001)
    ms = (steps * 0.1).astype("f4")
    times = {
        "s": (steps * DT).astype("f4"),
        "ms / 1000": ms / np.float32(1000),
        "steps * dt": steps.astype("f4") * np.float32(DT),
    }[form]
    with logger(path) as log:
        spikes = log.create_spikes("s", 1)
        for piece in np.split(times, 200):
            spikes.extend_events(piece, np.zeros(100, int), until=piece[-1])
        spikes.extend_events(
            np.float32([2.000_01]), [0], until=3
        )  # a tenth of a step is no rounding
    equal(read_stock(path, "s")["step"], [*steps, 20_001])


def test_events_keep_their_times_when_another_call_comes_in_between(path, monkeypatch):
    with logger(path) as log:
        spikes = log.create_spikes("s", 2)
        take, others = spikes._appender.take_events, [2]

        def after_another_thread(*given):
            if others:
                take(np.zeros(0, np.int64), None, others.pop(0) - spikes.steps, None)
            return take(*given)

        monkeypatch.setattr(spikes._appender, "take_events", after_another_thread)
        spikes.extend_events([5 * DT], [1], until=10 * DT)
        others.append(12)
        with pytest.raises(ValueError, match="is not after the last step"):
            spikes.extend_events([11 * DT], [1], until=20 * DT)
        assert spikes.steps == 12
    assert read_stock(path, "s").tolist() == [(5, 1)]


def test_a_float32_time_just_inside_a_step_is_not_taken_for_its_start(path):
    steps = np.arange(1_000_000, 1_002_000)
    with logger(path) as log:
        spikes = log.create_spikes("s", 1)
        spikes.extend_events([], [], until=100)
        spikes.extend_events((steps * DT + 15e-6).astype("f4"), steps * 0, until=101)
    equal(read_stock(path, "s")["step"], steps + 1)
