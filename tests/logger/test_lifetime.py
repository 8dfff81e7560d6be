"""A logger is closed when nobody can reach it any more, and no sooner."""

import gc
import threading

import numpy as np
import pytest
from support import DT, journal_of, logger, ramp, read, read_stock, wait_until

import gpulog

equal = np.testing.assert_array_equal


def test_a_logger_that_is_dropped_is_closed_with_all_its_rows(backend, path):
    logger(path).create_array("V", 3).extend(backend.array(ramp(5, 3)))
    gc.collect()
    assert not journal_of(path).exists()
    equal(read_stock(path, "V"), ramp(5, 3))


def test_a_cell_can_be_run_again_although_its_garbage_is_not_yet_collected(path):
    gc.disable()
    try:
        for count in (2, 3):
            cycle = [logger(path, mode="w")]
            cycle[0].create_array("V", 3).extend(ramp(count, 3))
            cycle.append(cycle)
            del cycle
    finally:
        gc.enable()
    logger(path, mode="a").close()
    equal(read_stock(path, "V"), ramp(3, 3))


def test_a_logger_may_be_dropped_in_another_thread(path):
    (thread := threading.Thread(target=lambda: logger(path).write("x", 1))).start()
    thread.join()
    wait_until(lambda: not journal_of(path).exists())
    assert read(path, "x") == 1


def array_of(log):
    array = log.create_array("a/I", 1)
    return lambda: array.append(np.ones(1))


def append_of(log):
    append = log.create_array("a/I", 1).append
    return lambda: append(np.ones(1))


def sample_of(log):
    log.create_array("a/I", 1)
    return log.probe({"a/I": np.ones(1)}).sample


def neurons_of(log):
    cells = gpulog.HodgkinHuxley(1, DT, device="cpu")
    cells.record(log, "a", ["I"])
    return lambda: cells.run(1, 1.0)


@pytest.mark.parametrize("holder", [array_of, append_of, sample_of, neurons_of])
def test_whatever_can_still_log_keeps_it_open(path, holder):
    step = holder(logger(path))
    gc.collect()
    step()
    with pytest.raises(OSError, match="in use by another Logger"):
        logger(path, mode="w")
    del step
    gc.collect()
    equal(read_stock(path, "a/I"), [[1]])
    assert not journal_of(path).exists()
