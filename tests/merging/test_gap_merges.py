"""Merges keep every row's time. The model is a plain list of the steps that were recorded."""

import itertools
import shutil

import h5py
import numpy as np
import pytest
from support import DT, ROOT, logger, ramp

import gpulog

equal = np.testing.assert_array_equal
ROWS = ramp(200, 4)
COUNTS = (ROWS % 3).astype(int)
both_ways = pytest.mark.parametrize("virtual", [False, True])
either_stamp = pytest.mark.parametrize("stamp", ["end", "start"])


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-15)


def vector(row):
    return ROWS[row, : row % 3]


def run(path, stretches, t0=0, end=0, stamp="end", columns=range(4), **options):
    """A trial for each stretch of ROWS. `t0` and `end` are in steps."""
    columns, own = list(columns), {"t0": t0 * DT, "stamp": stamp}
    with logger(path, **options) as log:
        size, ids = len(columns), {"ids": columns}
        arrays = [
            (log.create_array("V", size, every=3, **ids, **own), ROWS[:, columns]),
            (log.create_array("sum", size, reduce="sum", **ids, **own), ROWS[:, columns]),
            (log.create_spikes("spikes", size, **ids, **own), COUNTS[:, columns]),
        ]
        if 0 in columns:
            arrays += [
                (log.create_table("table", [("x", "f8")], **own), [(x,) for x in ROWS[:, 0]]),
                (log.create_ragged("ragged", float, **own), list(map(vector, range(200)))),
            ]
        for first, last in stretches:
            for array, _ in arrays:
                array.skip_to(first * DT)
            with log.trial(first=first):
                for array, rows in arrays:
                    array.extend(rows[first:last])
        for array, _ in arrays if end else ():
            array.skip_to(end * DT)
        log.checkpoint({"done": True})
    return path


def check(path, stretches, t0, end, stamp):
    rows, lag = np.concatenate([np.arange(*ends) for ends in stretches]), stamp == "end"
    kept, edges = rows[(rows + lag) % 3 == 0], np.reshape([t0, *np.ravel(stretches), end], (-1, 2))
    gaps = edges[edges[:, 0] < edges[:, 1]]
    with gpulog.open(path) as recording, h5py.File(path) as file:
        assert recording.check() == []
        equal(file["V"], ROWS[kept])
        close(recording["V"].times, (kept + lag) * DT)
        equal(recording["sum"][:, 0], ROWS[rows].sum(1))
        equal(recording["table"]["x"], ROWS[rows, 0])
        assert [v.tolist() for v in recording["ragged"]] == [vector(r).tolist() for r in rows]
        close(recording["spikes"].times, (rows + lag).repeat(COUNTS[rows].sum(1)) * DT)
        for name in ("sum", "table", "ragged"):
            close(recording[name].times, (rows + lag) * DT)
        for name in ("sum", "table", "ragged", "spikes"):
            close(np.reshape(recording[name].gaps, (-1, 2)), gaps * DT)
            assert recording[name].steps == end - t0
        missed = [np.arange(*gap) for gap in file[file["sum"].attrs["gpulog_gaps"]]]
        equal(t0 + np.concatenate(missed), np.setdiff1d(np.arange(t0, end), rows))
        assert "first_step" not in file["sum"].attrs
        close([[t["start"], t["stop"]] for t in recording.trials], np.array(stretches) * DT)
        for number, (first, last) in enumerate(stretches):
            equal(recording["V"].sel(trial=number), ROWS[kept[(first <= kept) & (kept < last)]])
            equal(recording["table"].sel(trial=number)["x"], ROWS[first:last, 0])
            assert len(recording["spikes"].sel(trial=number)) == COUNTS[first:last].sum()


