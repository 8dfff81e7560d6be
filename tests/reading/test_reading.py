import json
import multiprocessing
import tracemalloc
from concurrent.futures import ProcessPoolExecutor

import h5py
import numpy as np
import pytest
import tables
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support import DT, cli, cli_here, logger, ramp, refusal

import gpulog
from gpulog.reading import spikes as spike_reading

equal = np.testing.assert_array_equal
CUBE, COUNTS = ramp(23, 7, 3), np.random.default_rng(0).poisson(0.5, (46, 7))
IDS = [70, 10, 30, 20, 60, 50, 40]


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """Still being written, so that its last rows come from the journal."""
    path = tmp_path_factory.mktemp("live") / "run.h5"
    with logger(path) as log:
        cube = log.create_array(
            "lpu/cube", (7, 3), ids=IDS, every=2, chunkshape=(5, 3, 2), units="pA"
        )
        cube.extend(np.repeat(CUBE, 2, axis=0))
        log.create_array("lpu/V", 7, ids=IDS, units="mV", start=4 * DT).extend(ramp(46, 7))
        log.create_spikes("lpu/spikes", 7, ids=IDS).extend(COUNTS)
        log.flush()
        yield path


@pytest.fixture
def recording(live):
    with gpulog.open(live) as opened:
        yield opened


def axis_keys(size):
    places = st.integers(-size, size - 1)
    return st.one_of(
        places, st.slices(size), st.lists(places, min_size=3, max_size=3), arrays.arrays(bool, size)
    )


@settings(max_examples=400)
@given(
    key=arrays.basic_indices(CUBE.shape, allow_newaxis=True)
    | arrays.integer_array_indices(CUBE.shape)
    | st.tuples(*map(axis_keys, CUBE.shape))
    | st.tuples(axis_keys(23), st.just(...), axis_keys(3))
    | arrays.arrays(bool, (23, 7))
    | st.sampled_from([[], 23, (0, -8), (0, 0, 0, 0), 1.5, [True]])
)
def test_any_index_gives_what_numpy_gives(recording, monkeypatch, key):
    monkeypatch.setattr("gpulog.reading.indexing._FEW_VALUES", 0)
    try:
        expected = CUBE[key]
    except IndexError:
        with pytest.raises(IndexError):
            recording["lpu/cube"][key]
    else:
        np.testing.assert_array_equal(recording["lpu/cube"][key], expected, strict=True)


def test_selection_by_id_and_time(recording):
    view = recording["lpu/cube"].sel(ids=[20, 70, 20], start=4 * DT, stop=12.5 * DT)
    equal(view, CUBE[2:6, [3, 0, 3]])
    equal(view.times, np.array([6, 8, 10, 12]) * DT)
    equal(view.sel(ids=70, start=8 * DT)[::-1, 0, 1], CUBE[[5, 4], 0, 1])
    assert view.ids.tolist() == [20, 70, 20] and view.sel(stop=0).sel(stop=1).shape == (0, 3, 3)
    with pytest.raises(ValueError, match="no id 71"):
        view.sel(ids=[71])
    with pytest.raises(KeyError, match="did you mean 'lpu/cube'"):
        recording["lpu/cub"]


def test_selected_spikes_are_ordered_by_time_then_their_new_column(recording, monkeypatch):
    monkeypatch.setattr(spike_reading, "_EVENTS_AT_ONCE", 3)
    view = recording["lpu/spikes"].sel(ids=[40, 70, 30], start=5 * DT, stop=40 * DT)
    rows, columns = np.nonzero(counts := COUNTS[5:40, [6, 0, 2]])
    equal(view.columns, np.repeat(columns, counts[rows, columns]))
    equal(view.times, np.repeat(rows + 6, counts[rows, columns]) * DT)


def test_one_neuron_of_100000_reads_under_5_percent_in_bounded_memory(path, monkeypatch):
    with gpulog.Logger(path, DT) as log:
        v = log.create_array("V", 100_000)
        for step in range(240):
            v.append(np.arange(100_000.0) + step)
    from gpulog.format import codecs

    sizes, decode = [], codecs.decode
    monkeypatch.setattr(
        codecs, "decode", lambda spec, chunk: sizes.append(chunk.size) or decode(spec, chunk)
    )
    with gpulog.open(path) as recording:
        equal(recording["V"][:, 77_777], 77_777 + np.arange(240))
        assert 0 < sum(sizes) < 0.05 * path.stat().st_size
        tracemalloc.start()
        assert [recording["V"][row].sum() for row in range(0, 240, 20)]
        held = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert held < 75 << 20  # of 192 MB
    path.unlink()


def test_xarray_is_labelled_and_lazy_also_in_worker_processes(live, recording):
    dataset = recording.to_xarray("lpu")
    assert dataset.cube.dims[:2] == ("time", "neuron") and dataset.V.dims == ("time_V", "neuron")
    assert (dataset.V.units, dataset.time.units, dataset.V.variable._in_memory) == (
        "mV",
        "s",
        False,
    )
    equal(dataset.cube.sel(neuron=[20, 70]).isel(time=[5, 1, 1]), CUBE[[5, 1, 1]][:, [3, 0]])
    equal(dataset.V[::-3, 2], ramp(46, 7)[4:][::-3, 2])
    chunked = xarray.open_dataset(live, engine="gpulog", group="lpu", chunks={})
    assert chunked.cube.chunks[1] == (3, 3, 1)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        equal(chunked.cube.sum("time").compute(scheduler=pool), CUBE.sum(0))


