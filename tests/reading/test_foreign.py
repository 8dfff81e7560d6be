"""What ordinary PyTables and h5py programs write."""

import csv

import h5py
import numpy as np
import pytest
import tables
from support import DT, logger, ramp

import gpulog
from gpulog.export.job import FORMATS, export

equal = np.testing.assert_array_equal
VECTORS = [np.arange(length) + 0.5 for length in (2, 0, 1, 140_000, 0, 3)]


def as_csv(path, name):
    with gpulog.open(path, dt=1) as recording:
        export(recording, "csv", path.parent / "tables")
    with (path.parent / "tables" / f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.reader(file))


def add_unreadable(path):
    with tables.open_file(path, "a") as file:
        file.create_table("/", "trials", {"at": tables.Time64Col()}).append([(1.0,)])
    with h5py.File(path, "r+") as file:
        quad = h5py.h5t.IEEE_F64LE.copy()
        quad.set_size(16)
        quad.set_precision(128)
        quad.set_fields(127, 112, 15, 0, 112)
        h5py.h5d.create(file.id, b"quad", quad, h5py.h5s.create_simple((2,)))
        h5py.h5a.create(file.id, b"gain", quad, h5py.h5s.create_simple((1,)))
        file["nothing"] = h5py.Empty("f8")
        file.create_dataset("packed", (2,), "f8", compression=305, allow_unknown_filter=True)
    return ["trials", "quad", "nothing", "packed"]


@pytest.mark.parametrize("is_ours", [False, True])
def test_what_cannot_be_read_is_named_and_the_rest_is_used(path, is_ours):
    if is_ours:
        logger(path).close()
    with h5py.File(path, "a") as file:
        file["V"], file.attrs["odours"] = ramp(3, 2), ["a", "é"]
        if not is_ours:
            file["away"] = h5py.ExternalLink("other.h5", "/V")
    names = add_unreadable(path) + ["away", "attribute gain"] * (not is_ours)
    with pytest.warns(UserWarning, match="skipped") as said, gpulog.open(path) as recording:
        assert (list(recording), recording.attrs) == (["V"], {"odours": ["a", "é"]})
        equal(recording["V"], ramp(3, 2))
    assert all(any(name in str(warning.message) for warning in said) for name in names)


@pytest.mark.parametrize("name", FORMATS)
def test_an_export_names_datasets_without_values_to_give(path, name):
    with h5py.File(path, "w") as file:
        file["I"], file["V"] = ramp(3, 2), ramp(3, 2)
        file["images"], file["thin"] = np.empty((0, 0, 0)), np.empty((3, 0))
        file["refs"], file["raw"] = np.array([file.ref], h5py.ref_dtype), np.zeros(3, "V4")
    with gpulog.open(path, dt=DT) as recording, pytest.warns(UserWarning) as said:
        assert export(recording, name, path.parent / "out")
    assert str(said[-1].message).endswith("has no place for images, raw, refs, thin")


@pytest.mark.parametrize(("row", "atom"), [((), (2,)), ((4,), (2, 3))])
def test_a_shaped_atom_adds_axes(path, row, atom):
    values = ramp(9, *row, *atom)
    with tables.open_file(path, "w") as file:
        kind, chunk = tables.Float64Atom(shape=atom), (2, *(3 for _ in row))
        file.create_earray("/", "array", kind, (0, *row), chunkshape=chunk).append(values)
    with gpulog.open(path) as recording:
        np.testing.assert_array_equal(recording["array"][...], values, strict=True)
        equal(recording["array"].sel(ids=[1])[::-2], values[::-2, [1]])
    equal(np.array(as_csv(path, "array")[1:], float)[:, 1:], values.reshape(9, -1))


@pytest.mark.parametrize(
    "options", [{}, {"byteorder": "big"}, {"filters": tables.Filters(1, "blosc")}]
)
def test_a_vlarray_is_ragged(path, options):
    with tables.open_file(path, "w") as file:
        trains = file.create_vlarray("/", "trains", tables.Float64Atom(), **options)
        for vector in VECTORS:
            trains.append(vector)
        file.create_vlarray("/", "empty", tables.Int32Atom())
    with gpulog.open(path, dt=DT) as recording:
        trains = recording["trains"]
        assert (list(recording), list(recording["empty"])) == (["empty", "trains"], [])
        assert (trains.dtype, trains.times[-1]) == (np.float64, 6 * DT)
        for found, expected in zip(trains, VECTORS, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(
    ("atom", "rows", "lines"),
    [
        (tables.Int8Atom(), [[1, 2], [], [3]], [["value"], ["1"], ["2"], ["3"]]),
        (tables.Int8Atom(shape=2), [[], [[1, 2]]], [["value[0]", "value[1]"], ["1", "2"]]),
        (tables.VLStringAtom(), [b"ab", b""], [["rows"], ["ab"], [""]]),
        (tables.VLUnicodeAtom(), ["é", "=1"], [["rows"], ["é"], ["'=1"]]),
    ],
)
def test_vlarrays_of_every_kind_are_exported(path, atom, rows, lines):
    with tables.open_file(path, "w") as file:
        array = file.create_vlarray("/", "rows", atom)
        for row in rows:
            array.append(row)
    assert [line[1:] for line in as_csv(path, "rows")] == lines


def test_a_name_that_is_not_utf8_is_escaped(path):
    with h5py.File(path, "w") as file:
        file[b"caf\xe9"] = [5]
    assert as_csv(path, r"caf\xe9") == [["time (s)", r"caf\xe9"], ["1", "5"]]


def test_a_matrix_of_records_keeps_every_column(path):
    with h5py.File(path, "w") as file:
        file["pairs"] = np.array([[(1, 2), (3, 4)]], [("a", int), ("b", int)])
    assert as_csv(path, "pairs") == [["time (s)", "a[0]", "a[1]", "b[0]", "b[1]"], list("11324")]


@pytest.mark.parametrize("codec", ["blosc", "blosc:zstd", "blosc2", "blosc2:lz4", "bzip2", "zlib"])
def test_pytables_codecs_are_read_and_damage_is_found(path, codec):
    records = np.array([(n, n / 2) for n in range(100)], "i4, f8")
    stored = {
        "matrix": ramp(100, 3),
        "vector": ramp(100),
        "noise": np.random.default_rng(0).random(9),
    }
    with tables.open_file(path, "w", filters=tables.Filters(5, codec)) as file:
        for name, values in stored.items():
            file.create_earray("/", name, obj=values, chunkshape=(64, 2)[: values.ndim])
        file.create_table("/", "records", records)
        offset = file.root.vector.chunk_info((64,)).offset
    with gpulog.open(path) as recording:
        for name, values in (stored | {"records": records}).items():
            equal(recording[name][...], values)
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 16)
    with gpulog.open(path) as recording, pytest.raises(OSError, match="vector, rows 0 to 99"):
        recording["vector"][...]
