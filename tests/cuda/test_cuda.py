"""What only the CUDA path has: traffic, waits, contexts, and proof that the stand-in can tell."""

import contextlib
import ctypes
import functools
import gc
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from backends import CudaBackend, Exported
from standin.libraries import capturing
from support import DT, counts_of, logger, python, ramp, read

import gpulog
from gpulog.cuda import compiler, context, nvcc, nvrtc
from gpulog.cuda import driver as calls
from gpulog.cuda.arrays import DeviceArray
from gpulog.logger import device_buffer
from gpulog.neurons import engines

equal = np.testing.assert_array_equal
gpu = CudaBackend()


@contextlib.contextmanager
def counting(driver, *names):
    used = {name: driver.count(name) for name in names}
    yield used
    used.update({name: driver.count(name) - before for name, before in used.items()})


def test_1000_steps_make_a_handful_of_transfers_and_never_wait(driver, path):
    driver.set("others_first", True)  # or the stand-in has each signal looked for three times
    row, stream = gpu.array(np.ones(1000)), gpu.stream()
    with (
        counting(driver, "cuMemcpyDtoHAsync_v2") as run,
        logger(path, buffer_bytes=32 << 20, flush_interval=60) as log,
    ):
        v = log.create_array("V", 1000)
        driver.set("held", True)  # the GPU finishes nothing
        with counting(driver, "own_waits", "own_calls", "cuLaunchKernel") as steps:
            for _ in range(1000):
                v.append(row, stream)
        driver.set("held", False)
    assert (steps["own_waits"], steps["cuLaunchKernel"]) == (0, 1000)
    assert steps["own_calls"] < 2300
    assert run["cuMemcpyDtoHAsync_v2"] <= 10
    equal(read(path, "V"), np.ones((1000, 1000)))


def test_device_memory_is_constant_and_all_is_given_back(driver, path):
    rows = gpu.array(ramp(128, 1024))  # as large as the buffer
    gc.collect()
    with (
        counting(driver, "device_bytes", "pinned_bytes", "events") as left,
        logger(path, buffer_bytes=1 << 20) as log,
    ):
        v, seen = log.create_array("V", 1024), []
        for _ in range(100):
            v.extend(rows)
            seen.append((driver.count("device_bytes"), path.stat().st_size))
    memory, sizes = zip(*seen, strict=True)
    assert len(set(memory)) == 1 and sizes[-1] > 90 << 20
    assert set(left.values()) == {0}


@pytest.mark.parametrize(
    ("options", "kept_bytes"),
    [
        ({"select": range(0, 5000, 100)}, 50 * 8),
        ({"store_as": "float32"}, 5000 * 4 + 8),  # and the word that tells of an overflow
        ({"reduce": "mean"}, 8),
        ({"select": [1, 2], "reduce": [1, 2], "store_as": "float32"}, 4 + 8),
    ],
)
def test_only_what_is_kept_crosses_the_bus_in_one_launch_a_row(
    driver, path, options, kept_bytes, monkeypatch
):
    monkeypatch.setattr(device_buffer, "USES_SIGNALS", False)  # whose flags would count too
    row = gpu.array(np.ones(5000))
    with counting(driver, "bytes_to_host") as run, logger(path) as log:
        v = log.create_array("V", 5000, every=10, **options)
        for _ in range(10):
            v.append(row)
        with counting(driver, "own_calls", "cuCtxGetCurrent", "cuStreamIsCapturing") as skipped:
            for _ in range(9):
                v.append(row)
        with counting(driver, "cuLaunchKernel") as kept:
            for _ in range(31):
                v.append(row)
    assert (*skipped.values(), kept["cuLaunchKernel"]) == (18, 9, 9, 4)
    assert run["bytes_to_host"] == 5 * kept_bytes


def test_a_spike_takes_one_bit_a_neuron_and_step(driver, path):
    counts = (np.random.default_rng(0).random((100, 6400)) < 0.01).astype(np.int32)
    source = gpu.array(counts)
    with counting(driver, "bytes_to_host") as run, logger(path) as log:
        log.create_spikes("s", 6400).extend(source)
    assert run["bytes_to_host"] < 1.01 * counts.size / 8


def test_rows_arrive_where_the_ring_cannot_be_pinned(driver, path):
    driver.set("refuse_pinning", True)
    with logger(path) as log:
        log.create_array("V", 300).extend(gpu.array(ramp(900, 300)))
    equal(read(path, "V"), ramp(900, 300))


def test_wide_rows_take_one_transfer_for_each_chunk_and_no_kernel(driver, path):
    rows, names = gpu.array(ramp(20, 3000)), ("cuMemcpy2DAsync_v2", "cuLaunchKernel")
    with counting(driver, *names, "bytes_to_host") as run, logger(path) as log:
        log.create_array("V", 3000, chunkshape=(10, 1100)).extend(rows)
    assert list(run.values()) == [6, 0, rows.nbytes]
    equal(read(path, "V"), ramp(20, 3000))


