"""The parameters in a recording: their changes, and which population an LPU belongs to."""

import shutil

import h5py
import numpy as np
import pytest
from support import DT, ROOT, cli_here, copy_as_crashed, logger, read

import gpulog

equal = np.testing.assert_array_equal


def somas(size=2, dt=DT, **values):
    return gpulog.HodgkinHuxley(size, dt, **{"device": "cpu", **values})


def changes(path, name="gNa", lpu="a"):
    """Each as its time in steps, and its values."""
    with gpulog.open(path) as recording:
        stored = recording[f"{lpu}/parameter_changes/{name}"]
        pairs = zip(stored.times, stored, strict=True)
        return [(round(time / DT, 6), *values) for time, values in pairs]


def record_three_changes(log, cells):
    cells.record(log, "a", "V")
    for value in (100, [90, 80], 70):
        cells.run(10, 0)
        cells["gNa"] = value
        cells.save(log, f"saved/{round(cells.time / DT)}")
    cells.run(10, 0)


THREE_CHANGES = [(10, 100), (20, 90, 80), (30, 70)]


def test_each_change_is_stored_with_its_time_and_survives_a_crash(backend, path):
    with logger(path) as log:
        record_three_changes(log, somas(device=backend.device))
        log.flush()
        crashed = copy_as_crashed(path, path.with_name("crashed.h5"))
    assert changes(path) == changes(crashed) == THREE_CHANGES
    assert read(path, "a/parameters/gNa") == 120
    with h5py.File(path) as file:
        stored = file["a/parameter_changes/gNa"]
        equal(stored["values"], [100, 90, 80, 70])
        equal(stored["offsets"], [0, 1, 3, 4])


def test_only_a_value_that_a_step_uses_is_a_change(path):
    cells = somas(dtype="f4")
    with logger(path) as log:
        cells.record(log, "a", "V")
        cells["gK"], cells["V"], cells["gL"] = [36, 36], 3, 0.3
        cells["EL"], cells["gNa"] = 0, 1
        cells["EL"], cells["gNa"] = 10.613, 0.1
        cells.reset()
        cells.run(5, 0)
    cells["gK"] = 1
    cells.run(1, 0)  # the closed logger is left behind
    assert changes(path) == [(0, np.float32(0.1))]
    with gpulog.open(path) as recording:
        assert list(recording["a/parameter_changes"]) == ["gNa"]


def test_a_change_at_every_step_asks_nothing_of_the_writer(path, monkeypatch):
    cells = gpulog.OlfactoryReceptor(2, DT, device="cpu")
    cells.run(9000, 0)  # after a warm-up, and in a logger with another step
    with logger(path, 1.0) as log, monkeypatch.context() as patch:
        cells.record(log, "a", "spikes")
        for step in range(200):
            cells["binding_rate"] = step
            cells.run(1, 0)
            patch.setattr(log._recorder.connection, "post", None)
    assert changes(path, "binding_rate") == [(9000 + step, step) for step in range(200)]


def test_changes_leave_the_trials_times_alone(path):
    cells = somas()
    with logger(path) as log:
        cells.record(log, "a", "V")
        for value in (120, 1, 2):
            with log.trial():
                cells["gNa"] = value
                cells.run(10, 0)
    with gpulog.open(path) as recording:
        spans = [(trial["start"], trial["stop"]) for trial in recording.trials]
    np.testing.assert_allclose(spans, [(0, 1e-3), (1e-3, 2e-3), (2e-3, 3e-3)])


def test_a_restore_during_a_recording_is_a_change(path):
    cells = somas()
    with logger(path) as log:
        somas(gK=30).save(log, "saved")
        cells.record(log, "a", "V")
        with gpulog.open(path) as recording:
            cells.restore(recording, "saved")
        cells.run(1, 0)
    assert changes(path, "gK") == [(0, 30)]


@pytest.mark.parametrize("crashes", [False, True])
@pytest.mark.parametrize("kept", [1, 2, 3])
def test_a_rewind_drops_later_changes_and_a_restored_population_goes_on(path, kept, crashes):
    with logger(path) as log:
        record_three_changes(log, somas())
        log.flush()
        path = copy_as_crashed(path, path.with_name("crashed.h5")) if crashes else path
    cells = somas()
    with gpulog.open(path) as recording:
        cells.restore(recording, f"saved/{10 * kept}")
    logger(path, mode="a", rewind=cells.time).close()
    assert changes(path) == THREE_CHANGES[: kept - 1]
    with logger(path, mode="a") as log:
        cells.record(log, "a", "V")
        cells.run(5, 0)
        cells["gNa"] = 120
        cells.run(5, 0)
    assert changes(path) == [*THREE_CHANGES[:kept], (10 * kept + 5, 120)]


def test_a_population_goes_on_in_a_later_opening_with_what_was_set_meanwhile(path):
    cells = somas()
    with logger(path) as log:
        record_three_changes(log, cells)
    with logger(path, mode="a") as log:
        cells.record(log, "a", "V")
        cells.run(10, 0)
    cells["gNa"] = 60
    with logger(path, mode="a") as log:
        cells.record(log, "a", "V")
        cells.run(10, 0)
    assert changes(path) == [*THREE_CHANGES, (50, 60)]


def test_a_rerun_cannot_put_changes_among_stored_rows(path):
    with logger(path) as log:
        record_three_changes(log, somas())
        plain = somas()
        plain.record(log, "plain", "V")
        plain.run(10, 0)
    with logger(path, mode="a") as log:
        with pytest.raises(ValueError, match=r"holds a change of gNa at 0\.003 s"):
            somas().record(log, "a", "m")
        (cells := somas()).record(log, "plain", "m")
        cells["gK"] = 0
        with pytest.raises(ValueError, match=r"recorded without it until 0\.001 s"):
            cells.run(1, 0)
    assert cells.time == 0


