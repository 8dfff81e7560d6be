"""Gaps and stamps in plots."""

import itertools

import numpy as np
import pauses
import pytest
from pauses import of_trial, rows, times
from support import DT, logger

import gpulog

equal = np.testing.assert_array_equal


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-12)


def plotted(path, **options):
    with gpulog.open(path) as recording:
        return gpulog.plot(recording, "a", **options).axes


def ticks_of(axes):
    return np.array([segment.mean(axis=0) for segment in axes.collections[0].get_segments()])


def points_of(line):
    return line.get_xydata()[~np.isnan(line.get_ydata())]


def strokes_of(line):
    """The start and stop of each."""
    x, y = line.get_xydata().T
    return np.c_[x[:-1], x[1:]][~np.isnan(y[:-1] + y[1:])]


def rates_of(axes):
    hertz, edges, _ = axes.patches[0].get_data()
    return hertz[~np.isnan(hertz)], np.c_[edges[:-1], edges[1:]][~np.isnan(hertz)]


def assert_outside(strokes, gaps):
    """None begins before a gap's middle and ends after it."""
    middles = gaps.mean(axis=1)
    equal(middles.searchsorted(strokes[:, 0]), middles.searchsorted(strokes[:, 1]))


def colours_at(axes, times, y=0.5):
    axes.figure.canvas.draw()
    picture = np.asarray(axes.figure.canvas.buffer_rgba())[::-1]
    x, y = axes.get_xaxis_transform().transform(np.c_[times, np.full(len(times), y)]).T
    return picture[y.astype(int), x.astype(int), :3]


def is_grey(colours):
    return (np.ptp(colours, axis=1) == 0) & (colours[:, 0] > 200) & (colours[:, 0] < 230)


@pytest.mark.parametrize("stamps", [("end", "start"), ("start", "end")])
def test_lines_ticks_and_rates(path, stamps):
    steps = pauses.write(path, stamps, every=2)
    kept, spikes = steps["kept"], steps["spikes"]
    stimulus, voltages, raster, rate, by_trial, trial_rate = plotted(path, ids=[0])
    close(stimulus.lines[0].get_xdata(), times(steps["I"][: spikes[-1].number]))
    close(points_of(voltages.lines[0]), np.c_[times(kept), rows(kept)[:, 0]])
    assert_outside(strokes_of(voltages.lines[0]), pauses.gaps(steps["V"]))
    close(ticks_of(raster)[:, 0], times(spikes))
    for panel in (rate, trial_rate):  # that neuron fires in every step
        np.testing.assert_allclose(rates_of(panel)[0], 1 / DT)
    assert_outside(rates_of(rate)[1], gaps := pauses.gaps(spikes))
    close(np.diff(rates_of(rate)[1]).sum(), len(spikes) * DT)
    assert is_grey(colours_at(raster, gaps[np.diff(gaps)[:, 0] > 4 * DT].mean(axis=1))).all()
    starts = [(of_trial(spikes, trial)[0].number - 1) * DT for trial in range(6)]
    close(ticks_of(by_trial), [(s.time - starts[s.trial], s.trial) for s in spikes if s.trial >= 0])
    assert "grey: not recorded" in rate.get_xlabel() and "grey" in trial_rate.get_xlabel()


@pytest.mark.parametrize("stamp", ["end", "start"])
def test_a_trial_and_limits_with_either_stamp(path, stamp):
    steps = pauses.write(path, (stamp, stamp))
    own = {name: of_trial(steps[name], 2) for name in steps}
    start, stop = own["I"][3].time, own["I"][-3].time
    within = range(own["I"][3].number + (stamp == "end"), own["I"][-3].number + (stamp == "end"))
    cut = {name: [step for step in own[name] if step.number in within] for name in own}
    for expected, limits in [(own, {}), (cut, {"start": start, "stop": stop})]:
        *traces, raster, _ = plotted(path, ids=[0], trial=2, **limits)
        for panel, name in zip(traces, "IV", strict=True):
            close(
                points_of(panel.lines[0]), np.c_[times(expected[name]), rows(expected[name])[:, 0]]
            )
        close(ticks_of(raster)[:, 0], times(expected["spikes"]))