class Holder:
    def __init__(self, **attributes):
        self.__dict__.update(attributes)


@pytest.mark.parametrize(
    "name_it",
    [
        lambda row, stream: (row, stream.handle),
        lambda row, stream: (row, Holder(ptr=stream.handle)),
        lambda row, stream: (row, Holder(cuda_stream=stream.handle)),
        lambda row, stream: (row, Holder(handle=ctypes.c_void_p(stream.handle))),
        lambda row, stream: (row, Holder(__cuda_stream__=lambda: (0, stream.handle))),
        lambda row, stream: (Exported(row, stream=stream.handle, strides=None), None),
    ],
    ids=["integer", "cupy", "torch", "numba", "protocol", "interface"],
)
def test_every_way_to_name_a_stream(cuda, path, name_it):
    source, live, stream = cuda.array(ramp(20, 4)), cuda.array(np.zeros(4)), cuda.stream()
    with logger(path) as log:
        v = log.create_array("V", 4)
        for step in range(20):
            cuda.assign(live, source[step], stream)
            v.append(*name_it(live, stream))
    equal(read(path, "V"), ramp(20, 4))


def test_each_thread_has_its_own_per_thread_stream(cuda, path):
    rows, per_thread_stream = [cuda.array(row) for row in ramp(3, 4)], 2
    with logger(path) as log:
        v, turns = log.create_array("V", 4), threading.Barrier(3, timeout=30)

        def work(own):
            for turn in range(3):
                if turn == own:
                    v.append(rows[own], per_thread_stream)
                turns.wait()

        threads = [threading.Thread(target=work, args=[own]) for own in (1, 2)]
        for thread in threads:
            thread.start()
        work(0)
    equal(read(path, "V"), ramp(3, 4))


def test_appending_during_graph_capture_raises(cuda, path):
    library, stream, row = ctypes.CDLL("libcuda.so.1"), cuda.stream(), cuda.array(np.ones(2))
    handle, graph = ctypes.c_void_p(stream.handle), ctypes.c_void_p()
    with logger(path) as log:
        v = log.create_array("V", 2, every=2)
        for _ in range(4):  # before the buffer exists, and on steps that are kept and that are not
            assert library.cuStreamBeginCapture_v2(handle, 0) == 0
            with pytest.raises(RuntimeError, match=r"V: .*graph capture.*log\.probe"):
                v.append(row, stream)
            assert library.cuStreamEndCapture(handle, ctypes.byref(graph)) == 0
            v.append(row, stream)
    assert len(read(path, "V")) == 2


def test_a_logger_serves_one_context_and_leaves_it_current(cuda, cuda_context, path):
    with logger(path) as log:
        v = log.create_array("V", 2)
        v.append(cuda.array(np.ones(2)))
        other = cuda_context.get_device().make_context()
        with pytest.raises(ValueError, match="another CUDA context"):
            v.append(cuda.array(np.ones(2)))
        assert calls.query("cuCtxGetCurrent") == other.handle
        gc.collect()
        other.pop()
    assert calls.query("cuCtxGetCurrent") == cuda_context.handle


def test_a_fault_on_the_gpu_is_raised_and_the_rows_before_it_are_kept(driver, path):
    row, log = gpu.array(np.ones(2)), logger(path)
    v, probe = log.create_array("V", 2), log.probe({"V": row})
    with capturing(stream := gpu.stream()):
        probe.sample(stream)
    v.append(row)
    log.flush()
    driver.set("fault", 700)
    v.append(row)
    for late in (log.flush, lambda: v.append(row), probe.sample, log.close):
        with pytest.raises(gpulog.WriteError, match=r"could not leave the GPU.*700"):
            late()
    assert driver.take_fault() == 700
    equal(read(path, "V"), [[1, 1]])


def test_a_stream_that_the_driver_refuses_costs_only_that_call(driver, path):
    row, handle = gpu.array(np.ones(2)), calls.query("cuStreamCreate", 1)
    with logger(path) as log:
        (v := log.create_array("V", 2)).append(row)
        calls.call("cuStreamDestroy_v2", handle)
        with pytest.raises(calls.CudaError, match="cuStreamIsCapturing failed"):
            v.append(row, handle)
        v.append(row)
    equal(read(path, "V"), np.ones((2, 2)))


def test_a_population_runs_on_the_gpu_that_is_named(driver, path):
    cells = gpulog.HodgkinHuxley(3, DT, device="cuda:1")
    with logger(path) as log:
        cells.record(log, "soma", "V")
        cells.run(5, 10.0)
    assert cells.device == "cuda:1"
    equal(read(path, "soma/V")[-1], cells["V"])
    with pytest.raises(RuntimeError, match="no cuda:7"):
        gpulog.HodgkinHuxley(3, DT, device="cuda:7")


