import numpy as np
import pytest
from matplotlib import image, pyplot
from support import DT, cli, logger, refusal

import gpulog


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
        log.create_array("$b$/V", 2, ids=["$x", "_y$"]).extend(rows[:5, :2])
        log.flush()
        yield path
    pyplot.close("all")


def test_no_spike_vanishes_from_lines_on_the_users_axes(live):
    figure, axes = pyplot.subplots(5)
    with gpulog.open(live) as recording:
        assert gpulog.plot(recording, "a", ids=[117, 101], start=0.5, axes=axes) is figure
    labels = ["stimulus (uM)", "I_drive (pA)", "V (mV)", "neuron", "mean rate (Hz)"]
    assert [panel.get_ylabel() for panel in axes] == labels
    times, values = axes[2].lines[0].get_data()
    assert len(times) <= 3000 and times[values.argmax()] == pytest.approx(1.2346, abs=2e-3)
    assert (values.max(), axes[1].lines[0].get_ydata().min()) == (100, -100)
    assert axes[3].collections[0].get_segments()[0][0, 0] == 12_346 * DT
    rate, edges, _ = axes[4].patches[0].get_data()
    assert (rate * np.diff(edges)).sum() * 2 == pytest.approx(1)
    assert {panel.get_xlim() for panel in axes} == {(0.5, 20_011 * DT)}


def test_no_spike_vanishes_from_the_heat_map_of_many_neurons(live):
    with gpulog.open(live) as recording:
        axes = gpulog.plot(recording, "a").axes
        with pytest.raises(ValueError, match="several LPUs"):
            gpulog.plot(recording)
    assert (axes[1].images[0].get_array()[17].min(), axes[2].images[0].get_array()[17].max()) == (
        -100,
        100,
    )


def test_other_neurons_are_left_out_and_a_reduction_says_what_it_is(path):
    with logger(path) as log:
        for name, options in {"I_a": {}, "I_b": {"select": [0]}, "V": {"reduce": "mean"}}.items():
            log.create_array(name, 3, **options).extend(np.ones((4, 3)))
        log.create_spikes("spikes", 3, select=[2]).extend(np.ones((4, 3), bool))
    with gpulog.open(path) as recording:
        axes = gpulog.plot(recording, ids=[1]).axes
        assert recording["V"].ids.tolist() == ["mean"]
    assert [panel.get_ylabel() for panel in axes] == ["I_a", "mean of V"]
    pyplot.close("all")


def test_a_runs_stimulus_is_drawn_for_the_chosen_neurons(tmp_path):
    lpu = "model: HodgkinHuxley, ids: [a, b, c, d], extern: [d, a, c], stimulus: [1, 2, 3]"
    (tmp_path / "e.yaml").write_text(f"duration: 1 ms\nlpus: {{x: {{{lpu}}}}}")
    cli("run", "e.yaml", "--device", "cpu", cwd=tmp_path)
    with gpulog.open(tmp_path / "e.h5") as recording:
        lines = gpulog.plot(recording, ids=["c", "d"]).axes[0].lines
    assert [line.get_ydata()[0] for line in lines] == [3, 1]
    pyplot.close("all")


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
