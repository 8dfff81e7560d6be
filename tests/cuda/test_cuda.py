"""What only the CUDA path has: traffic, waits, contexts, and proof that the stand-in can tell."""

import contextlib
import ctypes
import functools
import gc
import re
import subprocess
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import standin
from backends import CudaBackend, Exported
from support import DT, ROOT, counts_of, logger, python, ramp, read, wait_until

import gpulog
from gpulog.cuda import compiler, context
from gpulog.cuda import driver as calls
from gpulog.logger import device_buffer, downloader, packers
from gpulog.neurons import engines

equal = np.testing.assert_array_equal
gpu = CudaBackend()


@contextlib.contextmanager
def counting(driver, *names):
    used = {name: driver.count(name) for name in names}
    yield used
    used.update({name: driver.count(name) - before for name, before in used.items()})


def test_1000_steps_make_a_handful_of_transfers_and_never_wait(driver, path):
    row, stream = gpu.array(np.ones(1000)), gpu.stream()
    with (
        counting(driver, "cuMemcpyDtoHAsync_v2") as run,
        logger(path, buffer_bytes=32 << 20, flush_interval=60) as log,
    ):
        v = log.create_array("V", 1000)
        driver.set("held", True)  # the GPU finishes nothing
        with counting(driver, "own_waits", "own_calls", "cuMemcpyDtoDAsync_v2") as steps:
            for _ in range(1000):
                v.append(row, stream)
        driver.set("held", False)
    assert (steps["own_waits"], steps["cuMemcpyDtoDAsync_v2"]) == (0, 1000)
    assert steps["own_calls"] < 5100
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
        ({"store_as": "float32"}, 5000 * 4),
        ({"reduce": "mean"}, 8),
        ({"select": [1, 2], "reduce": [1, 2], "store_as": "float32"}, 4),
    ],
)
def test_only_what_is_kept_crosses_the_bus_in_one_launch_a_row(driver, path, options, kept_bytes):
    row = gpu.array(np.ones(5000))
    with counting(driver, "bytes_to_host") as run, logger(path) as log:
        v = log.create_array("V", 5000, every=10, **options)
        with counting(driver, "own_calls") as skipped:
            for _ in range(9):
                v.append(row)
        with counting(driver, "cuLaunchKernel") as kept:
            for _ in range(41):
                v.append(row)
    assert (skipped["own_calls"], kept["cuLaunchKernel"]) == (0, 5)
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


@pytest.mark.parametrize("chunk", [None, (50, 700), (7, 1300)])
def test_a_block_and_a_row_may_span_pinned_pieces(cuda, path, monkeypatch, chunk):
    monkeypatch.setattr(downloader, "PIN_BYTES", 1 << 13)
    with logger(path) as log:
        log.create_array("V", 3000, chunkshape=chunk).extend(cuda.array(ramp(90, 3000)))
    equal(read(path, "V"), ramp(90, 3000))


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
        v = log.create_array("V", 2)
        for _ in range(2):  # before and after the staging exists
            assert library.cuStreamBeginCapture_v2(handle, 0) == 0
            with pytest.raises(RuntimeError, match="graph capture"):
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

    monkeypatch.setattr(compiler, "find_nvcc", missing)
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

    assert np.isnan(gpuarray.empty(5, float).get()).all()
    start = (
        "import ctypes, numpy, pycuda.autoinit, pycuda.gpuarray as g; a = g.to_gpu(numpy.ones(9))\n"
    )
    assert python(start + "ctypes.string_at(a.ptr, 8)").returncode == -11
    freed, target = gpu.array(np.ones(3)), gpu.array(np.zeros(3))
    view = Exported(freed, strides=(8,))
    freed.gpudata.free()
    job = [
        view.__cuda_array_interface__["data"][0],
        1,
        0,
        0,
        3,
        8,
        1,
        *[1] * 8,
        *[0] * 9,
        3,
        target.ptr,
        0,
        0,
        0,
    ]
    kernel = compiler.Kernel(
        context.Context(), "device/gather.cu", "gather", GATHER=1, GIVEN="double", KEPT="double"
    )
    kernel.launch(np.array(job).tobytes(), 3, 1)
    assert np.isnan(gpu.get(target)).all()


