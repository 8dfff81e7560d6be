"""`store_as` rounds, but never wraps a value or makes it infinite."""

import numpy as np
import pytest
from standin.libraries import capturing, gpu
from support import DT, logger, read, read_stock

import gpulog
from gpulog.logger.logger import recorder_of
from gpulog.logger.variables import extend_together

equal = np.testing.assert_array_equal
F4 = float(np.finfo("f4").max)
# The given and the stored dtype, values at the edge that fit, and one that does not.
EDGES = [
    ("i8", "i1", [127, -128], 300),
    ("i8", "i1", [0, -1], -129),
    ("i8", "i4", [2**31 - 1, -(2**31)], 2**32),
    ("u1", "i1", [127, 0], 128),
    ("u8", "i8", [2**63 - 1, 0], 2**63),
    ("u4", "u2", [65535, 0], 65536),
    ("i4", "f2", [65519, -65519], 65520),
    ("f8", "f2", [65519.9, np.inf], 70000),
    ("f4", "f2", [np.nan, -np.inf], -65520),
    ("f8", "f4", [F4, 1e-300], 1e39),
    ("f8", "c8", [-F4, np.inf], 1e39),
    ("c16", "c8", [F4 * 1j, np.inf], 1 + 1e39j),
]
OUTSIDE = "x: a value is outside the range of store_as="


def test_the_host_refuses_the_whole_call_and_goes_on(path):
    for given, stored, fitting, bad in EDGES:
        good, wrong = np.array([fitting] * 3, given), np.array([fitting[0], bad], given)
        with logger(path, mode="w") as log:
            x = log.create_array("x", 2, given, store_as=stored)
            x.append(good[0])
            for call, rows in ((x.append, wrong), (x.extend, np.vstack([good, wrong]))):
                with pytest.raises(ValueError, match=OUTSIDE + np.dtype(stored).name):
                    call(rows)
            x.extend(good[1:])
        equal(read_stock(path, "x"), good.astype(stored), strict=True)


@pytest.mark.parametrize(
    "edge", [EDGES[i] for i in (0, 4, 6, 7, 9, 11)], ids=lambda e: "".join(e[:2])
)
def test_on_a_gpu_the_array_ends_before_that_step(cuda, path, edge):
    given, stored, fitting, bad = edge
    rows = np.array([fitting] * 7, given)
    rows[4, 1] = bad
    with logger(path) as log:
        x, other = log.create_array("x", 2, given, store_as=stored), log.create_array("y", 1)
        x.extend(cuda.array(rows))
        for late in (log.flush, lambda: x.append(rows[0])):
            with pytest.raises(gpulog.WriteError, match=OUTSIDE + ".*ends before that step"):
                late()
        other.append([1.0])
    equal(read_stock(path, "x"), rows[:4].astype(stored), strict=True)
    assert read(path, "y") == [[1]]


def test_only_what_is_stored_must_fit(backend, path):
    rows = np.array([[1e6, 1, 2], [1e6, 3, 4], [1e6, 1e6, 1e6], [-1e6, 1e6, 6]])
    with logger(path) as log:
        log.create_array("x", 3, store_as="f2", select=[2], every=2).extend(backend.array(rows))
        total = log.create_array("sum", 3, store_as="f2", reduce="sum", t0=0)
        total.append(backend.array(rows[3]))
    assert (read(path, "x").tolist(), read(path, "sum").tolist()) == ([[4], [6]], [[6]])


def test_a_sum_that_does_not_fit_is_not_stored(backend, path):
    with pytest.raises((ValueError, gpulog.WriteError), match=OUTSIDE), logger(path) as log:
        x = log.create_array("x", 2, "f2", reduce="sum", store_as="f2", batch=2)
        for value in (1, 2, 60000, 3):
            x.append(backend.array(np.array([[1, 1], [value, value]], "f2")))
    assert read(path, "x")[..., 0].tolist() == [[2, 2], [2, 4]]


def test_a_probe_on_the_host_logs_all_its_arrays_or_none(path):
    source = np.array([1, 2])
    with logger(path) as log:
        log.create_array("wide", 2, int), log.create_array("x", 2, int, store_as="i1")
        probe = log.probe({"wide": source, "x": source})
        source[1] = 300
        with pytest.raises(ValueError, match=OUTSIDE):
            probe.sample()
        source[1] = 3
        probe.sample()
    assert read(path, "wide").tolist() == read(path, "x").tolist() == [[1, 3]]


def test_a_probe_in_a_graph_ends_the_array_before_that_step(cuda, path):
    source, stream = gpu.array([1, 2]), gpu.stream()
    values = [gpu.array([step, 50 * step]) for step in range(1, 5)]
    with pytest.raises(gpulog.WriteError, match=OUTSIDE), logger(path) as log:
        log.create_array("wide", 2, int), log.create_array("x", 2, int, store_as="i1")
        probe = log.probe({"wide": source, "x": source})
        with capturing(stream) as graph:
            for value in values:
                gpu.assign(source, value, stream)
                probe.sample(stream)
        with probe.replay(stream):
            graph.launch(stream)
    assert read(path, "x").tolist() == [[1, 50], [2, 100]] and len(read(path, "wide")) == 4


def test_arrays_that_step_together_take_no_row_if_one_refuses(path):
    with logger(path) as log:
        log.create_spikes("s", 1), log.create_spikes("t", 1)
        log.create_array("x", 1, int, store_as="i1")
        arrays = recorder_of(log).appenders
        for bad in ({"t": [[1], [-1]]}, {"x": [[1], [300]]}):
            with pytest.raises(ValueError, match=f"{next(iter(bad))}: a "):
                extend_together({arrays[n]: bad.get(n, [[1], [1]]) for n in "stx"})
        assert [log[name].steps for name in "stx"] == [0, 0, 0]


def test_a_tuple_whose_float_does_not_fit_its_field_is_refused(path):
    with logger(path) as log:
        table = log.create_table("t", [("a", "f2"), ("b", "f4", 2)])
        for record in ((7e4, (1, 2)), (1, (1, 1e39))):
            with pytest.raises(ValueError, match="does not fit the fields"):
                table.append(record)
        table.append((np.inf, (0.1, np.nan)))
    assert read(path, "t")["a"].tolist() == [np.inf]


def test_a_populations_array_ends_before_that_step_and_is_never_misdated(backend, path):
    cells = gpulog.HodgkinHuxley(1, DT, device=backend.device)
    with logger(path) as log:
        cells.record(log, "x", ["I"], store_as="f2")
        cells.record(log, "x", ["spikes"])
        for stimulus in ([[1], [2], [7e4], [4]], [[5]] * 4):
            with pytest.raises((ValueError, gpulog.WriteError), match="ends before that step"):
                cells.run(4, stimulus)
                log.flush()
        assert log["x/spikes"].steps >= 4
    assert read(path, "x/I").tolist() == [[1], [2]]
