"""Tables, ragged vectors, fixed arrays, attributes and names: closed, and after a crash."""

import json

import h5py
import numpy as np
import pytest
import tables
from support import copy_as_crashed, logger, python, ramp, read, read_stock

import gpulog

equal = np.testing.assert_array_equal


def every_state(log, path):
    """The file as crashed, as recovered, and as closed."""
    log.flush()
    crashed = copy_as_crashed(path, path.with_name("crashed.h5"))
    log.close()
    for file in (crashed, gpulog.recover(crashed, path.with_name("recovered.h5")), path):
        with gpulog.open(file) as recording:
            yield recording


@pytest.mark.parametrize("align", [False, True])
def test_tables(backend, path, align):
    fields = [
        ("flag", "?"),
        ("at", "f8", (2,)),
        ("inner", [("k", "i2"), ("z", "c8")]),
        ("tag", "S3"),
    ]
    records = np.zeros(5000, np.dtype(fields, align=align))
    records["at"], records["inner"]["k"], records["tag"] = ramp(5000, 2), np.arange(5000), b"ab"
    log = logger(path, compression="zlib")
    table = log.create_table("lpu/events", records.dtype)
    table.append(backend.array(records[0]))
    table.extend(backend.array(records[1:-1]))
    table.append((False, records["at"][-1], (4999, 0), "ab"))
    for recording in every_state(log, path):
        assert (recording["lpu/events"][:] == records).all()
        equal(recording["lpu/events"]["at"], records["at"])
    with tables.open_file(path) as file:
        assert type(file.root.lpu.events) is tables.Table
        assert (file.root.lpu.events.read() == records).all()


@pytest.mark.parametrize("record", [(1.5, b"a"), (1, b"long"), (300, b"a"), (1,)])
def test_a_tuple_that_its_record_would_change_is_refused(path, record):
    with logger(path) as log, pytest.raises(ValueError, match=r"t: .* does not fit"):
        log.create_table("t", [("n", "i1"), ("tag", "S2")]).append(record)


def test_ragged_vectors(backend, path):
    vectors = [np.arange(length, dtype="i4") + length for length in (3, 0, 9000, 1, 0)]
    log = logger(path)
    ragged = log.create_ragged("lpu/fired", "i4")
    for vector in vectors:
        ragged.append(backend.array(vector))
    ragged.extend(backend.array(ramp(2, 3, dtype="i4")))
    with pytest.raises(TypeError, match="lpu/fired"):
        ragged.append(backend.array([1.0]))
    vectors += list(ramp(2, 3))
    for recording in every_state(log, path):
        assert list(recording) == ["lpu/fired"]
        assert [v.tolist() for v in recording["lpu/fired"]] == [v.tolist() for v in vectors]
    equal(read_stock(path, "lpu/fired/offsets"), np.cumsum([0, *map(len, vectors)]))
    equal(read_stock(path, "lpu/fired/values"), np.concatenate(vectors))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_numpy_matrix_is_taken_like_an_array(path):
    rows = np.matrix(ramp(2, 3))
    with logger(path) as log:
        for array in (log.create_ragged("r", float), log.create_array("V", 3)):
            array.extend(rows)
            array.append(rows[0])
    with gpulog.open(path) as recording:
        for name in "rV":
            equal(list(recording[name]), ramp(2, 3)[[0, 1, 0]])


def test_fixed_arrays_and_nested_dicts(backend, path):
    large = ramp(700, 3000)  # more than the buffer
    small = {"n": 3, "none": np.zeros((2, 0)), "text": ["α", "=b"], "word": "é", "ok": True}  # noqa: RUF001
    log = logger(path, buffer_bytes=1 << 16)
    log.write("net", {"weights": backend.array(large), "small": small, "empty": {}})
    log.write("view", backend.strided(ramp(3, 2)))
    with pytest.raises(TypeError, match="bad/b"):
        log.write("bad", {"a": 1, "b": object()})
    for recording in every_state(log, path):
        net = recording["net"]
        assert set(net) == {"weights", "small", "empty"} and "bad" not in recording
        equal(net["weights"], large)
        equal(recording["view"], ramp(3, 2))
        for key, value in small.items():
            assert net["small"][key].shape == np.shape(value)
            equal(net["small"][key][...], value)
    equal(read_stock(path, "net/weights"), large)
    assert read_stock(path, "net/small/n") == 3