def every_hand_over_is_right(path):
    """A driver's kernel, selection, spikes and a population, all on streams that nothing orders."""
    rows, stream = ramp(64, 6), gpu.stream()
    source, live, fired = gpu.array(rows), gpu.array(np.zeros(6)), gpu.array(rows % 5 == 0)
    cells, alone = (gpulog.HodgkinHuxley(2, DT, device="cuda") for _ in range(2))
    with (
        contextlib.suppress(gpulog.WriteError),
        logger(path, mode="w", buffer_bytes=1 << 18) as log,
    ):
        plain = log.create_array("plain", 6, chunkshape=(8, 6))
        chosen, spikes = log.create_array("chosen", 6, select=[4, 1]), log.create_spikes("s", 6)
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
            and np.array_equal(recording["chosen"], rows[:, [4, 1]])
            and np.array_equal(counts_of(recording["s"]), rows % 5 == 0)
            and np.array_equal(cells["V"], alone["V"])
        )


def without(module, function):
    def plant(monkeypatch):
        monkeypatch.setattr(
            module, "call", lambda name, *a: name == function or calls.call(name, *a)
        )

    return plant


def snapshot_on_another_stream(monkeypatch):
    pack = packers.Packer.pack
    monkeypatch.setattr(
        packers.Packer,
        "pack",
        lambda self, rows, block, _: pack(self, rows, block, self.buffer.downloader.stream),
    )


def block_reused_before_its_transfer(monkeypatch):
    opened, ship = device_buffer.DeviceBuffer._open_block, device_buffer.DeviceBuffer._ship

    def always_in_one_place(self, packer, first_row):
        block = opened(self, packer, first_row)
        if packer.name == "plain":
            block.pointer = self._memory.pointer + self.budget - 1024
        return block

    def only_at_close(self, block):  # a prompt thread would hide the bug
        wait_until(lambda: self._is_closing)
        ship(self, block)

    monkeypatch.setattr(device_buffer.DeviceBuffer, "_open_block", always_in_one_place)
    monkeypatch.setattr(device_buffer.DeviceBuffer, "_ship", only_at_close)


def indices_without_a_wait(monkeypatch):
    copy = functools.partial(calls.call, "cuMemcpyHtoDAsync_v2")
    monkeypatch.setattr(
        context, "driver", SimpleNamespace(**vars(calls) | {"copy_to_device": copy})
    )


def upload_without_a_wait(monkeypatch):
    sources = []  # kept, or the stand-in would read freed memory

    def upload(self, target, values):
        sources.append(np.ascontiguousarray(np.broadcast_to(values, target.shape), target.dtype))
        copy = target.pointer, sources[-1].ctypes.data, sources[-1].nbytes, self._stream
        calls.call("cuMemcpyHtoDAsync_v2", *copy)

    monkeypatch.setattr(engines.CudaEngine, "upload", upload)


BUGS = {
    "the snapshot does not follow the caller's kernel": snapshot_on_another_stream,
    "no event marks the snapshot": without(device_buffer, "cuEventRecord"),
    "the transfer does not wait for the snapshot": without(downloader, "cuStreamWaitEvent"),
    "the writer does not wait for the transfer": without(downloader, "cuEventSynchronize"),
    "a block is reused before its transfer": block_reused_before_its_transfer,
    "the gather does not wait for its indices": indices_without_a_wait,
    "an upload's source is reused before its transfer": upload_without_a_wait,
    "a run does not wait for the run before": without(engines, "cuStreamWaitEvent"),
}


@pytest.mark.parametrize("bug", [None, *BUGS])
def test_the_standin_catches_a_missing_wait_at_each_hand_over(driver, path, monkeypatch, bug):
    if bug:
        BUGS[bug](monkeypatch)
    verdicts = []
    for others_first in (False, True):
        driver.set("others_first", others_first)
        verdicts.append(every_hand_over_is_right(path))
    assert all(verdicts) == (bug is None)