def test_batches_are_aligned_windows(recording):
    names = ["lpu/V", "lpu/cube", "lpu/spikes"]
    batches = list(recording.batches(names, 4, 2))
    assert [batch["lpu/cube"].shape for batch in batches] == [(2, 4, 7, 3)] * 2 + [(1, 4, 7, 3)]
    joined = {name: np.concatenate([batch[name] for batch in batches]) for name in names}
    equal(joined["lpu/cube"].reshape(20, 7, 3), CUBE[2:22])
    equal(joined["lpu/V"].reshape(20, 7), ramp(46, 7)[5:44:2])
    equal(joined["lpu/spikes"].reshape(20, 7), COUNTS[4:44].reshape(20, 2, 7).sum(1))
    first, again = (next(recording.batches(names, 4, 5, shuffle=True, seed=1)) for _ in range(2))
    order = np.argsort(first["lpu/V"][:, 0, 0])
    assert order.tolist() != sorted(order) and np.array_equal(first["lpu/V"], again["lpu/V"])
    for name in names:
        equal(first[name][order], joined[name])


def test_info_lists_and_measures(live):
    report = json.loads(cli("info", live, "--json", "--stats", "--check").stdout)
    v, spikes = report["arrays"]["lpu/V"], report["arrays"]["lpu/spikes"]
    assert (report["state"], report["lpus"], report["format_version"]) == ("live", ["lpu"], 3)
    assert (v["shape"], v["units"], v["duration"]) == ([42, 7], "mV", 0.0046)
    assert spikes["rate"] == pytest.approx(COUNTS.mean() / DT)
    values = ramp(46, 7)[4:]
    assert v["stats"]["histogram"] == np.histogram(values, 16)[0].tolist()
    assert v["stats"]["mean"] == pytest.approx(values.mean())


def test_check_finds_the_first_value_that_is_not_finite(path):
    rows = ramp(40, 3)
    rows[[17, 30], [2, 0]] = np.inf, np.nan
    with logger(path) as log:
        log.create_array("[red]V", 3, ids=list("abc"), chunkshape=(8, 2)).extend(rows)
    said = cli("info", path, "--check", "--stats", status=1).stdout
    assert "[red]V is first inf at neuron c, t = 0.0018 s" in said and said.count("[red]V") == 3


def test_neurokernel_and_plain_files_open_and_no_pickle_runs(path, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    with tables.open_file(path, "w") as file:
        file.create_earray("/", "array", obj=ramp(5, 2))
        file.root._v_attrs.trap = file.root.array.attrs.trap = Trap()
        file.create_vlarray("/", "objects", tables.ObjectAtom()).append(Trap())
        file.create_array("/deep", "scalar", 3, createparents=True)
    with gpulog.open(path) as plain, gpulog.open(path, dt=DT) as timed:
        equal(plain["array"][::-2], ramp(5, 2)[::-2])
        assert (plain["deep/scalar"][()], plain["objects"][0].dtype) == (3, np.uint8)
        equal(timed["array"].times, np.arange(1, 6) * DT)
        with pytest.raises(ValueError, match="stores no dt"):
            _ = plain["array"].times
    cli("info", path, "--check", "--stats")
    assert not (tmp_path / "ran").exists()


def test_escape_codes_stay_text(path):
    code = "\x1b[2J\x9b\a"
    with logger(path := path.with_stem(code)) as log:
        log.attrs[code] = code
        v = log.create_array(f"{code}/{code}", 1, units=code, ids=[code])
        log.create_spikes(f"{code}/s{code}", 1)
        log.create_ragged(f"r{code}", int)
        log.create_table(f"t{code}", [(code, int)])
        with log.trial(**{code: code}):
            v.append([np.nan])
    with gpulog.open(path) as recording:
        items = [recording, recording[code], *(recording[name] for name in recording)]
        shown = [*map(repr, items), recording._repr_html_(), *recording.check()]
    shown += map(repr, items)  # as closed ones
    shown.append(cli_here("info", path, "--check", "--stats", status=1).stdout)
    assert all("\\x1b[2J\\x9b\\x07" in text for text in shown)
    shown.append(cli_here("info", path, "--check", "--json", status=1).stdout)
    assert not set("\x1b\x9b\a") & set("".join(shown))


def test_what_is_no_recording_gets_one_line(path):
    assert "No such file" in refusal("info", path)
    path.write_text("hello")
    assert "not an HDF5 file" in refusal("info", path)
    assert "--jsno" in refusal("info", path, "--jsno")


def test_a_later_format_is_refused(path):
    logger(path).close()
    with h5py.File(path, "r+") as file:
        text = file["_gpulog/catalog"][:].tobytes().replace(b'"version": 3', b'"version": 9')
        file["_gpulog/catalog"][:] = np.frombuffer(text, np.uint8)
    with pytest.raises(OSError, match="format version 9"):
        gpulog.open(path)