def test_cuda_never_falls_back_and_auto_says_why_it_does(cuda, monkeypatch):
    def missing():
        raise calls.CudaError("nvcc was not found")

    monkeypatch.setattr(nvcc, "find_nvcc", missing)
    monkeypatch.setattr(nvrtc, "installed", list)
    compiler._module.cache_clear()
    with pytest.raises(RuntimeError, match="nvcc was not found"):
        gpulog.HodgkinHuxley(1, DT, device="cuda")
    with pytest.warns(RuntimeWarning, match="nvcc was not found"):
        assert gpulog.HodgkinHuxley(1, DT).device == "cpu"


def test_without_a_gpu_auto_is_the_cpu_and_silent(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = python("import gpulog; print(gpulog.HodgkinHuxley(1, 1e-4).device)")
    assert (done.stdout, done.stderr) == ("cpu\n", "")


def test_the_standin_poisons_memory_and_faults_the_host(driver):
    from pycuda import gpuarray
    from pycuda.compiler import SourceModule

    assert np.isnan(gpuarray.empty(5, float).get()).all()
    start = (
        "import ctypes, numpy, pycuda.autoinit, pycuda.gpuarray as g; a = g.to_gpu(numpy.ones(9))\n"
    )
    assert python(start + "ctypes.string_at(a.ptr, 8)").returncode == -11
    freed, target = gpu.array(np.ones(3)), gpu.array(np.zeros(3))
    address = np.uintp(freed.ptr)
    freed.gpudata.free()
    source = "__global__ void copy(double* to, double* of) { to[threadIdx.x] = of[threadIdx.x]; }"
    SourceModule(source).get_function("copy")(target, address, block=(3, 1, 1))
    assert np.isnan(gpu.get(target)).all()


def every_hand_over_is_right(path):
    """A driver's kernel, a sum, spikes and a population, all on streams that nothing orders."""
    rows, stream = ramp(64, 6), gpu.stream()
    source, live, fired = gpu.array(rows), gpu.array(np.zeros(6)), gpu.array(rows % 5 == 0)
    cells, alone = (gpulog.HodgkinHuxley(2, DT, device="cuda") for _ in range(2))
    with (
        contextlib.suppress(gpulog.WriteError),
        logger(path, mode="w", buffer_bytes=1 << 18) as log,
    ):
        plain = log.create_array("plain", 6, chunkshape=(8, 6))
        chosen, spikes = (
            log.create_array("chosen", 6, reduce=[0, 1, 0, 0, 2, 0]),
            log.create_spikes("s", 6),
        )
        for step in range(64):
            gpu.assign(live, source[step], stream)
            plain.append(live, stream)
            chosen.append(live, stream)
            spikes.append(fired[step], stream)
    reused = np.full(2, 5.0)
    cells.run(10, reused, stream=gpu.stream())
    reused[:] = 0
    alone.run(10, 5.0)
    for current in (10.0, 0.0, 30.0):
        cells.run(10, current, stream=gpu.stream())
        alone.run(10, current)
    with gpulog.open(path) as recording:
        return (
            np.array_equal(recording["plain"], rows)
            and np.array_equal(recording["chosen"], rows[:, [1]] + 2 * rows[:, [4]])
            and np.array_equal(counts_of(recording["s"]), rows % 5 == 0)
            and np.array_equal(cells["V"], alone["V"])
        )


def without(entry_point):
    def plant(monkeypatch, driver):
        monkeypatch.setattr(device_buffer, "USES_SIGNALS", False)  # or none would ever be seen
        driver.ignore(entry_point)

    return plant


def snapshot_on_another_stream(monkeypatch, _):
    monkeypatch.setattr(DeviceArray, "stream_for", lambda *_: None)


def run_without_a_wait(monkeypatch, _):
    skipping = lambda name, *a: name == "cuStreamWaitEvent" or calls.call(name, *a)  # noqa: E731
    monkeypatch.setattr(engines, "call", skipping)


def weights_without_a_wait(monkeypatch, _):
    copy = functools.partial(calls.call, "cuMemcpyHtoDAsync_v2")
    monkeypatch.setattr(
        context, "driver", SimpleNamespace(**vars(calls) | {"copy_to_device": copy})
    )


def upload_without_a_wait(monkeypatch, _):
    sources = []  # kept, or the stand-in would read freed memory

    def upload(self, target, values):
        sources.append(np.ascontiguousarray(np.broadcast_to(values, target.shape), target.dtype))
        copy = target.pointer, sources[-1].ctypes.data, sources[-1].nbytes, self._stream
        calls.call("cuMemcpyHtoDAsync_v2", *copy)

    monkeypatch.setattr(engines.CudaEngine, "upload", upload)


BUGS = {
    "the snapshot does not follow the caller's kernel": snapshot_on_another_stream,
    "no event marks the snapshot": without("cuEventRecord"),
    "the transfer does not wait for the snapshot": without("cuStreamWaitEvent"),
    "the writer and the next block do not wait for the transfer": without("cuEventSynchronize"),
    "the sum does not wait for its weights": weights_without_a_wait,
    "an upload's source is reused before its transfer": upload_without_a_wait,
    "a run does not wait for the run before": run_without_a_wait,
}


@pytest.mark.parametrize("bug", [None, *BUGS])
def test_the_standin_catches_a_missing_wait_at_each_hand_over(driver, path, monkeypatch, bug):
    from pycuda import driver as pycuda

    verdicts = []
    for others_first in (False, True):
        if bug:
            BUGS[bug](monkeypatch, driver)
        driver.set("others_first", others_first)
        is_right = False
        with contextlib.suppress(calls.CudaError, pycuda.Error):  # after a fault
            is_right = every_hand_over_is_right(path)
        verdicts.append(not driver.take_fault() and is_right)
    assert all(verdicts) == (bug is None)


def test_the_standin_shuffles_threads_and_faults_on_foreign_or_freed_memory(driver, cuda_context):
    from pycuda import driver as pycuda
    from pycuda.compiler import SourceModule

    source = (
        "__global__ void turns(int* order) { order[++order[0]] = blockIdx.x * 8 + threadIdx.x; }"
    )
    kernel, orders = SourceModule(source).get_function("turns"), set()
    for _ in range(5):
        kernel(order := gpu.array(np.zeros(33, "i4")), block=(8, 1, 1), grid=(4, 1))
        orders.add(tuple(gpu.get(order)[1:]))
    assert len(orders) == 5 and all(sorted(order) == list(range(32)) for order in orders)
    other = pycuda.Device(1).make_context()
    elsewhere = gpu.array(np.zeros(2, "i4"))
    other.pop()
    kernel(elsewhere, block=(1, 1, 1))
    assert driver.take_fault() == 700
    kernel(gpu.array(np.zeros(2, "i4")), block=(1, 1, 1))
    assert driver.take_fault() == 700


def test_the_standin_has_barriers_and_votes_and_notices_one_that_is_missing(driver):
    from pycuda.compiler import SourceModule

    source = """
        __global__ void reverse(int* values, int waits) {
            __shared__ int all[64];
            all[threadIdx.x] = values[threadIdx.x];
            if (waits) __syncthreads();
            values[threadIdx.x] = all[63 - threadIdx.x];
        }
        __global__ void vote(unsigned* votes, int voters) {
            if (threadIdx.x < voters)
                votes[threadIdx.x / 32] = __ballot_sync(~0u, threadIdx.x % 3 == 0);
        }
    """
    reverse, vote = map(SourceModule(source).get_function, ("reverse", "vote"))
    for waits in (0, 1):
        reverse(values := gpu.array(np.arange(64, dtype="i4")), np.int32(waits), block=(64, 1, 1))
        assert np.array_equal(gpu.get(values), np.arange(64)[::-1]) == waits
    vote(votes := gpu.array(np.zeros(2, "u4")), np.int32(64), block=(64, 1, 1))
    equal(gpu.get(votes), np.packbits(np.arange(64) % 3 == 0, bitorder="little").view("u4"))
    vote(votes, np.int32(40), block=(64, 1, 1))
    assert driver.take_fault() == 719


def test_the_standin_replays_a_capture_with_the_arguments_that_it_had(driver):
    from pycuda.compiler import SourceModule

    add = SourceModule("__global__ void add(int* to, int n) { *to += n; }").get_function("add")
    total, stream, amount = gpu.array(np.zeros(1, "i4")), gpu.stream(), np.array(1, "i4")
    with capturing(stream) as graph:
        for _ in range(3):
            add(total, amount[()], block=(1, 1, 1), stream=stream)
            amount *= 10
    assert gpu.get(total) == 0
    graph.launch(stream)
    graph.launch(None)
    assert gpu.get(total) == 222


@pytest.mark.parametrize("forbidden", ["allocate", "wait", "wait for all", "query an event"])
def test_the_standin_breaks_a_capture_where_cuda_does(driver, forbidden):
    from pycuda import driver as pycuda

    stream, event = gpu.stream(), pycuda.Event()
    work = {
        "allocate": lambda: pycuda.mem_alloc(8),
        "wait": stream.synchronize,
        "wait for all": pycuda.Context.synchronize,
        "query an event": lambda: event.record(stream).query(),
    }
    with (
        pytest.raises(AssertionError, match="the capture was broken"),
        capturing(stream),
        pytest.raises(pycuda.Error),
    ):
        work[forbidden]()