KERNELS = [
    *(
        ("models/neurons.cu", {"MODEL": model, "REAL": real, "VARYING": 512})
        for model in ("HodgkinHuxley", "OlfactoryReceptor")
        for real in ("float", "double")
    ),
    ("device/gather.cu", {"GATHER": 1, "GIVEN": "Bytes<12, 4>", "KEPT": "Bytes<12, 4>"}),
    ("device/gather.cu", {"GATHER": 1, "REDUCE": 1, "GIVEN": "double", "KEPT": "__half"}),
    ("device/gather.cu", {"GATHER": 1, "REDUCE": 1, "GIVEN": "__half", "KEPT": "Complex<float>"}),
    (
        "device/gather.cu",
        {"GATHER": 1, "REDUCE": 1, "GIVEN": "Complex<double>", "KEPT": "Complex<float>"},
    ),
    ("device/gather.cu", {"SPIKES": 1, "GIVEN": "bool", "KEPT": "int32_t"}),
    (
        "device/gather.cu",
        {"GATHER": 1, "REDUCE": 1, "PACKED": 1, "GIVEN": "double", "KEPT": "float"},
    ),
    ("device/synapses.cu", {}),
]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize(
    ("file", "definitions"),
    KERNELS,
    ids=lambda v: "-".join(map(str, v.values())) if isinstance(v, dict) else v,
)
def test_the_real_nvcc_compiles_every_kernel_without_local_memory(
    cuda_context, tmp_path, architecture, file, definitions
):
    assert {name for name, _ in KERNELS} == {
        f"{path.parent.name}/{path.name}" for path in (ROOT / "kernels").rglob("*.cu")
    }
    lines = [f"#define {name} {value}" for name, value in definitions.items()]
    (tmp_path / "k.cu").write_text("\n".join([*lines, f'#include "{file}"', ""]))
    command = [
        standin.real_nvcc(),
        "--cubin",
        "-arch",
        architecture,
        *compiler.OPTIONS,
        "-Xptxas",
        "-v",
    ]
    done = subprocess.run(
        [*command, "-Werror", "all-warnings", f"-I{ROOT}/kernels", "k.cu"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"(\d+) bytes (?:stack frame|spill)", done.stderr)) == {"0"}


def test_the_driver_calls_and_constants_are_those_of_cuda_h(cuda_context, tmp_path):
    """The stand-in shares our assumptions, so NVIDIA's header is asked instead."""
    names = {
        "LEGACY_STREAM": "CU_STREAM_LEGACY",
        "CAPTURE_MODE_RELAXED": "CU_STREAM_CAPTURE_MODE_RELAXED",
        "ERROR_CAPTURE_IMPLICIT": "CUDA_ERROR_STREAM_CAPTURE_IMPLICIT",
    }
    prefixes = {"POINTER_": "CU_POINTER_ATTRIBUTE_", "COMPUTE_": "CU_DEVICE_ATTRIBUTE_COMPUTE_"}
    prefixes |= {"ERROR_": "CUDA_ERROR_", "STREAM_": "CU_STREAM_", "EVENT_": "CU_EVENT_"}
    prefixes["MEMORYTYPE_"] = "CU_MEMORYTYPE_"
    constants = {k: v for k, v in vars(calls).items() if k.isupper() and isinstance(v, int)}
    lines = ["#include <cuda.h>", "#include <stdio.h>"]
    lines.append(
        "template <class... A> void sizes(CUresult (*)(A...)) "
        '{ (printf("%zu ", sizeof(A)), ...); puts(""); }'
    )
    lines.append("int main() {")
    for name in constants:
        own = names.get(name) or next(
            new + name[len(old) :] for old, new in prefixes.items() if name.startswith(old)
        )
        lines.append(f'printf("%ld \\n", (long){own});')
    fields = [name for name, _ in calls.Memcpy2D._fields_]
    for field in fields:
        lines.append(f'printf("%zu \\n", __builtin_offsetof(CUDA_MEMCPY2D, {field}));')
    for name in calls.SIGNATURES:
        lines += [
            f"#ifdef {name}",
            f"#error {name} has a later version",
            "#endif",
            f"sizes(decltype(&{name})());",
        ]
    program = "\n".join([*lines, "}"]).encode()
    command = [
        "c++",
        "-std=c++17",
        f"-I{standin.cuda_headers()}",
        "-xc++",
        "-",
        "-o",
        tmp_path / "ask",
    ]
    subprocess.run(command, input=program, check=True)
    answers = [
        list(map(int, line.split()))
        for line in subprocess.check_output(tmp_path / "ask").splitlines()
    ]
    sizes = [list(map(ctypes.sizeof, types)) for types in calls.SIGNATURES.values()]
    offsets = [getattr(calls.Memcpy2D, field).offset for field in fields]
    assert answers == [[value] for value in (*constants.values(), *offsets)] + sizes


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