def test_changes_are_merged_and_do_not_stop_an_export(tmp_path, path):
    with logger(tmp_path / "a.h5") as log:
        record_three_changes(log, somas())
    with logger(tmp_path / "b.h5") as log:
        somas().record(log, "b", "V")
    assert changes(gpulog.merge([tmp_path / "a.h5", tmp_path / "b.h5"], path)) == THREE_CHANGES
    cli_here("export", tmp_path / "a.h5", "--format", "neurokernel", "-o", tmp_path / "out.h5")
    equal(read(tmp_path / "out_gpot.h5", "array"), read(path, "a/V"))


def test_the_changes_of_consecutive_runs_are_joined(tmp_path, path):
    cells, parts = somas(), [tmp_path / f"{number}.h5" for number in range(4)]
    for part, before, midway in zip(parts, [120, 100, 50, 50], [100, 100, 50, [1, 2]], strict=True):
        cells["gNa"] = before
        with logger(part) as log:
            cells.record(log, "a", "V")
            cells.run(5, 0)
            cells["gNa"] = midway
            cells.run(5, 0)
    assert changes(gpulog.merge(parts[::-1], path)) == [(5, 100), (20, 50), (35, 1, 2)]
    assert read(path, "a/parameters/gNa") == 120
    logger(path, mode="a", rewind=21 * DT).close()
    assert changes(path) == [(5, 100), (20, 50)]


@pytest.mark.parametrize("virtual", [False, True])
def test_the_changes_of_neurons_side_by_side_are_joined(tmp_path, path, virtual):
    parts = [tmp_path / "left.h5", tmp_path / "right.h5"]
    for part, ids, values in zip(parts, [[0, 1], [2]], [[100, [1, 2]], [100, 100]], strict=True):
        cells = somas(len(ids), ids=ids)
        with logger(part) as log:
            cells.record(log, "a", "spikes")
            for value in values:
                cells.run(5, 0)
                cells["gNa"] = value
            cells["gK"] = 36 if len(ids) == 2 else 0
            cells.run(5, 0)
    gpulog.merge(parts, path, virtual=virtual)
    assert changes(path) == [(5, 100), (10, 1, 2, 100)]
    assert changes(path, "gK") == [(10, 36, 36, 0)]


def test_a_second_population_under_one_name_is_refused(path):
    with logger(path) as log:
        somas().record(log, "a", "V")
        with pytest.raises(ValueError, match="another population is recorded as 'a'"):
            somas().record(log, "/a", "m")
        assert "a/m" not in log


@pytest.mark.parametrize("is_merged", [False, True])  # which leaves no digest of the parameters
@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"gK": 30}, "gK"),
        ({"gK": [36, 30]}, "gK"),
        ({"seed": 1}, "binding_rate"),
        ({"noise": 1}, "noise"),
        ({"size": 3}, "size"),
        ({"dt": 2 * DT}, "dt"),
        (None, "model"),
    ],
)
def test_only_an_equal_population_continues_an_lpu(path, other, difference, is_merged):
    def receptors(size=2, dt=DT, **values):
        return gpulog.OlfactoryReceptor(size, dt, device="cpu", **values)

    with logger(path) as log:
        receptors().record(log, "a", "V")
    path = gpulog.merge([path], path.with_name("merged.h5")) if is_merged else path
    with logger(path, mode="a") as log:
        with pytest.raises(ValueError, match=f"'a' holds a population with another {difference}:"):
            (receptors(**other) if other else somas(bias=10)).record(log, "a", "m")
        (cells := receptors(gK=[36, 36])).record(log, "a", ["V", "m"])
        cells.run(1, 0)
    equal(read(path, "a/m"), [cells["m"]])


def test_a_file_of_version_1_is_continued_by_an_equal_population(path):
    shutil.copy(ROOT / "tests/format_1/experiment.h5", path)
    cells, other = somas(), somas(gL=1)
    for each in (cells, other):
        each.run(200, [10, 20])
    with logger(path, mode="a") as log:
        with pytest.raises(ValueError, match="another gL"):
            other.record(log, "soma", "V")
        cells.record(log, "soma", "V")
        cells["noise"] = 2
        cells.run(10, 0)
    assert changes(path, "noise", "soma") == [(200, 2)]
    assert len(read(path, "soma/V")) == 210


@pytest.mark.slow
def test_a_file_of_version_2_is_continued_by_a_restored_population(path):
    shutil.copy(ROOT / "tests/format_2/loaded.h5", path)
    with gpulog.open(path) as recording:
        path.with_name("model.h").write_text(str(recording["cortex/model_source"][()]))
        cells = gpulog.load_model(path.with_name("model.h"))(2, DT, device="cpu")
        cells.restore(recording, "saved")
    cells["d"] = 3
    with logger(path, mode="a", rewind=cells.time) as log:
        cells.record(log, "cortex", "V")
        cells.run(1, 0)
    assert changes(path, "d", "cortex") == [(10, 3)]


def test_changes_fit_a_small_buffer(path):
    cells = gpulog.HodgkinHuxley(1, DT, device="cpu")
    with logger(path, buffer_bytes=1 << 16) as log:
        cells.record(log, "a", "V")
        for name in ("gNa", "gK", "gL", "bias"):
            cells.run(1, 0)
            cells[name] = 7
        cells.run(1, 0)
    assert changes(path, "bias") == [(4, 7)]