def test_attributes_of_any_size_and_no_pickle(path):
    values = {
        "n": 3,
        "x": 0.5,
        "flag": True,
        "none": None,
        "text": "né.",
        "empty": "",
        "big": 2**70,
    }
    values |= {"list": [1, [2, "a"]], "dict": {"a": {"b": 1}}, "long": "x" * 65_500, "json": "[1]"}
    values |= {"huge": list(range(200_000)), "nul": "a\0b", "CLASS": "mine", "dt": "mine", "a/b": 1}
    log = logger(path)
    array = log.create_array("V", 2, units="mV")
    for owner in (log, array):
        owner.attrs.update(values, gone=1, numpy=np.arange(2))
        del owner.attrs["gone"]
        with pytest.raises(TypeError, match="'bad'"):
            owner.attrs["bad"] = {1: 2}
    for recording in every_state(log, path):
        assert recording.attrs == recording["V"].attrs == values | {"numpy": [0, 1]}
    with tables.open_file(path) as file:
        stock = file.root.V.attrs
        assert (stock.n, stock.text, json.loads(stock.dict)) == (3, "né.", values["dict"])
        assert (stock.CLASS, stock.dt) == ("EARRAY", 1e-4)
    opened = python(
        """
        import pickle, sys, tables
        pickle.loads = lambda *_, **__: sys.exit("a pickle")
        with tables.open_file(sys.argv[1]) as file:
            print(sum(len(node._v_attrs._f_list("all")) for node in file) > 20)
        """,
        path,
    )
    assert opened.stdout == "True\n"


@pytest.mark.parametrize("name", ["触角/电压", "with space/a.b-c", "1/%d", "class/_x"])
def test_names_and_ids_in_any_script(path, name):
    ids = ["ニューロン", "нейрон", "=1+1", "🐝", ""]
    log = logger(path)
    log.create_array(name, 5, ids=ids, select=ids[::-1], units="µV").append(np.arange(5.0))
    for recording in every_state(log, path):
        assert (recording[name].ids.tolist(), recording[name].units) == (ids[::-1], "µV")
    assert read_stock(path, name).tolist() == [[4, 3, 2, 1, 0]]


@pytest.mark.parametrize(
    "name",
    [
        "",
        "a//b",
        "a/",
        "..",
        "a\0b",
        "\ud800",
        "_v_x",
        "_i_x",
        "_gpulog/x",
        "lpu",
        "lpu/V",
        "/lpu/V",
        "lpu/V/x",
    ],
)
def test_a_name_that_is_invalid_or_taken_is_refused(path, name):
    with logger(path) as log:
        log.create_array("lpu/V", 1).append(np.ones(1))
        for create in (log.create_array, log.create_spikes, log.write):
            with pytest.raises(ValueError, match=r"no valid name|is taken"):
                create(name, 1)
    assert read(path, "lpu/V") == 1


def test_what_other_tools_added_survives_continuing_and_recovery(path, tmp_path):
    logger(path).close()
    with h5py.File(path, "r+") as file:
        file["notes/mine"], file.attrs["author"] = [1, 2], "me"
        file.attrs["trap"] = np.bytes_(f"cos\nmkdir\n(V{tmp_path}/ran\ntR.")
    log = logger(path, mode="a")
    log.attrs["more"] = 1
    with pytest.raises(ValueError, match="taken"):
        log.write("notes/mine", 1)
    for recording in every_state(log, path):
        assert recording.attrs["author"] == "me"
    for file in (tmp_path / "recovered.h5", path):
        assert read(file, "notes/mine").tolist() == [1, 2]
    assert not (tmp_path / "ran").exists()


def test_iterating_gives_many_short_and_some_long_vectors(path):
    vectors = [np.arange(n % 3 if n % 1000 else 1_100_000) + n for n in range(2100)]
    with logger(path) as log:
        log.create_ragged("r", int).extend(vectors)
    with gpulog.open(path) as recording:
        for stored, given in zip(recording["r"], vectors, strict=True):
            assert np.array_equal(stored, given)
