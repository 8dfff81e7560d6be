"""What the data hold is counted in the rendered pixels."""

import io
import pickle

import numpy as np
import pytest
from matplotlib import colors, image, style
from matplotlib.figure import Figure
from scipy import ndimage
from support import DT, logger

import gpulog

STEPS = 400
SIZES = [((10, 6), 100), ((4, 3), 50), ((7, 3), 300)]  # inches, and dots an inch
MARKS = {"NaN": "#00c000", "+inf": "#00c8ff", "-inf": "#2040ff"}


def drawn(path, panels, size=(10, 6), **options):
    figure = Figure(figsize=size)
    with gpulog.open(path) as recording:
        gpulog.plot(recording, axes=figure.subplots(panels), **options)
    return figure.axes[0]


def inside(axes, dpi=100):
    """The colours within the frame, from the bottom up, and a map from data to their places."""
    axes.figure.savefig(file := io.BytesIO(), dpi=dpi)
    picture = image.imread(io.BytesIO(file.getvalue()))[::-1, :, :3]
    scale, frame = dpi / axes.figure.dpi, 1 + dpi / 130
    left, bottom = np.ceil(axes.bbox.p0 * scale + frame).astype(int)
    right, top = np.floor(axes.bbox.p1 * scale - frame).astype(int)

    def place_of(times, values):
        return axes.transData.transform(np.c_[times, values]) * scale - [left, bottom]

    return picture[bottom:top, left:right], place_of


def spots(mask):
    """The middle of each connected patch, as x and y."""
    labels, count = ndimage.label(mask, np.ones((3, 3)))
    return np.reshape(ndimage.center_of_mass(mask, labels, range(1, count + 1)), (-1, 2))[:, ::-1]


def assert_spots(mask, expected, dpi=100):
    found = spots(mask) + 0.5
    assert len(found) == len(expected)
    distances = np.abs(found[:, None] - expected).max(axis=2)
    assert distances.min(axis=0).max() <= max(3.5, dpi / 40)


def dark(picture):
    return picture.mean(axis=2) < 0.5


def coloured(picture, colour):
    return np.abs(picture - colors.to_rgb(colour)).max(axis=2) < 0.02


def lattice(neurons, steps=STEPS):
    """A hundred places far apart, with the four corners among them."""
    rows, columns = np.linspace(0, steps - 1, 20), np.linspace(0, neurons - 1, 5)
    return [axis.round().astype(int).ravel() for axis in np.meshgrid(rows, columns)]


