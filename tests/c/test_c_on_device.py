"""The C interface on a GPU, and the examples."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import standin
from c_calls import DEVICE_ROWS, FOREVER, SAMPLES, WIDTH, Job, refused
from probing import Simulator
from standin.libraries import capturing, gpu
from support import DT, ROOT, counts_of, example, logger, ramp, read, read_stock

import gpulog

equal = np.testing.assert_array_equal
SOURCES = {"cpu": ROOT / "examples/c_simulator.c", "cuda": ROOT / "examples/cuda_simulator.cu"}


def test_rows_at_any_address_are_read_in_the_order_of_their_streams(c, cuda, path):
    rows, counts = ramp(40, 6), np.random.default_rng(0).integers(0, 3, (40, 6), "u1")
    arrays = {
        "plain": ({}, rows),
        "some": ({"select": [4, 1], "every": 3}, rows[2::3, [4, 1]]),
        "sums": ({"every": 10, "over": "sum"}, rows.reshape(4, 10, 6).sum(axis=1)),
    }
    source, fired, streams = cuda.array(rows), cuda.array(counts), [cuda.stream(), cuda.stream()]
    targets = [cuda.array(np.zeros(6)), cuda.array(np.zeros(7))[1:]]
    with logger(path, buffer_bytes=1 << 15) as log:
        logs = [log.create_array(name, 6, **own) for name, (own, _) in arrays.items()]
        for array in [*logs, spikes := log.create_spikes("s", 6)]:
            array.prepare_device()
        for step in range(40):
            target, stream = targets[step % 2], streams[step % 2]
            cuda.assign(target, source[step], stream)
            for array in logs:
                if step == 20:
                    array.append(target, stream)
                else:
                    c.append_device(array, target, 48, stream)
            c.append_device(spikes, fired[step], 6, stream)
    for name, (_, expected) in arrays.items():
        equal(read(path, name), expected)
    with gpulog.open(path) as recording:
        equal(counts_of(recording["s"]), counts)


def test_lists_of_indices_have_their_counts_on_the_gpu(c, cuda, path):
    lists = np.random.default_rng(1).integers(0, 90, (6, 200), "i4")
    counts = np.int32([3, 0, 100, 200, 0, 7])
    indices, numbers = cuda.array(lists), cuda.array(counts)
    with logger(path) as log:
        (spikes := log.create_spikes("s", 90)).prepare_device()
        for step, capacity in enumerate([5, 0, 150, 200, 200, 7]):
            given = indices[step] if capacity else None
            c.append_indices_device(spikes, given, numbers[step:], capacity, None)
        c.append_indices_device(spikes, indices, numbers, 2, None)  # a count beyond the capacity
        with pytest.raises(gpulog.WriteError, match="count"):
            log.flush()
        with refused("count"):
            c.append_indices(spikes, None, 0)
    expected = [np.bincount(own[:n], minlength=90) for own, n in zip(lists, counts, strict=True)]
    with gpulog.open(path) as recording:
        equal(counts_of(recording["s"]), expected)


def test_a_wrong_address_is_refused_before_a_kernel_reads_it(c, cuda, path):
    row, stream = cuda.array(np.zeros(4)), cuda.stream()
    with logger(path) as log:
        V, spikes = log.create_array("V", 3, select=[1], batch=1), log.create_spikes("s", 3)
        V.prepare_device()
        spikes.prepare_device()
        for text, call, *arguments in [
            ("V: the row is not in the memory of the CUDA", c.append_device, V, np.ones(3), 24),
            ("V: the row must lie at a multiple of 8 bytes", c.append_device, V, row.ptr + 1, 24),
            ("V: the row is a null pointer", c.append_device, V, None, 24),
            ("V: a row has 24 bytes, not 32", c.append_device, V, row, 32),
            ("s: the count is a null", c.append_indices_device, spikes, row, None, 1),
            ("s: the count is not in", c.append_indices_device, spikes, row, np.int32([1]), 1),
            ("s: the list of indices is not in", c.append_indices_device, spikes, 64, row, 1),
            ("s: capacity must be from 0", c.append_indices_device, spikes, row, row, -1),
            ("needs buffer_bytes=", c.append_indices_device, spikes, row, row, 1 << 30),
        ]:
            with refused(text):
                call(*arguments, stream)
        with capturing(stream), refused("cannot be used during CUDA graph capture"):
            c.append_device(V, row, 24, stream)
        log.create_array("wider", 1, batch=2).prepare_device()
        with log.trial({"digit": [1]}), refused("logs the whole batch"):
            c.append_device(log["wider"], row, 8, stream)
        assert (V.steps, spikes.steps) == (0, 0)


def test_no_call_waits_for_a_busy_gpu(c, driver, path):
    row, count = gpu.array(np.ones(3)), gpu.array(np.int32([0]))
    with logger(path, flush_interval=60) as log:
        V, spikes = log.create_array("V", 3), log.create_spikes("s", 3)
        V.prepare_device()
        spikes.prepare_device()
        probe = log.probe({"V": row}).handle
        driver.set("held", True)
        waits = driver.count("own_waits")
        for _ in range(100):
            c.append_device(V, row, 24, None)
            c.append_indices_device(spikes, row, count, 3, None)
            c.sample(probe, None)
        assert driver.count("own_waits") == waits
        driver.set("held", False)
    assert read(path, "V").shape == (200, 3)


def test_threads_without_a_context_log_while_another_holds_the_gil(c, cuda, path):
    row = cuda.array(np.arange(float(WIDTH)))
    with logger(path, buffer_bytes=1 << 15) as log:
        V = log.create_array("V", WIDTH)
        for _ in range(40):  # sources that only Python may let go of
            V.append(row.copy())
        V.prepare_device()
        jobs = [
            Job(V.handle, DEVICE_ROWS, 300, row.ptr),
            Job(log.probe({"V": row}).handle, SAMPLES, 300),
        ]
        assert [job.error for job in c.run_in_threads(jobs * 2, holding_gil=True)] == [b""] * 4
    equal(read(path, "V"), [np.arange(WIDTH)] * 1240)


def test_a_failed_gpu_is_an_error_also_while_python_cannot_run(c, driver, path):
    row, log = gpu.array(np.ones(WIDTH)), logger(path, buffer_bytes=1 << 15)
    (V := log.create_array("V", WIDTH)).prepare_device()
    driver.set("fault", 700)
    (job,) = c.run_in_threads([Job(V.handle, DEVICE_ROWS, FOREVER, row.ptr)], holding_gil=True)
    assert b"CUDA error 700" in job.error
    with pytest.raises(gpulog.WriteError, match="could not leave the GPU"):
        log.close()
    driver.take_fault()


def test_a_graph_that_c_has_captured_is_replayed_and_watched(c, cuda, path):
    arrays = {"V": {}, "V_every": {"every": 7}, "spikes": None}
    with logger(path) as log:
        simulator = Simulator(cuda, log, arrays)
        handle = simulator.probe.handle
        simulator.probe.sample = lambda stream: c.sample(handle, stream)
        simulator.sample_many(3)
        simulator.replay(graph := simulator.capture(5), 4)
        graph.launch(simulator.stream)
        with pytest.raises(gpulog.WriteError, match="5 captured samples ran and were not logged"):
            log.flush()
    simulator.check(path, 23)


def _leaky_neurons(steps):
    drive, v, voltages, fired = np.linspace(10, 40, 1000), np.zeros(1000), [], []
    for _ in range(steps):
        v = v + DT / 0.02 * (drive - v)
        fired.append(v > 15)
        voltages.append(v := np.where(fired[-1], 0, v))
    return voltages, fired


@pytest.mark.cuda_in_children
def test_the_examples_alone_and_from_several_threads(backend, tmp_path, path):
    example("c_driver.py", SOURCES[backend.device], cwd=tmp_path)
    simulate = ctypes.CDLL(tmp_path / "simulator.so").simulate
    simulate.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_double
    simulate.restype = ctypes.c_char_p
    with logger(path, buffer_bytes=1 << 20) as log, ThreadPoolExecutor(3) as pool:
        pairs = [
            (log.create_array(f"{n}/V", 1000), log.create_spikes(f"{n}/spikes", 1000))
            for n in "abc"
        ]
        for array in sum(pairs, ()) if backend.device == "cuda" else ():
            array.prepare_device()
        runs = [pool.submit(simulate, V.handle, spikes.handle, 300, DT) for V, spikes in pairs]
        assert [run.result() for run in runs] == [None] * 3
    assert simulate(pairs[0][0].handle, None, 1, DT).endswith(b"is closed")
    for file, groups, steps in [(tmp_path / "lamina.h5", ["lamina"], 2000), (path, "abc", 300)]:
        voltages, fired = _leaky_neurons(steps)
        for group in groups:
            np.testing.assert_allclose(read_stock(file, f"{group}/V"), voltages, rtol=1e-12)
            with gpulog.open(file) as recording:
                equal(counts_of(recording[f"{group}/spikes"]), fired)


def test_the_cuda_example_compiles_with_nvidias_compiler(driver, tmp_path):
    options = ["-c", "-Werror=all-warnings", "--default-stream=per-thread"]
    command = [standin.real_nvcc(), *options, f"-I{gpulog.get_include()}", SOURCES["cuda"]]
    subprocess.run(command, cwd=tmp_path, check=True)
