import json

import h5py
import numpy as np
import pytest
from support import DT, cli, contents, logger, python, ramp, read, read_stock, refusal

import gpulog

equal = np.testing.assert_array_equal
ROWS = ramp(60, 6)
both_ways = pytest.mark.parametrize("virtual", [False, True])


def part(path, steps=range(60), columns=range(6), lpu="lpu", dt=DT, **options):
    rows = ROWS[steps.start : steps.stop, columns]
    own = {"ids": [f"n{column}" for column in columns], "t0": steps.start * dt}
    with logger(path, dt) as log:
        log.attrs.update(seed=1)
        log.create_array(
            f"{lpu}/V", len(columns), **own, **{"every": 4, "units": "mV", **options}
        ).extend(rows)
        log.create_array(f"{lpu}/mean", len(columns), reduce="mean", **own).extend(rows)
        log.create_spikes(f"{lpu}/spikes", len(columns), **own).extend((rows % 7 < 2) * 2)
        log.write("settings", {"gain": 2, "taps": [1, 2]})
        if len(columns) == 6:
            log.create_table(f"{lpu}/table", [("x", "f8")]).extend([(row[0],) for row in rows])
            log.create_ragged(f"{lpu}/ragged", float).extend(
                [row[: int(row[0]) % 4] for row in rows]
            )
    return path


@both_ways
def test_consecutive_runs_in_any_order_are_one_run(tmp_path, virtual):
    parts = [part(tmp_path / f"{a}.h5", range(a, b)) for a, b in ((20, 48), (0, 20), (48, 60))]
    joined = gpulog.merge(parts, tmp_path / "out" / "all.h5", virtual=virtual)
    assert contents(joined) == contents(part(tmp_path / "whole.h5"))
    equal(read_stock(joined, "lpu/V"), ROWS[3::4])


@both_ways
def test_ranks_side_by_side_are_one_population(tmp_path, virtual):
    (folder := tmp_path / "100%").mkdir()
    parts = [part(folder / f"50%{a}.h5", columns=range(a, b)) for a, b in ((0, 1), (1, 4), (4, 6))]
    gpulog.merge(parts, folder / "all.h5", virtual=virtual)
    joined = folder.rename(tmp_path / "moved") / "all.h5"
    found, expected = contents(joined), contents(part(tmp_path / "whole.h5"))
    assert all(found[name] == expected[name] for name in ("lpu/V", "lpu/spikes", "settings/taps"))
    np.testing.assert_allclose(read(joined, "lpu/mean"), ROWS.mean(1, keepdims=True), rtol=1e-15)
    equal(read_stock(joined, "lpu/V"), ROWS[3::4])
    with gpulog.open(joined) as recording:
        equal(recording["lpu/V"][::-2, [5, 0, 2]], ROWS[3::4][::-2, [5, 0, 2]])


def test_a_missing_or_replaced_part_is_an_error_here_and_nan_elsewhere(tmp_path):
    parts = [part(tmp_path / f"{a}.h5", columns=range(a, a + 3)) for a in (0, 3)]
    joined = gpulog.merge(parts, tmp_path / "all.h5", virtual=True)
    parts[1].unlink()
    with pytest.raises(FileNotFoundError, match=r"3\.h5, which is missing"):
        gpulog.open(joined)
    with h5py.File(joined) as file:
        equal(file["lpu/V"][0], [*ROWS[3, :3], *[np.nan] * 3])
    part(parts[1], columns=range(3, 6))
    with pytest.raises(OSError, match="replaced by another run"):
        gpulog.open(joined)


@pytest.mark.parametrize(
    ("dtype", "missing"), [("i1", -128), ("i8", -(2**63)), ("u2", 65535), ("u8", 2**64 - 1)]
)
def test_a_missing_part_of_integers_is_at_the_types_limit_elsewhere(tmp_path, dtype, missing):
    for number in range(2):
        with logger(tmp_path / f"{number}.h5") as log:
            log.create_array("n", 1, dtype, ids=[number]).append(np.ones(1, dtype))
    joined = gpulog.merge([tmp_path / "0.h5", tmp_path / "1.h5"], tmp_path / "all.h5", virtual=True)
    (tmp_path / "1.h5").unlink()
    with h5py.File(joined) as file:
        assert file["n"][:].tolist() == [[1, missing]]


