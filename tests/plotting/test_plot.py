import numpy as np
import pytest
from matplotlib import image, pyplot
from support import DT, cli, logger, refusal

import gpulog
from gpulog.experiment.ranks import Ranks
from gpulog.experiment.runner import Request, Run
from gpulog.experiment.schema import Overrides


def labels_of(axes):
    return [panel.get_ylabel() for panel in axes]


def run(folder, lpu, name="x"):
    """Ten steps of Hodgkin-Huxley neurons."""
    source, output = folder / f"{name}.yaml", folder / f"{name}.h5"
    source.write_text(f"duration: 1 ms\nlpus: {{{name}: {{model: HodgkinHuxley, {lpu}}}}}")
    Run(Request(source, output, Overrides(device="cpu")), Ranks()).run()
    return output


@pytest.fixture
def live(path):
    """Flat traces, but for one spike that is a single step wide."""
    rows = np.zeros((20_011, 30))
    rows[12_345, 17] = 100
    with logger(path) as log:
        log.create_array("a/V", 30, units="mV", ids=range(100, 130)).extend(rows)
        log.create_array("a/I_drive", 30, units="pA", ids=range(100, 130)).extend(-rows)
        log.create_array("a/I", 1, units="uM").extend(rows[:, :1])
        log.create_spikes("a/spikes", 30, ids=range(100, 130)).extend(rows > 0)
        log.create_array("$b$/V", 2, ids=["$x", "_y$"], t0=0).extend(rows[:5, :2])
        log.flush()
        yield path


def test_no_spike_vanishes_from_lines_on_the_users_axes(live):
    figure, axes = pyplot.subplots(5)
    with gpulog.open(live) as recording:
        assert gpulog.plot(recording, "a", ids=[117, 101], start=0.5, axes=axes) is figure
    labels = ["stimulus (uM)", "I_drive (pA)", "V (mV)", "neuron", "mean rate (Hz)"]
    assert labels_of(axes) == labels
    times, values = axes[2].lines[0].get_data()
    assert len(times) <= 3000 and times[values.argmax()] == pytest.approx(1.2346, abs=2e-3)
    assert (values.max(), axes[1].lines[0].get_ydata().min()) == (100, -100)
    assert axes[3].collections[0].get_segments()[0][0, 0] == 12_346 * DT
    rate, edges, _ = axes[4].patches[0].get_data()
    assert (rate * np.diff(edges)).sum() * 2 == pytest.approx(1)
    ((left, right),) = {panel.get_xlim() for panel in axes}
    assert 0.47 < left < 0.5 and right - 20_011 * DT == pytest.approx(0.5 - left)


def test_no_spike_vanishes_from_the_heat_map_of_many_neurons(live):
    with gpulog.open(live) as recording:
        axes = gpulog.plot(recording, "a").axes
        with pytest.raises(ValueError, match="several LPUs"):
            gpulog.plot(recording)
    assert (axes[1].images[0].get_array()[17].min(), axes[2].images[0].get_array()[17].max()) == (
        -100,
        100,
    )


def test_other_neurons_are_left_out_by_name_and_a_reduction_says_what_it_is(path):
    with logger(path) as log:
        for name, options in {"I_a": {}, "I_b": {"select": [0]}, "V": {"reduce": "mean"}}.items():
            log.create_array(name, 3, **options).extend(np.ones((4, 3)))
        log.create_spikes("spikes", 3, select=[0]).extend(np.ones((4, 3), bool))
    with gpulog.open(path) as recording, pytest.warns(match="none of these ids: I_b, spikes$"):
        axes = gpulog.plot(recording, ids=np.int64(1)).axes
        assert recording["V"].ids.tolist() == ["mean"]
    assert labels_of(axes) == ["I_a", "mean of V"]


def test_a_runs_stimulus_is_drawn_for_the_chosen_neurons(tmp_path):
    lpu = "ids: [a, b, c, d], extern: [d, a, c], stimulus: [1, 2, 3]"
    with gpulog.open(run(tmp_path, lpu)) as recording:
        lines = gpulog.plot(recording, ids=["c", "d"]).axes[0].lines
    assert [line.get_ydata()[0] for line in lines] == [3, 1]