@pytest.mark.parametrize("seed", range(8))
def test_runs_join_with_gaps_wherever_each_begins_and_ends(tmp_path, seed):
    random, stamp = np.random.default_rng(seed), ["end", "start"][seed % 2]
    stretches = np.sort(random.choice(np.arange(3, 190), 12, False)).reshape(3, 2, 2).tolist()
    stretches[2][0][0] = stretches[1][1][1]  # two runs that touch
    t0s = [3 * int(random.integers(own[0][0] // 3 + 1)) for own in stretches]
    ends = [own[1][1] + int(random.integers(2)) * 9 for own in stretches]
    parts = [
        run(tmp_path / f"{at}.h5", stretches[at], t0s[at], ends[at], stamp)
        for at in random.permutation(3)
    ]
    joined = gpulog.merge(parts, tmp_path / "all.h5", virtual=seed > 3)
    check(joined, list(itertools.chain(*stretches)), t0s[0], max(ends), stamp)


@both_ways
@either_stamp
def test_ranks_keep_their_gaps(tmp_path, virtual, stamp):
    stretches = [(8, 20), (31, 40), (40, 47)]
    parts = [
        run(tmp_path / f"{a}.h5", stretches, 3, 60, stamp, range(a, b)) for a, b in ((0, 1), (1, 4))
    ]
    check(gpulog.merge(parts, tmp_path / "all.h5", virtual=virtual), stretches, 3, 60, stamp)


@either_stamp
def test_a_merged_file_is_continued_and_rewound_but_not_resumed(tmp_path, stamp):
    parts = [run(tmp_path / f"{a}.h5", [(a, a + 10)], a, a + 12, stamp) for a in (6, 30)]
    joined = gpulog.merge(parts, tmp_path / "all.h5")
    with pytest.raises(ValueError, match="has no checkpoint"):
        logger(joined, mode="resume")
    run(joined, [(50, 60)], 6, stamp=stamp, mode="a")
    check(joined, [(6, 16), (30, 40), (50, 60)], 6, 60, stamp)
    logger(joined, mode="a", rewind=20 * DT).close()
    check(joined, [(6, 16)], 6, 20, stamp)


def test_an_array_of_an_earlier_run_goes_on_from_the_merged_files_time(tmp_path):
    for name, t0 in (("early", 0), ("late", 20)):
        with logger(tmp_path / f"{name}.h5") as log:
            log.create_array(name, 4, t0=t0 * DT).extend(ROWS[:10])
    joined = gpulog.merge(tmp_path.glob("*.h5"), tmp_path / "all.h5")
    with logger(joined, mode="a") as log:
        arrays = [log.create_array(name, 4) for name in ("early", "late")]
        with log.trial():
            for array in arrays:
                array.append(ROWS[0])
    with gpulog.open(joined) as recording:
        close([recording[name].times[-1] for name in ("early", "late")], 31 * DT)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"stretches": [(12, 18)]}, r"second starts at 0\.0012 s, before the first ends at 0\.003"),
        ({"stretches": [(0, 9), (20, 30)], "columns": [3]}, r"only b\.h5 has a gap from 0\.0009"),
    ],
)
def test_runs_that_take_turns_and_ranks_with_other_gaps_are_refused(tmp_path, other, reason):
    parts = [
        run(tmp_path / "a.h5", [(0, 10), (20, 30)], columns=range(3)),
        run(tmp_path / "b.h5", **{"columns": range(3), **other}),
    ]
    with pytest.raises(ValueError, match=f"cannot be joined.*{reason}"):
        gpulog.merge(parts, tmp_path / "all.h5")


@either_stamp
def test_a_pause_that_costs_no_row_is_no_gap(tmp_path, stamp):
    for number, window in enumerate([{"stop": 9 * DT}, {"start": 11 * DT, "stop": 30 * DT}]):
        with logger(tmp_path / f"{number}.h5") as log:
            log.create_array("V", 4, every=4, stamp=stamp, **window).extend(ROWS)
    with gpulog.open(gpulog.merge(tmp_path.glob("*.h5"), tmp_path / "all.h5")) as recording:
        rows = np.arange(3 * (stamp == "end"), 30, 4)
        equal(recording["V"], ROWS[rows])
        close(recording["V"].times, (rows + (stamp == "end")) * DT)
        assert recording["V"].gaps == []