def test_more_files_than_descriptors_are_merged_and_read(tmp_path):
    for number in range(40):
        with logger(tmp_path / f"{number}.h5") as log:
            log.create_array("V", 1, ids=[number]).extend(ramp(3, 40)[:, [number]])
            log.create_spikes("spikes", 1, ids=[number]).extend(np.ones((3, 1), bool))
        with h5py.File(tmp_path / f"plain{number}.h5", "w") as file:
            file.create_dataset("metadata", (), "i").attrs["dt"] = DT
            file["I/data"], file["I/uids"] = ramp(3, 40)[:, [number]], [b"%d" % number]
    code = """
        import resource, gpulog
        resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
        for stem, name, virtual in [("", "V", False), ("", "V", True), ("plain", "I", False)]:
            parts = [f"{stem}{number}.h5" for number in range(40)]
            with gpulog.open(gpulog.merge(parts, f"{name}{virtual}.h5", virtual=virtual)) as joined:
                print(joined[name][:].tolist(), joined.check())
    """
    done = python(code, cwd=tmp_path)
    assert done.stdout == f"{ramp(3, 40).tolist()} []\n" * 3, done.stderr


def test_a_part_that_is_replaced_while_its_descriptor_is_closed_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr("gpulog.reading.files.pool_size", lambda: 1)
    parts = [part(tmp_path / f"{a}.h5", columns=range(a, a + 3)) for a in (0, 3)]
    with gpulog.open(gpulog.merge(parts, tmp_path / "all.h5", virtual=True)) as recording:
        equal(recording["lpu/V"][:, 5], ROWS[3::4, 5])
        part(tmp_path / "new.h5", range(20, 60), range(3)).replace(parts[0])
        with pytest.raises(OSError, match=r"0\.h5 has been replaced"):
            recording["lpu/V"][:, 0]


def test_the_command_joins_lpus(tmp_path):
    parts = [part(tmp_path / f"{lpu}.h5", lpu=lpu) for lpu in "ab"]
    with logger(parts[1], mode="a") as log:
        log.attrs["seed"] = 2
    cli("merge", *parts, "-o", tmp_path / "all.h5")
    assert contents(tmp_path / "all.h5") == contents(parts[0]) | contents(parts[1])
    with gpulog.open(tmp_path / "all.h5") as recording:
        assert recording.attrs == {"seed": {"a.h5": 1, "b.h5": 2}}
    assert "exists" in refusal("merge", *parts, "-o", parts[0])


@pytest.mark.parametrize(
    ("second", "reason"),
    [
        ({"steps": range(22, 60)}, "22 steps apart, which is no multiple of every"),
        ({"steps": range(20)}, "second starts at 0 s, before the first ends at 0.002 s"),
        ({"steps": range(16, 60)}, "they overlap"),
        ({"steps": range(20, 60), "stamp": "start"}, "stamp is end and start"),
        ({"steps": range(20), "columns": range(3, 6), "stamp": "start"}, "stamp is end and start"),
        ({"steps": range(20, 60), "units": "V"}, "units is mV and V"),
        ({"steps": range(20, 60), "store_as": "f4"}, "dtype"),
        ({"steps": range(20, 60), "every": 2}, "every"),
        ({"dt": 1e-3}, "dt is"),
        ({"steps": range(20), "columns": range(2, 5)}, "neither the same nor all different"),
        ({"steps": range(24), "columns": range(3, 6)}, "20 and 24 steps"),
    ],
)
def test_files_that_do_not_fit_are_refused(tmp_path, second, reason):
    parts = [
        part(tmp_path / "a.h5", range(20), range(3)),
        part(tmp_path / "b.h5", **{"columns": range(3), **second}),
    ]
    with pytest.raises(ValueError, match=f"cannot be joined.*{reason}"):
        gpulog.merge(parts, tmp_path / "all.h5")
    assert sorted(tmp_path.iterdir()) == parts