@pytest.mark.parametrize("width", [17, 35, 400])
def test_a_wide_stimulus_file_is_drawn(tmp_path, width):
    rows = np.random.default_rng(0).uniform(0, 20, (10, width))
    np.save(tmp_path / "wide.npy", rows)
    with gpulog.open(run(tmp_path, f"size: {width}, stimulus: wide.npy")) as recording:
        whole = gpulog.plot(recording).axes[0].images[0]
        lines = gpulog.plot(recording, ids=[9, 2], start=3 * DT).axes[0].lines
    assert "stimulus" in whole.colorbar.ax.get_ylabel()
    np.testing.assert_array_equal(whole.get_array(), rows.T)
    np.testing.assert_array_equal([line.get_ydata() for line in lines], rows[3:, [9, 2]].T)
    np.testing.assert_allclose(lines[0].get_xdata(), np.arange(4, 11) * DT)


def test_wide_pulses_go_to_their_neurons_also_after_a_merge(tmp_path):
    pulse = f"{{pulses: [[0.2 ms, 0.5 ms, {list(range(1, 36))}]]}}"
    wide = run(tmp_path, f"size: 40, extern: {list(range(39, 4, -1))}, stimulus: {pulse}")
    both = gpulog.merge([wide, run(tmp_path, "size: 1", "y")], tmp_path / "both.h5")
    expected = np.zeros((40, 10))
    expected[:4:-1, 2:5] = np.arange(1, 36)[:, None]
    for file in (wide, both):
        with gpulog.open(file) as recording:
            drawn = gpulog.plot(recording, "x").axes[0].images[0].get_array()
        np.testing.assert_array_equal(drawn, expected)


def test_a_stimulus_that_cannot_be_drawn_is_named(tmp_path):
    np.save(source := tmp_path / "wide.npy", np.ones((10, 35)))
    with gpulog.open(run(tmp_path, "size: 35, stimulus: wide.npy, record: [spikes]")) as recording:
        with pytest.raises(ValueError, match=r"3 panels.* not 2: stimulus, two for spikes"):
            gpulog.plot(recording, axes=pyplot.subplots(2)[1])
        figures = []
        np.save(source, np.zeros((10, 35)))
        with pytest.warns(match="leaves out the stimulus: .*wide.npy has changed"):
            figures.append(gpulog.plot(recording))
        source.unlink()
        with pytest.warns(match="leaves out the stimulus: .*wide.npy is gone"):
            figures.append(gpulog.plot(recording))
    assert [labels_of(figure.axes) for figure in figures] == [["neuron", "mean rate (Hz)"]] * 2


def test_traces_named_i_and_stimulus_are_both_drawn(path):
    with logger(path) as log:
        log.attrs["experiment"] = "the user's own note"
        log.create_array("I", 1).extend(np.full((2, 1), 3.0))
        log.create_array("stimulus", 1).extend(np.full((2, 1), 4.0))
    with gpulog.open(path) as recording:
        assert [panel.lines[0].get_ydata()[0] for panel in gpulog.plot(recording).axes] == [3, 4]
        with pytest.raises(ValueError, match="2 panels"):
            gpulog.plot(recording, axes=(panel := pyplot.subplots()[1]))
    assert not panel.lines


@pytest.fixture
def late(path):
    """V is kept from 5.01 s to 5.03 s, and spikes from 5.02 s to 5.04 s."""
    with logger(path) as log:
        trace = log.create_array("V", 2, t0=5, start=5.01, stop=5.03, every=10)
        trace.extend(np.ones((500, 2)))
        log.create_spikes("s", 2, t0=5, start=5.02, stop=5.04).extend(np.zeros((500, 2), bool))
    with gpulog.open(path) as recording:
        yield recording


@pytest.mark.parametrize(
    ("start", "stop"),
    [(5.04, None), (7, 8), (None, 5.01), (-2, -1), (None, 0), (5.0101, 5.0105), (np.inf, None)],
)
def test_a_time_with_nothing_in_it_is_refused_with_the_recorded_span(late, start, stop):
    with pytest.raises(ValueError, match=r"recorded from 5\.01 s to 5\.04 s"):
        gpulog.plot(late, start=start, stop=stop)
    assert not pyplot.get_fignums()


def test_an_empty_panel_says_why(late):
    axes = gpulog.plot(late, start=5.035, stop=9).axes
    said = [panel.texts[0].get_text() for panel in axes[:2]]
    assert said == ["not recorded in this time", "no spikes"]


def test_the_command(live):
    cli(
        "plot",
        live,
        "--lpu",
        "$b$",
        "--ids",
        "$x,_y$",
        "--stop",
        "0.4 ms",
        "-o",
        picture := live.with_suffix(".png"),
    )
    assert image.imread(picture).std() > 0.05
    assert "no id 7" in refusal("plot", live, "--ids", "7")
    assert "recorded from 0 s to 2.0011 s" in refusal("plot", live, "--start", "3")