@pytest.mark.parametrize(("count", "length"), [(3, 5000), (10_000, 3)])
def test_thinned_data_cross_no_gap(path, count, length):
    """With one long gap in the middle, and a peak just before it."""
    firsts = np.arange(count) * 2 * length + (np.arange(count) > count // 2) * count * length
    with logger(path) as log:
        arrays = [log.create_array("a/V", 1), log.create_array("a/wide", 12)]
        spikes = log.create_spikes("a/spikes", 12)
        for number, first in enumerate(firsts.tolist()):
            values = np.ones((length, 12))
            values[-1] += number == count // 2
            for array, own in zip(
                [*arrays, spikes], [values[:, :1], values, values > 0], strict=True
            ):
                array.skip_to(first * DT)
                array.extend(own)
    gaps = np.array([(a + length, b) for a, b in itertools.pairwise(firsts)]) * DT
    wide, voltages, raster, rate = plotted(path)
    assert_outside(strokes_of(voltages.lines[0]), gaps)
    assert_outside(rates_of(rate)[1], gaps)
    points, (start, stop) = points_of(voltages.lines[0]), gaps[count // 2]
    assert len(points) < 6100
    assert points[points[:, 1] == 2, 0] == pytest.approx([start], abs=stop / 500)
    np.testing.assert_allclose(rates_of(rate)[0], 1 / DT)
    np.testing.assert_allclose(raster.images[0].get_array().compressed(), 1 / DT)
    margin = stop / 100
    for panel in (wide, raster):
        places = [start - margin, start + margin, stop - margin, stop + margin]
        equal(is_grey(colours_at(panel, places)), [False, True, True, False])


def test_spikes_that_begin_or_end_inside_a_trial_keep_their_place_in_it(path):
    with logger(path) as log:
        v = log.create_array("a/V", 1)
        with log.trial():
            v.extend(np.ones((6, 1)))
            spikes = log.create_spikes("a/spikes", 1, t0=log.time)
            spikes.extend([[1], [0]]), v.extend(np.ones((2, 1)))
        with log.trial():
            spikes.extend(np.arange(8)[:, None] == 6), v.extend(np.ones((8, 1)))
        with log.trial():
            spikes.append([0]), v.extend(np.ones((8, 1)))
    close(ticks_of(by_trial := plotted(path)[-2]), [(7 * DT, 0), (7 * DT, 1)])
    shaded = [is_grey(colours_at(by_trial, np.array([0.5, 7.5]) * DT, y)) for y in (0.2, 0.5, 0.8)]
    equal(shaded, [[True, False], [False, False], [False, True]])


def test_a_time_inside_a_gap_is_refused(path):
    with logger(path) as log:
        for array in (log.create_array("a/V", 1, int), log.create_spikes("a/spikes", 1)):
            array.append([1]), array.skip_to(1.0), array.append([1])
    with pytest.raises(ValueError, match=r"from 0 s to 1\.0001 s, but has no row then"):
        plotted(path, start=0.2, stop=0.4)


def test_stretches_that_are_narrower_than_a_pixel_show(path):
    with logger(path) as log:
        arrays = [log.create_array("a/V", 1, int), log.create_array("a/wide", 12, int)]
        for array, width in zip([*arrays, log.create_spikes("a/s", 1)], [1, 12, 1], strict=True):
            for time in (0, 40, 100):
                array.skip_to(time), array.extend(np.ones((3, width), int))
    for panel in plotted(path):
        panel.figure.canvas.draw()
        picture = np.asarray(panel.figure.canvas.buffer_rgba())[::-1, :, :3]
        rows = slice(int(panel.bbox.y0) + 3, int(panel.bbox.y1) - 3)
        for x in panel.get_xaxis_transform().transform([(0, 0), (40, 0), (100, 0)])[:, 0]:
            assert picture[rows, int(x) - 2 : int(x) + 3].min() < 160