@pytest.mark.parametrize("option", [{"tolerance": 1}, {"reduce": [2, 1]}])
def test_runs_that_were_stored_otherwise_are_refused(tmp_path, option):
    for run, own in enumerate([{}, option]):
        with logger(tmp_path / f"{run}.h5", compression="zlib") as log:
            log.create_array("V", 2, t0=run * DT, **{"reduce": [1, 2], **own}).append(np.ones(2))
    with pytest.raises(ValueError, match=r"tolerance is|weights"):
        gpulog.merge([tmp_path / "0.h5", tmp_path / "1.h5"], tmp_path / "all.h5")


def stored_weights(path):
    """By id, as the format's description leads to them."""
    with h5py.File(path) as file:
        nodes = json.loads(file["_gpulog/catalog"][:].tobytes())["nodes"]
        (details,) = (node["spec"]["details"] for node in nodes if node["spec"]["name"] == "sum")
        ids = file[details["reduced_ids"]] if details["reduced_ids"] else range(details["reduced"])
        return dict(zip(ids, file[details["weights"]], strict=True))


@both_ways
@pytest.mark.parametrize("weights", [[0, 1, 2], [2, 0.5, -1]])
@pytest.mark.parametrize(
    "shares", [[(0, [0, 1, 2])], [(0, [0, 1, 2]), (4, [0, 1, 2])], [(0, [2]), (0, [1, 0])]]
)
def test_weights_are_kept(tmp_path, virtual, weights, shares):
    parts = [tmp_path / f"{number}.h5" for number in range(len(shares))]
    for path, (first, ids) in zip(parts, shares, strict=True):
        with logger(path) as log:
            own = {"ids": ids, "t0": first * DT, "reduce": np.take(weights, ids)}
            log.create_array("sum", len(ids), **own).extend(ROWS[first : first + 4, ids])
    joined = gpulog.merge(parts, tmp_path / "all.h5", virtual=virtual)
    assert stored_weights(joined) == dict(enumerate(weights))
    equal(read(joined, "sum")[:, 0], ROWS[: shares[-1][0] + 4, :3] @ weights)


@both_ways
def test_saved_states_and_the_attributes_of_groups_are_kept(tmp_path, virtual):
    parts = [part(tmp_path / f"{lpu}.h5", lpu=lpu) for lpu in "ab"]
    for number, path in enumerate(parts):
        with logger(path, mode="a") as log:
            for name in (f"state{number}", "state"):
                gpulog.HodgkinHuxley(1, DT, device="cpu", V=number + 1).save(log, name)
    with h5py.File(parts[0], "r+") as file:
        file["a"].attrs["side"] = "left"
    with pytest.warns(UserWarning, match="left out state: several files"):
        joined = gpulog.merge(parts, tmp_path / "all.h5", virtual=virtual)
    cells = gpulog.HodgkinHuxley(1, DT, device="cpu")
    with gpulog.open(joined) as recording:
        cells.restore(recording, "state1")
        assert cells["V"] == 2 and "state" not in recording
    with h5py.File(joined) as file:
        assert file["a"].attrs["side"] == b"left"


@both_ways
def test_other_tools_links_and_empty_groups_are_named(tmp_path, virtual):
    with h5py.File(path := part(tmp_path / "a.h5"), "r+") as file:
        file["lpu/alias"], file["away"] = h5py.SoftLink("/lpu/V"), h5py.ExternalLink("b.h5", "/V")
        file.create_group("notes/drafts").attrs["by"] = "me"
    with pytest.warns(UserWarning, match=r"left out away, notes, lpu/alias of a\.h5"):
        joined = gpulog.merge([path], tmp_path / "all.h5", virtual=virtual)
    assert contents(joined) == contents(path)


def test_a_failed_merge_leaves_no_folder_that_it_made(tmp_path):
    with h5py.File(path := part(tmp_path / "a.h5")) as file:
        offset = file["lpu/V"].id.get_chunk_info(0).byte_offset
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 8)
    (tmp_path / "old").mkdir()
    with pytest.raises(OSError, match="damaged"):
        gpulog.merge([path], tmp_path / "old/new/newer/all.h5")
    assert list((tmp_path / "old").iterdir()) == []
