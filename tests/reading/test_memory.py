"""A few values of a large array take little memory."""

import tracemalloc

import numpy as np
import pytest
import xarray
from matplotlib import pyplot
from support import DT, logger, ramp

import gpulog

equal = np.testing.assert_array_equal
WIDE = 3_000_000  # its ids take 24 MB


def peak_of(function):
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def square(tmp_path_factory):
    values = ramp(2000, 2000)  # 32 MB
    with logger(path := tmp_path_factory.mktemp("square") / "run.h5") as log:
        log.create_array("V", 2000).extend(values)
    return path, values


@pytest.mark.parametrize("way", ["pairs", "mask", "selection", "xarray"])
def test_pairs_of_indices_do_not_read_every_combination(square, way):
    path, values = square
    rows, columns = np.random.default_rng(0).integers(-1990, 1990, (2, 50_000))
    key, order = (rows, columns), np.arange(2000)[::-1]
    with gpulog.open(path) as recording:
        v = recording["V"]
        if way == "mask":
            key = np.eye(2000, dtype=bool)
        elif way == "selection":
            v, values = v.sel(ids=order, start=3 * DT), values[3:, order]
        elif way == "xarray":
            v, key = recording.to_xarray()["V"], tuple(map(xarray.DataArray, key))
        found, peak = peak_of(lambda: np.asarray(v[key]))
    equal(found, values[key])
    assert peak < 12 << 20


@pytest.mark.parametrize(
    "key",
    [
        np.s_[[0, 5, 8, 2, 7], :, [1, 6, 3, 0, 4]],
        np.s_[::-2, [0, 5, 7, 2, 3], [1, 6, 3, 0, 4]],
        np.s_[[[0, 5, 8], [2, 7, 1]], [[1, 6, 3], [0, 4, 2]], None, 1],
        np.s_[[0, 5, 8, 2, 7], [0, 5, 7, 2, 3], ..., [[1], [6]]],
        np.s_[True, [0, 5, 8, 2, 7], 2, [1, 6, 3, 0, 4]],
    ],
)
def test_pairs_give_their_axis_where_numpy_does(path, monkeypatch, key):
    monkeypatch.setattr("gpulog.reading.indexing._FEW_VALUES", 0)
    with logger(path) as log:
        log.create_array("V", (8, 7), chunkshape=(4, 3, 2)).extend(values := ramp(9, 8, 7))
    with gpulog.open(path) as recording:
        np.testing.assert_array_equal(recording["V"][key], values[key], strict=True)


@pytest.mark.parametrize("has_ids", [False, True])
def test_one_neuron_of_very_many(path, has_ids):
    ids, column = np.arange(WIDE)[::-1] * 2 if has_ids else None, WIDE - 5
    label = 8 if has_ids else column
    rows = np.zeros((3, WIDE), "u1")
    rows[:, column], rows[:, 0] = [1, 0, 2], 1
    with logger(path, buffer_bytes=64 << 20) as log:
        log.create_array("V", WIDE, "u1", ids=ids).extend(rows)
        log.create_spikes("spikes", WIDE, ids=ids).extend(rows)
    figure, axes = pyplot.subplots(3)

    plot = gpulog.plot  # whose imports are not to be counted

    def look():
        v, spikes = (recording[name].sel(ids=[label]) for name in ("V", "spikes"))
        plot(recording, ids=[label], axes=axes)
        return v.ids.tolist(), v[:].tolist(), spikes.trains()[label].tolist()

    with gpulog.open(path) as recording:
        found, peak = peak_of(look)
        with pytest.raises(ValueError, match="has no id -1"):
            recording["V"].sel(ids=[label, -1])
    assert found == ([label], [[1], [0], [2]], [DT, 3 * DT, 3 * DT])
    assert axes[0].lines[0].get_ydata().tolist() == [1, 0, 2]
    assert peak < 12 << 20
    pyplot.close(figure)
