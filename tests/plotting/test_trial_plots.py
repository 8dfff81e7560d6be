"""Batches and trials in plots."""

import numpy as np
import pytest
import study
from matplotlib import image, pyplot
from study import COUNTS, TRIALS, V
from support import DT, cli_here, logger

import gpulog


def plotted(path, **options):
    with gpulog.open(path) as recording:
        return gpulog.plot(recording, **options).axes


def ticks_of(axes):
    return np.array([segment.mean(axis=0) for segment in axes.collections[0].get_segments()])


def test_one_trial_of_one_member(path):
    _, voltages, raster, _ = axes = plotted(study.write(path), trial=2, batch=1)
    assert axes[0].get_title() == (
        "a, trial 2 (odour = cineole, blank = False), member 1 of a batch of 3"
    )
    np.testing.assert_array_equal([line.get_ydata() for line in voltages.lines], V[36:, 1].T)
    assert len(ticks_of(raster)) == COUNTS[36:, 1].sum()


@pytest.mark.parametrize(("start", "stop"), [(18, 25), (5, 20), (20, 50)])
def test_start_and_stop_cut_a_trial_in_the_recordings_time(path, start, stop):
    _, voltages, raster, _ = plotted(study.write(path), trial=1, start=start * DT, stop=stop * DT)
    rows = slice(max(14, start), min(30, stop))
    np.testing.assert_array_equal([line.get_ydata() for line in voltages.lines], V[rows, 0].T)
    assert len(ticks_of(raster)) == COUNTS[rows, 0].sum()


def test_a_time_before_the_trial_is_refused_with_its_span(path):
    with pytest.raises(ValueError, match=r"recorded from 0\.0036 s to 0\.006 s"):
        plotted(study.write(path), trial=2, stop=10 * DT)


def test_the_raster_across_trials_and_its_mean_rate(path):
    *_, raster, rate = plotted(study.write(path), ids=[9, 4])
    own = [COUNTS[first:last, 0][:, [1, 3]].sum(axis=1) for first, last, _ in TRIALS]
    ticks = [((s + 1) * DT, k) for k in range(3) for s in np.repeat(range(len(own[k])), own[k])]
    np.testing.assert_allclose(ticks_of(raster), ticks, atol=1e-12)
    hertz, edges, _ = rate.patches[0].get_data()
    for value, first, end in zip(hertz, edges[:-1], edges[1:], strict=True):
        steps = np.concatenate([counts[round(first / DT) : round(end / DT)] for counts in own])
        assert value == pytest.approx(steps.mean() / 2 / DT)
    assert (raster.get_ylabel(), edges[-1]) == ("trial", pytest.approx(24 * DT))


def test_many_trials_make_a_heat_map(path):
    with logger(path) as log:
        spikes = log.create_spikes("spikes", 2)
        for number in range(2000):
            with log.trial():
                spikes.extend(np.ones((10 + number % 2 * 10, 2), bool))
    *_, raster, rate = plotted(path)
    np.testing.assert_allclose(raster.images[0].get_array().compressed(), 1 / DT)
    np.testing.assert_allclose(rate.patches[0].get_data()[0], 1 / DT)


def test_the_callers_axes_must_hold_the_trials_too(path):
    with pytest.raises(ValueError, match=r"6 panels.* two for spikes across trials"):
        plotted(study.write(path), axes=pyplot.subplots(4)[1])


def test_the_command(path, tmp_path):
    study.write(path)
    cli_here("plot", path, "--trial", 1, "--batch", 2, "-o", picture := tmp_path / "x.png")
    assert image.imread(picture).std() > 0.05
    assert "no trial 3" in cli_here("plot", path, "--trial", 3, status=2).stderr
    assert "no batch member 5" in cli_here("plot", path, "--batch", 5, status=2).stderr


def test_several_lpus_share_one_time_axis(path, tmp_path):
    with logger(study.write(path), mode="a") as log:
        log.create_array("b,$c$/V", 2, ids=[9, 5], units="mV", t0=0.01).extend(V[:, 0, :2])
    axes = plotted(path, group=["b,$c$", "/a"], ids=[9])
    labels = [panel.get_ylabel() for panel in axes]
    assert labels[:4] == ["b,\\$c\\$\nV (mV)", "a\nstimulus", "a\nV", "a\nspikes\nneuron"]
    assert len({panel.get_xlim() for panel in axes[:5]}) == 1
    assert axes[0].get_xlim() == pytest.approx((0, 0.016), abs=3e-4)
    np.testing.assert_array_equal(axes[0].lines[0].get_ydata(), V[:, 0, 0])
    np.testing.assert_array_equal(axes[2].lines[0].get_ydata(), V[:, 0, 1])
    for group, cause in [([], "names no LPU"), (["a", "d"], "unknown LPU 'd'")]:
        with pytest.raises(ValueError, match=cause):
            plotted(path, group=group)
    heights = []
    for lpus in (["--lpu", "a, a"], ["--lpu", "a", "--lpu", "b,$c$"]):
        cli_here("plot", path, *lpus, "-o", tmp_path / "a.png")
        heights.append(len(image.imread(tmp_path / "a.png")))
    assert heights[1] - heights[0] == pytest.approx(1.7 * 150, abs=1)