def test_records_without_t0_follow_each_other_and_those_with_one_keep_it(tmp_path):
    for first, count, t0 in ((50, 2, {}), (20, 3, {}), (90, 1, {"t0": 95 * DT}), (70, 0, {})):
        with logger(tmp_path / f"{first}.h5") as log:
            table, ragged = (
                log.create_table("t", [("x", int)], **t0),
                log.create_ragged("r", int, **t0),
            )
            log.create_array("V", 4, t0=first * DT).extend(ROWS[:10])
            for number in range(first, first + count):
                table.append((number,))
                ragged.append([number])
    with gpulog.open(gpulog.merge(tmp_path.glob("*.h5"), tmp_path / "all.h5")) as recording:
        for name, values in {"t": recording["t"]["x"], "r": np.ravel(recording["r"][:])}.items():
            equal(values, [20, 21, 22, 50, 51, 90])
            close(recording[name].times, np.array([1, 2, 3, 4, 5, 96]) * DT)


def test_a_table_without_t0_may_have_a_row_for_each_trial(tmp_path):
    for first in (0, 30):
        with logger(tmp_path / f"{first}.h5") as log:
            v, table = log.create_array("V", 4, t0=first * DT), log.create_table("t", [("x", int)])
            for row in range(first, first + 30, 10):
                with log.trial():
                    v.extend(ROWS[row : row + 10])
                    table.append((row,))
    with gpulog.open(gpulog.merge(tmp_path.glob("*.h5"), tmp_path / "all.h5")) as recording:
        close([trial["start"] for trial in recording.trials], np.arange(0, 60, 10) * DT)
        for number in range(6):
            equal(recording["t"].sel(trial=number)["x"], [10 * number])


def test_arrays_without_trials_get_them_by_time(tmp_path):
    with logger(tmp_path / "plain.h5") as log:
        log.create_array("I", 4, ahead=True, stamp="start").extend(ROWS)
        (current := log.create_array("J", 4, stamp="start")).skip_to(5 * DT)
        current.extend(ROWS[5:])
    parts = [tmp_path / "plain.h5", run(tmp_path / "trials.h5", [(2, 9), (30, 34)])]
    with gpulog.open(gpulog.merge(parts, tmp_path / "all.h5")) as recording:
        equal(recording["I"].sel(trial=0), ROWS[2:9])
        equal(recording["J"].sel(trial=0), ROWS[5:9])
        equal(recording["J"].sel(trial=1), ROWS[30:34])


def test_spikes_of_ranks_are_merged_across_a_very_long_gap(tmp_path):
    for rank in range(2):
        with logger(tmp_path / f"{rank}.h5") as log:
            spikes = log.create_spikes("spikes", 1, ids=[rank])
            for start in (0, 1e8):
                spikes.skip_to(start)
                spikes.extend(np.ones((2, 1), bool))
    with gpulog.open(gpulog.merge(tmp_path.glob("*.h5"), tmp_path / "all.h5")) as recording:
        close(recording["spikes"].times, np.repeat([DT, 2 * DT, 1e8 + DT, 1e8 + 2 * DT], 2))
        equal(recording["spikes"].columns, [0, 1] * 4)


def test_a_parameter_that_changed_between_two_runs_counts_from_the_second(tmp_path):
    cells = gpulog.HodgkinHuxley(2, DT, device="cpu")
    for number, (before, midway) in enumerate([(120, 100), (80, [1, 2])]):
        cells["gNa"] = before
        with logger(tmp_path / f"{number}.h5") as log:
            cells.record(log, "a", "V")
            cells.run(5, 0)
            cells["gNa"] = midway
            cells.run(5, 0)
        cells.run(20, 0)
    with gpulog.open(gpulog.merge(tmp_path.glob("*.h5"), tmp_path / "all.h5")) as recording:
        changes = recording["a/parameter_changes/gNa"]
        close(changes.times, np.array([5, 30, 35]) * DT)
        assert [values.tolist() for values in changes] == [[100], [80], [1, 2]]
        close(recording["a/V"].gaps, [(10 * DT, 30 * DT)])


@pytest.mark.parametrize("version", [1, 2])
def test_an_older_file_keeps_its_times(tmp_path, version):
    old = shutil.copy(ROOT / f"tests/format_{version}/closed.h5", tmp_path)
    with gpulog.open(old) as before, gpulog.open(gpulog.merge([old], tmp_path / "new.h5")) as after:
        timed = [name for name in before if before[name].dt]
        assert timed and after.trials == before.trials
        for name in timed:
            equal(after[name].times, before[name].times)
