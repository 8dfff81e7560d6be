"""SONATA's time axis and node numbers, as libsonata reads them and as BMTK computes."""

import h5py
import libsonata
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import DT, logger, ramp
from test_exports import exported_saying

from gpulog.export.sonata import time_axis

equal = np.testing.assert_array_equal


def bmtk_rows(start, stop, period):
    return int((stop - start) / period)


@pytest.mark.parametrize(
    ("t0", "rows", "every"), [(0, 3, 1), (0.5, 41, 3), (86400, 5000, 1), (0, 3_200_000, 1)]
)
def test_both_readers_find_every_row(path, t0, rows, every):
    with logger(path) as log:
        v = log.create_array("V", 1, "f4", t0=t0, every=every)
        v.extend(ramp(rows, 1, dtype="f4").repeat(every, axis=0))
    (output,), said = exported_saying(path, "sonata", "out.h5")
    end = 1e3 * (t0 + rows * every * DT)
    frames = libsonata.SomaReportReader(output)["V"].get(tstart=end - 2.5e3 * every * DT)
    equal(frames.data[:, 0], [rows - 2, rows - 1, rows])
    assert abs(frames.times[-1] - end) < DT and not said  # a thousandth of a step, in ms
    with h5py.File(output) as file:
        mapping = file["report/V/mapping"]
        assert bmtk_rows(*mapping["time"]) == rows
        assert (list(mapping["index_pointer"]), len(mapping["element_pos"])) == ([0, 1], 1)


@settings(max_examples=300)
@given(
    start=st.floats(-1e4, 1e9) | st.sampled_from([0.1, 2.0**20 - 1, 86400e3]),
    period=st.sampled_from([0.001, 0.01, 0.025, 0.1, 0.1 * 3, 1 / 3, 1.0]),
    rows=st.integers(0, 20_000),
)
def test_any_time_axis_counts_its_rows_both_ways(start, period, rows):
    first, stop, step = time_axis(start, period, rows)
    frames, time = 0, first
    while time < stop - 1e-6:  # as libsonata counts
        frames, time = frames + 1, time + step
    assert frames == bmtk_rows(first, stop, step) == rows
    assert abs(first + rows * step - (start + rows * period)) <= (rows + 2) * np.spacing(
        2 * abs(stop) + 2 * abs(start)
    )


@pytest.mark.parametrize(
    ("ids", "chosen"),
    [([-1, 0, 1], [0, 1]), ([-1, 0, 1], [1, -1]), ([7, 3, 5], [5, 7]), (["b", "a", "c"], ["c"])],
)
def test_an_lpu_has_one_numbering(path, ids, chosen):
    with logger(path) as log:
        log.create_array("lpu/mean", 3, ids=ids, reduce="mean").extend(ramp(3, 3))
        log.create_array("lpu/V", 3, ids=ids, select=chosen).extend(ramp(3, 3))
        log.create_spikes("lpu/spikes", 3, ids=ids).extend(np.diag([0, 1, 1]))
    (output,), said = exported_saying(path, "sonata", "out.h5")
    assert ("numbered anew" in said) == (-1 in ids)
    with h5py.File(output) as file:
        groups = file["report/lpu/mapping"], file["spikes/lpu"]
        names, again = (list(g["node_names"].asstr()) if "node_names" in g else [] for g in groups)
        nodes = [names.index(str(label)) for label in ids] if names else ids
        assert (names, list(groups[1]["recorded_node_ids"])) == (again, nodes)
    report = libsonata.SomaReportReader(output)["lpu"]
    for column in map(ids.index, chosen):
        equal(report.get([nodes[column]]).data[:, 0], ramp(3, 3)[:, column])
    assert [node for node, _ in libsonata.SpikeReader(output)["lpu"].get()] == nodes[1:]


@pytest.mark.parametrize(("create", "dtype"), [("create_array", float), ("create_spikes", int)])
def test_times_that_libsonata_refuses_are_refused(path, create, dtype):
    with logger(path) as log:
        getattr(log, create)("lpu/x", 1, t0=-2 * DT).extend(np.ones((3, 1), dtype))
    with pytest.raises(ValueError, match="lpu/x has times below 0"):
        exported_saying(path, "sonata", "out.h5")
    assert list(path.parent.iterdir()) == [path]


def test_a_first_time_of_zero_is_read(path):
    with logger(path) as log:
        log.create_array("lpu/V", 1, t0=-DT).extend(ramp(3, 1))
        log.create_spikes("lpu/spikes", 1, t0=-DT).extend(np.ones((3, 1), int))
    (output,), _ = exported_saying(path, "sonata", "out.h5")
    assert libsonata.SomaReportReader(output)["lpu"].get().times[0] == 0
    assert libsonata.SpikeReader(output)["lpu"].get()[0] == (0, 0)


def test_times_that_would_drift_are_refused(path):
    with logger(path) as log:
        log.create_array("V", 1, t0=1.7e9).extend(ramp(5000, 1))  # Unix time
    with pytest.raises(ValueError, match="V is so far from 0 s that its times would drift"):
        exported_saying(path, "sonata", "out.h5")
