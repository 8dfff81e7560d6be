"""Trials grouped by a label, and a lane for each dense line."""

import numpy as np
import pytest
from matplotlib import image, pyplot
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from support import DT, cli_here, logger

import gpulog

DOSES = [20, 5, None, 100, 5, 20, "$x$"]


def plotted(path, **options):
    with gpulog.open(path) as recording:
        pyplot.close(figure := gpulog.plot(recording, **options))
    return figure.axes


def names_of(labels):
    return [label.get_text() for label in labels]


def write_trials(path, rate):
    """Returns each trial's counts, by step. The second has a gap, and each is of another length."""
    random, counts = np.random.default_rng(0), []
    with logger(path) as log:
        spikes = log.create_spikes("spikes", 2)
        for number, dose in enumerate(DOSES):
            rows = random.poisson(rate * (1 + number), (30 + number, 2))
            with log.trial(**{} if dose is None else {"dose": dose}):
                spikes.extend(rows[:10])
                spikes.skip_to(log.time + 5 * DT) if number == 1 else spikes.extend(rows[10:15])
                spikes.extend(rows[15:])
            counts.append(rows.sum(axis=1, dtype=float))
    counts[1][10:15] = np.nan
    return counts


@pytest.mark.parametrize("rate", [0.2, 50])
def test_each_value_has_its_rows_and_its_rate(path, rate):
    counts, groups = write_trials(path, rate), [[1, 4], [0, 5], [3], [6], [2]]
    *_, raster, rates = plotted(path, by="dose")
    names = ["5", "20", "100", r"\$x\$", "(none)"]
    assert names_of(raster.get_yticklabels()) == names
    assert raster.get_yticks().tolist() == [0.5, 2.5, 4, 5, 6]
    legend = rates.get_legend()
    assert (legend.get_title().get_text(), names_of(legend.texts)) == ("dose", names[::-1])
    for line, key, numbers in zip(rates.patches, legend.get_lines()[::-1], groups, strict=True):
        assert to_rgb(key.get_color()) == line.get_edgecolor()[:3]
        hertz, edges, _ = line.get_data()
        edges = np.rint(edges / DT).astype(int)
        assert edges[-1] == 30 + max(numbers)
        for value, first, end in zip(hertz, edges[:-1], edges[1:], strict=True):
            steps = np.concatenate([counts[number][first:end] for number in numbers])
            assert value == pytest.approx(np.nanmean(steps) / 2 / DT)
    assert len({line.get_edgecolor() for line in rates.patches}) == 5
    by_row = [np.nansum(counts[number]) for numbers in groups for number in numbers]
    if rate > 1:
        shown = raster.images[0].get_array().sum(axis=1) * 2 * DT
    else:
        rows = [round(tick[:, 1].mean()) for tick in raster.collections[0].get_segments()]
        colours = [rates.patches[group].get_edgecolor() for group in (0, 0, 1, 1, 2, 3, 4)]
        np.testing.assert_allclose(raster.collections[0].get_colors(), np.array(colours)[rows])
        shown = np.bincount(rows)
    np.testing.assert_allclose(shown, by_row)


def test_a_member_is_grouped_by_its_own_labels(path):
    with logger(path) as log:
        spikes = log.create_spikes("spikes", 1, batch=2)
        for digits in ([1, 3], [2], [1, 2], [2, 3]):
            with log.trial({"digit": digits}):
                spikes.extend(np.tile(np.array(digits)[:, None], (20, 1, 1)))
    *_, raster, rates = plotted(path, by="digit", batch=1)
    assert names_of(raster.get_yticklabels()) == ["2", "3"]
    assert len(raster.collections[0].get_segments()) == 20 * (3 + 2 + 3)
    for line, digit in zip(rates.patches, (2, 3), strict=True):
        np.testing.assert_allclose(line.get_data()[0], digit / DT)


def test_the_command_and_what_it_refuses(path, tmp_path):
    with logger(path) as log:
        spikes, V = log.create_spikes("a/spikes", 1), log.create_array("b/V", 1)
        for number in range(41):
            with log.trial(number=number, dose=number % 2):
                spikes.extend(np.full((2, 1), 1 + number % 2))
                V.extend(np.ones((2, 1)))
    cli_here("plot", path, "--by", "dose", "-o", picture := tmp_path / "x.png")
    darkest = pyplot.get_cmap("viridis")(0.0)[:3]
    assert (abs(image.imread(picture)[..., :3] - darkest).max(axis=2) < 0.01).sum() > 500
    for options, cause in [
        (["dosis"], "unknown label 'dosis'; did you mean 'dose'"),
        (["number"], "has 41 values"),
        (["dose", "--trial", 1], "cannot be given with one trial"),
        (["dose", "--lpu", "b"], "takes spikes in two whole trials"),
    ]:
        assert cause in cli_here("plot", path, "--by", *options, status=2).stderr


def test_dense_lines_get_a_lane_each_and_smooth_ones_share_their_axis(path):
    phases = np.arange(20_000)[:, None] / [9, 10, 11]
    with logger(path) as log:
        log.create_array("I", 3).extend(np.sin(phases / 300))
        log.create_array("apart", 3).extend(np.sin(phases) + np.array([0, 3, 6]))
        log.create_array("V", 3, ids=["a", "$b", "c"]).extend(np.sin(phases) * [50, 40, 30] - 20)
    smooth, apart, dense = plotted(path)
    assert smooth.get_legend() and apart.get_legend() and not dense.get_legend()
    assert names_of(dense.get_yticklabels()) == ["a", r"\$b", "c"]
    assert names_of(dense.child_axes[0].get_yticklabels()) == ["-70", "30"]
    (canvas := FigureCanvasAgg(dense.figure)).draw()
    picture, reached = np.asarray(canvas.buffer_rgba())[::-1, :, :3] / 255, 0
    for line, tick, size in zip(dense.lines, dense.get_yticks(), [100, 80, 60], strict=True):
        is_own = abs(picture - to_rgb(line.get_color())).max(axis=2) < 0.05
        rows = np.flatnonzero(is_own[: int(dense.bbox.y1)].sum(axis=1) > 50)
        ends = dense.transData.transform([(0, tick - size / 2), (0, tick + size / 2)])[:, 1]
        np.testing.assert_allclose(rows[[0, -1]], ends, atol=2.5)
        assert rows[0] > reached
        reached = rows[-1]