def write_spikes(path, neurons, busy=0):
    """The lattice, and `busy` spikes a step of a neuron between its first two rows."""
    rows, columns = lattice(neurons)
    with logger(path) as log:
        spikes = log.create_spikes("spikes", neurons)
        for step in range(STEPS):
            counts = np.zeros(neurons, np.uint8)
            counts[columns[rows == step]], counts[neurons // 8] = 1, busy
            spikes.append(counts)
    return (rows + 1) * DT, columns


def write_trace(path, rows):
    with logger(path) as log:
        log.create_array("V", rows.shape[1], rows.dtype).extend(rows)
    return path


@pytest.mark.parametrize("neurons", [30, 200, 4000, 100_000])
@pytest.mark.slow
def test_every_isolated_spike_is_seen_in_its_place(path, neurons):
    spikes = write_spikes(path, neurons)
    for size, dpi in SIZES:
        picture, place_of = inside(drawn(path, 2, size), dpi)
        assert_spots(dark(picture), place_of(*spikes), dpi)


@pytest.mark.parametrize("neurons", [401, 100_000])
def test_isolated_spikes_are_seen_beside_too_many_for_ticks(path, neurons):
    times, columns = write_spikes(path, neurons, busy=100)
    for size, dpi in SIZES:
        axes = drawn(path, 2, size)
        picture, place_of = inside(axes, dpi)
        expected = place_of([*times, STEPS * DT / 2], [*columns, neurons // 8])
        assert axes.images
        assert_spots(picture.min(axis=2) < 0.5, expected, dpi)


def test_spikes_are_seen_at_the_ends_of_a_window_and_of_chosen_ids(path):
    times, columns = write_spikes(path, 4000)
    start, stop = times[3] - DT, times[9]
    picture, place_of = inside(drawn(path, 2, ids=range(3999, 999, -1), start=start, stop=stop))
    kept = (times > start) & (times <= stop) & (columns >= 1000)
    assert kept.sum() == 28
    assert_spots(dark(picture), place_of(times[kept], 3999 - columns[kept]))


@pytest.mark.parametrize("busy", [0, 100])
def test_a_figure_can_be_pickled_resized_inverted_and_zoomed(path, busy):
    times, columns = write_spikes(path, 4000, busy)
    axes = pickle.loads(pickle.dumps(drawn(path, 2).figure)).axes[0]
    axes.figure.set_size_inches(5, 3)
    axes.set(xlim=(0.0302, 0.0095), ylim=(3500, 1500))
    picture, place_of = inside(axes)
    kept = (times > 0.0095) & (times < 0.0302) & (columns > 1500) & (columns < 3500)
    assert_spots(dark(picture), place_of(times[kept], columns[kept]))
    axes.set_xlim(1, 2)
    assert not dark(inside(axes)[0]).any()


def test_spikes_are_seen_on_a_dark_background(path):
    spikes = write_spikes(path, 200)
    with style.context("dark_background"):
        picture, place_of = inside(drawn(path, 2))
    assert_spots(~dark(picture), place_of(*spikes))


@pytest.mark.parametrize("peak", [50, -50])
@pytest.mark.parametrize(("steps", "neurons"), [(20_011, 30), (1600, 4000), (40, 100_000)])
@pytest.mark.slow
def test_every_one_step_peak_is_seen_in_a_heat_map(path, steps, neurons, peak):
    rows, columns = lattice(neurons, steps)
    values = np.zeros((steps, neurons), np.int8)
    values[rows, columns] = peak
    write_trace(path, values)
    for size, dpi in SIZES[:2]:
        axes = drawn(path, 1, size)
        picture, place_of = inside(axes, dpi)
        colour = axes.images[0].to_rgba(float(peak))
        assert_spots(coloured(picture, colour), place_of((rows + 0.5) * DT, columns), dpi)


def test_a_heat_map_shows_peaks_and_dips_together_and_a_stuck_neuron(path):
    values = np.zeros((4000, 300), np.int8)
    values[1000, 50], values[2000, 100], values[:, 200] = 100, -10, -60
    values[:, 250], values[3000, 250] = -30, 20
    axes = drawn(write_trace(path, values), 1, (10, 3))
    picture, place_of = inside(axes)
    for value, time, neuron in [(100, 0.1, 50), (-10, 0.2, 100), (-60, 0.2, 200), (20, 0.3, 250)]:
        colour = axes.images[0].to_rgba(float(value))
        assert_spots(coloured(picture, colour), place_of(time, neuron))


def test_smooth_neurons_that_share_a_cell_draw_no_false_edge(path):
    gains = np.tile([0.2, 1], 300)
    values = np.outer(np.linspace(0, 1, 2000), gains)
    picture, _ = inside(drawn(write_trace(path, values), 1, (10, 3)))
    assert np.abs(np.diff(picture[len(picture) // 2, 20:-20], axis=0)).max() < 0.05


@pytest.mark.parametrize(("size", "dpi"), SIZES)
def test_every_one_step_peak_is_seen_in_a_line(path, size, dpi):
    rows = np.linspace(0, 300_006, 20).astype(int)
    values = np.zeros((300_007, 1))
    values[rows] = 1
    picture, place_of = inside(drawn(write_trace(path, values), 1, size), dpi)
    x, y = place_of((rows + 1) * DT, np.full(20, 0.9)).T
    assert_spots(picture[None, int(y[0]), :, 0] < 0.9, np.c_[x, x * 0], dpi)


@pytest.mark.parametrize("neurons", [1, 600])
@pytest.mark.parametrize(("steps", "row"), [(1, 0), (2500, 0), (2500, 77), (9000, 8999)])
@pytest.mark.slow
def test_a_lone_finite_value_is_seen(path, steps, row, neurons):
    values = np.full((steps, neurons), np.nan, np.float32)
    values[row, neurons // 2] = 3
    axes = drawn(write_trace(path, values), 1)
    picture, place_of = inside(axes)
    if neurons == 1:
        assert_spots(coloured(picture, "C0"), place_of((row + 1) * DT, 3))
    else:
        colour = axes.images[0].to_rgba(3.0)
        assert_spots(coloured(picture, colour), place_of((row + 0.5) * DT, neurons // 2))


@pytest.mark.parametrize("neurons", [3, 600])
def test_each_value_that_is_not_finite_is_marked_and_counted(path, neurons):
    values = np.random.default_rng(0).random((9000, neurons), np.float32)
    places = {"NaN": [0, 4000, 8999], "+inf": [2000, 4000], "-inf": [4000]}
    for column, (name, rows) in enumerate(places.items()):
        values[rows, column] = float(name)
    axes = drawn(write_trace(path, values), 1)
    picture, place_of = inside(axes)
    for name, rows in places.items():
        seen = coloured(picture[: -5 if axes.images else None], MARKS[name]).any(axis=0)
        x = place_of((np.array(rows) + 1) * DT, np.zeros(len(rows)))[:, 0]
        assert_spots(seen[None], np.c_[x, x * 0])
    legend = [text.get_text() for text in axes.get_legend().get_texts()]
    assert legend[-3:] == ["3 NaN", "2 +inf", "1 -inf"]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("neurons", [1, 12])
def test_a_trace_that_overflows_is_drawn_in_every_format(path, neurons):
    values = np.outer([1, 1.7e308, -1.7e308, np.inf, np.nan], np.ones(neurons))
    axes = drawn(write_trace(path, values), 1)
    for kind in ("svg", "pdf"):
        axes.figure.savefig(io.BytesIO(), format=kind)
    picture, _ = inside(axes)
    assert coloured(picture, MARKS["NaN"]).any() and coloured(picture, MARKS["+inf"]).any()
    named = axes.images[0].colorbar.ax if axes.images else axes
    assert named.get_ylabel() == "V / 1e+300"
