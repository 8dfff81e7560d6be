"""Rows and stimuli from other libraries, devices and threads are right, or refused."""

import contextlib
import ctypes
import gc
import sys
import threading
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from backends import Exported
from standin.libraries import (
    GennVariable,
    HostBuffer,
    JaxArray,
    Library,
    Tensor,
    Tracer,
    capturing,
    gpu,
    torch_module,
)
from support import DT, counts_of, logger, python, ramp, read

import gpulog
from gpulog.neurokernel import Olfactory_receptor
from gpulog.neurons.engines import CudaEngine

equal = np.testing.assert_array_equal
N_DICT = {"id": [0, 1, 2], "V": 0, "V_prev": 0, "X_1": 0.3, "X_2": 0.05, "X_3": 0.6}
N_DICT |= {"I_pre": [0, 1, 2], "I_post": [0, 1, 2]}


def somas():
    return gpulog.HodgkinHuxley(3, DT, device="cuda")


def voltages_after(*stimuli):
    cells = somas()
    for stimulus in stimuli:
        cells.run(10, stimulus)
    return cells["V"]


def jax_array(library, source):
    return JaxArray(library, library.compute(source))


@pytest.mark.parametrize("donated", [False, True])
def test_jax_rows(cuda, path, donated):
    rows, xla = ramp(12, 6), Library()
    source = xla.constant(rows)
    with logger(path) as log:
        arrays = [log.create_array("V", 6), log.create_ragged("ragged", float)]
        arrays.append(log.create_array("some", 6, select=[4, 1], every=2))
        x = jax_array(xla, source[0])
        for step in range(1, 13):
            for array in arrays:
                array.append(x)
            x = x.donate_to(source[step % 12]) if donated else jax_array(xla, source[step % 12])
        log.create_array("extended", 6).extend(jax_array(Library(), source))
    equal(read(path, "V"), rows)
    equal(read(path, "extended"), rows)
    equal(read(path, "some"), rows[1::2, [4, 1]])
    with gpulog.open(path) as recording:
        equal(list(recording["ragged"]), rows)


def test_jax_arrays_in_write_and_in_assignments(cuda, path):
    source = cuda.array([1.0, 2, 3])
    cells, neurons = somas(), Olfactory_receptor(N_DICT, cuda.array(np.zeros(3, "i4")), DT)
    with logger(path) as log:
        log.write("fixed", {"x": jax_array(Library(), source)})
    cells["bias"] = jax_array(Library(), source)
    neurons.V = jax_array(Library(), source)
    for values in (read(path, "fixed/x"), cells["bias"], cuda.get(neurons.V)):
        equal(values, [1, 2, 3])


@pytest.mark.parametrize("currents", [[5.0, 10, 20], ramp(10, 3)], ids=["constant", "varying"])
def test_a_jax_stimulus_that_is_donated_at_once(cuda, currents):
    xla, cells = Library(), somas()
    source, zeros = xla.constant(currents), xla.constant(np.zeros_like(currents))
    cells.run(10, x := jax_array(xla, source))
    x.donate_to(zeros).block_until_ready()
    equal(cells["V"], voltages_after(currents))


@pytest.mark.parametrize("kind", ["jax", "cached"])
def test_synapse_states_whose_memory_is_reused_at_once(cuda, kind):
    library, neurons = Library(), Olfactory_receptor(N_DICT, cuda.array(np.zeros(3, "i4")), DT)
    source, zeros = library.constant([1.0, 2, 3]), library.constant(np.zeros(3))
    neurons.update_I(zeros)
    if kind == "jax":
        neurons.update_I(x := jax_array(library, source))
        x.donate_to(zeros)
    else:
        x = library.array(source)
        library.stream.synchronize()
        neurons.update_I(x, cuda.stream())
        del x
        library.array(zeros)
    library.stream.synchronize()
    equal(cuda.get(neurons.I), [1, 2, 3])


def test_cached_memory_is_not_reused_before_its_snapshot(cuda, path):
    rows, library, other = ramp(40, 6), Library(), cuda.stream()
    source = library.constant(rows)
    with logger(path) as log:
        v, mean = log.create_array("V", 6), log.create_array("mean", 6, reduce="mean")
        for step in range(40):
            x = library.array(source[step])
            library.stream.synchronize()
            (v if step < 20 else mean).append(x, other)
            del x
    equal(read(path, "V"), rows[:20])
    equal(read(path, "mean")[:, 0], rows[20:].mean(axis=1))


@pytest.mark.parametrize("dropped", ["stimulus", "population too"])
def test_cached_memory_is_not_reused_before_its_run(cuda, path, dropped):
    library, cells = Library(), somas()
    source, zeros = library.constant([5.0, 10, 20]), library.constant(np.zeros(3))
    with logger(path) as log:
        cells.record(log, "a", "V")
        x = library.array(source)
        library.stream.synchronize()
        cells.run(10, x, stream=cuda.stream())
        del x
        if dropped != "stimulus":
            del cells
            gc.collect()
        library.array(zeros)
        library.stream.synchronize()
    equal(read(path, "a/V")[-1], voltages_after([5.0, 10, 20]))


def test_an_array_that_swaps_its_memory_is_read_where_it_is_now(cuda, path):
    now, later = cuda.array([1.0, 1]), cuda.array([2.0, 2])
    with logger(path) as log:
        v = log.create_array("V", 2)
        for _ in range(4):
            v.append(now)
            now.gpudata, later.gpudata = later.gpudata, now.gpudata
    equal(read(path, "V")[:, 0], [1, 2, 1, 2])


def test_the_rows_that_are_kept_alive_fit_the_buffer_and_go_at_a_flush(cuda, path):
    library, alive, most = Library(), weakref.WeakSet(), 0
    source = library.constant(np.ones(1 << 15))  # a quarter of the buffer
    with logger(path, buffer_bytes=1 << 20, flush_interval=60) as log:
        v = log.create_array("V", 1 << 15, select=[3])
        for _ in range(40):
            alive.add(x := library.array(source))
            v.append(x, library.stream)
            most = max(most, len(alive))
        del x
        log.flush()
        assert most <= 6 and not alive
    equal(read(path, "V"), np.ones((40, 1)))


def test_a_slice_counts_with_all_that_it_keeps_alive(cuda, path):
    alive, most = weakref.WeakValueDictionary(), 0
    wholes = [cuda.array(np.ones(1 << 15)) for _ in range(20)]  # each a quarter of the buffer
    with logger(path, buffer_bytes=1 << 20, flush_interval=60) as log:
        v = log.create_array("V", 2)
        while wholes:
            alive[len(wholes)] = wholes[-1]
            v.append(wholes.pop()[:2])
            most = max(most, len(alive))
    assert most <= 6
    equal(read(path, "V"), np.ones((20, 2)))


def test_slices_of_one_large_array_do_not_wait_for_the_gpu(driver, path):
    whole = gpu.array(ramp(1 << 16, 4))  # twice the buffer
    with logger(path, buffer_bytes=1 << 20, flush_interval=60) as log:
        v, waits = log.create_array("V", 4), driver.count("own_waits")
        for step in range(10):
            v.append(whole[step])
        assert driver.count("own_waits") == waits
    equal(read(path, "V"), ramp(10, 4))


def test_new_arrays_on_each_step_do_not_wait_for_the_gpu(driver, path):
    library = Library()
    source = library.constant(ramp(100, 6))
    with logger(path, flush_interval=60) as log:
        v = log.create_array("V", 6)
        driver.set("held", True)
        waits = driver.count("own_waits")
        for step in range(100):
            v.append(library.array(source[step]), library.stream)
        assert driver.count("own_waits") == waits
        driver.set("held", False)
    equal(read(path, "V"), ramp(100, 6))


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("flag", ["conj", "neg"])
def test_torchs_lazy_signs(cuda, path, monkeypatch, flag, named):
    library, stored = Library(), np.array([1 + 2j, 3 - 4j])
    meant = stored.conj() if flag == "conj" else -stored
    monkeypatch.setitem(sys.modules, "torch", torch_module(library))
    source, memory = library.constant(meant), library.constant(np.zeros(2, complex))
    x = Tensor(library, library.constant(stored), flag, memory)
    stream = cuda.stream() if named else library.stream
    with logger(path) as log:
        v = log.create_array("V", 2, complex)
        cuda.assign(memory, source, stream)  # the step that is still pending
        v.append(x, stream if named else None)
        log.flush()
        log.write("fixed", x)
    equal(read(path, "V"), [meant])
    equal(read(path, "fixed"), meant)


def test_an_array_whose_cuda_interface_raises_is_on_the_host(path):
    cells, alone = (gpulog.HodgkinHuxley(3, DT, device="cpu") for _ in range(2))
    with logger(path) as log:
        log.create_array("V", 3).append(HostBuffer([1.0, 2, 3]))
        log.create_ragged("ragged", float).extend(HostBuffer(ramp(2, 3)))
        log.write("fixed", HostBuffer([4, 5]))
        log["V"].append(GennVariable([4.0, 5, 6]))
    cells.run(10, HostBuffer(ramp(10, 3)))
    alone.run(10, ramp(10, 3))
    equal(cells["V"], alone["V"])
    with gpulog.open(path) as recording:
        equal(recording["V"], [[1, 2, 3], [4, 5, 6]])
        equal(list(recording["ragged"]), ramp(2, 3))
        equal(recording["fixed"], [4, 5])


def test_the_host_copy_of_an_array_on_another_kind_of_gpu_is_refused(path):
    variable = GennVariable([4.0, 5, 6], backend="hip")
    with logger(path) as log:
        V = log.create_array("V", 3)
        for use in (V.append, lambda x: log.write("V2", x), lambda x: log.probe({"V": x})):
            with pytest.raises(TypeError, match=r"V2?: .*may be stale, so pull it"):
                use(variable)


def test_an_array_with_gradients_that_is_no_tensor_is_logged(backend, path):
    """As Warp's are, which have no `detach`."""
    values = backend.array([1.0, 2, 3])
    protocol = "__array_interface__" if backend.device == "cpu" else "__cuda_array_interface__"
    array = SimpleNamespace(requires_grad=True, **{protocol: getattr(values, protocol)})
    with logger(path) as log:
        V = log.create_array("V", 3)
        V.append(array), V.append(array), log.probe({"V": array}).sample()
    equal(read(path, "V"), [[1, 2, 3]] * 3)


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it cannot export one")
def test_a_read_only_array_that_offers_only_dlpack_is_logged(path):
    (values := ramp(2, 3)).flags.writeable = False
    offers = {name: getattr(values, name) for name in ("__dlpack__", "__dlpack_device__")}
    with logger(path) as log:
        log.create_array("V", 3).extend(SimpleNamespace(**offers))
    equal(read(path, "V"), values)


def test_an_object_that_is_no_array_on_either_side_is_refused_with_its_own_reason(path):
    class Broken:
        __cuda_array_interface__ = HostBuffer.__cuda_array_interface__

    with logger(path) as log, pytest.raises(TypeError, match=r"V: .*is not on a GPU"):
        log.create_array("V", 3).append(Broken())


def test_a_jax_tracer_is_told_what_to_use(path):
    cells = gpulog.HodgkinHuxley(3, DT, device="cpu")
    with logger(path) as log:
        v, ragged = log.create_array("V", 3), log.create_ragged("ragged", float)
        for use in (
            lambda: v.append(Tracer(3)),
            lambda: v.extend(Tracer(2, 3)),
            lambda: ragged.append(Tracer(3)),
            lambda: ragged.extend(Tracer(2, 3)),
            lambda: log.write("fixed", Tracer(3)),
            lambda: cells.run(2, Tracer(2, 3)),
            lambda: cells.__setitem__("V", Tracer(3)),
        ):
            with pytest.raises(TypeError, match=r"JAX tracer.*io_callback"):
                use()
        assert v.steps == ragged.steps == cells.time == 0


@pytest.fixture(params=["another GPU", "another context"])
def foreign(request, cuda_context):
    """Makes arrays elsewhere, and leaves the first GPU's primary context current."""
    from pycuda import driver

    if request.param == "another GPU" and driver.Device.count() < 2:
        pytest.skip("this needs two GPUs")
    context = driver.Device(request.param == "another GPU").make_context()
    context.pop()

    def array(values):
        context.push()
        with contextlib.ExitStack() as stack:
            stack.callback(context.pop)
            return gpu.array(values)

    return array


def test_a_row_from_elsewhere_is_refused_and_nothing_else_is_lost(foreign, path):
    own, other = gpu.array(np.ones(3)), foreign([1.0, 2, 3])
    with logger(path) as log:
        v, second = log.create_array("V", 3), log.create_array("second", 3, select=[1])
        v.append(own)
        for array in (v, second):
            with pytest.raises(ValueError, match=r"on cuda:1|another CUDA context"):
                array.append(other)
        v.append(own)
        log.write("fixed", other)
    equal(read(path, "V"), np.ones((2, 3)))
    equal(read(path, "fixed"), [1, 2, 3])


def test_memory_from_cudas_own_pool_belongs_to_no_context(cuda, path):
    library, address, own = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64(), cuda.array([1.0, 2])
    assert library.cuMemAllocAsync(ctypes.byref(address), ctypes.c_size_t(16), None) == 0
    cuda.assign(SimpleNamespace(ptr=address.value), own)
    with logger(path) as log:
        v = log.create_array("V", 2, select=[1, 0])
        for row in [Exported(own, data=(address.value, False)), own] * 2:
            v.append(row)
    equal(read(path, "V"), [[2, 1]] * 4)


def test_the_first_row_decides_where_a_logger_works(foreign, path):
    with logger(path) as log:
        log.create_array("V", 3, select=[2, 0]).append(foreign([1.0, 2, 3]))
    equal(read(path, "V"), [[3, 1]])


def test_a_stimulus_or_synapse_state_from_elsewhere_is_refused(foreign):
    other, cells = foreign([1.0, 2, 3]), somas()
    neurons = Olfactory_receptor(N_DICT, gpu.array(np.zeros(3, "i4")), DT)
    for use in (
        lambda: cells.run(1, other),
        lambda: neurons.update_I(other),
        lambda: neurons.update_I(other.ptr),
    ):
        with pytest.raises(ValueError, match=r"on cuda:1|another CUDA context"):
            use()
    assert cells.time == 0


def test_a_first_row_from_a_thread_without_a_context(cuda_context, path):
    code = """
        import sys, threading, numpy, pycuda.autoinit, pycuda.gpuarray, gpulog
        row = pycuda.gpuarray.to_gpu(numpy.arange(3.0))
        v = gpulog.Logger(sys.argv[1], 1e-4, buffer_bytes=1 << 20).create_array("V", 3)
        thread = threading.Thread(target=v.append, args=[row])
        thread.start()
        thread.join()
        v.append(row)
    """
    done = python(code, path)
    assert (done.returncode, done.stderr) == (0, "")
    equal(read(path, "V"), [[0, 1, 2]] * 2)


@pytest.mark.parametrize("in_a_thread", [False, True])
def test_another_streams_capture_holds(cuda, path, in_a_thread):
    rows, stream, cells = [cuda.array(row) for row in ramp(30, 3)], cuda.stream(), [somas()]
    cells[0].run(5, 10.0, stream=stream)
    _kept = list(rows) if in_a_thread else []  # PyCUDA frees nothing in another thread

    def work():
        with logger(path) as log:
            v = log.create_array("V", 3, select=[2, 0])
            while rows:
                v.append(rows.pop(0), stream)  # unless it is kept, the logger frees it
        cells.clear()
        gc.collect()

    gc.collect()  # of other tests' arrays, which PyCUDA would free
    with capturing(cuda.stream()):
        if in_a_thread:
            (thread := threading.Thread(target=work)).start()
            thread.join()
        else:
            work()
    equal(read(path, "V"), ramp(30, 3)[:, [2, 0]])


def test_writing_from_a_stream_that_is_captured_raises_and_the_capture_holds(cuda, path):
    row, stream = cuda.array(np.ones(3)), cuda.stream()
    gc.collect()
    with logger(path) as log, capturing(stream), pytest.raises(RuntimeError, match="graph capture"):
        log.write("fixed", Exported(row, stream=stream.handle))


def packed_field(backend, values, layout):
    """`values` as one field of records without padding."""
    fields = [("flag", "u1"), ("value", values.dtype)]
    records = np.zeros(values.shape, fields if layout == "start" else fields[::-1])
    records["value"] = values
    if backend.device == "cpu":
        return records["value"]
    whole = backend.array(records)
    start = whole.ptr + records.dtype.fields["value"][1]
    return Exported(whole, typestr=values.dtype.str, strides=records.strides, data=(start, False))


@pytest.mark.parametrize("layout", ["start", "stride"])
def test_a_misaligned_field_of_packed_records(backend, path, layout):
    rows, counts = ramp(5, 7), ramp(5, 7, dtype="i4") % 3
    options = {"V": {}, "narrow": {"store_as": "float32"}, "sum": {"reduce": "sum"}}
    with logger(path) as log:
        for name, own in options.items():
            log.create_array(name, 7, **own).extend(packed_field(backend, rows, layout))
        log.create_spikes("s", 7).extend(packed_field(backend, counts, layout))
        log.write("fixed", packed_field(backend, rows, layout))
    with gpulog.open(path) as recording:
        for name in ("V", "narrow", "fixed"):
            equal(recording[name], rows)
        equal(recording["sum"][:, 0], rows.sum(axis=1))
        equal(counts_of(recording["s"]), counts)


@pytest.mark.parametrize("layout", ["start", "stride"])
def test_misaligned_spike_flags_and_device_stimuli_are_refused(backend, layout):
    with pytest.raises(ValueError, match=r"spk .*aligned"):
        Olfactory_receptor(N_DICT, packed_field(backend, np.zeros(3, "i4"), layout), DT)
    if backend.device == "cuda":
        with pytest.raises(ValueError, match=r"stimulus .*aligned"):
            somas().run(10, packed_field(backend, ramp(10, 3), layout))


def test_a_card_that_is_too_full_names_buffer_bytes(driver, path):
    row = gpu.array(np.ones(3))
    with logger(path) as log:
        v = log.create_array("V", 3)
        driver.set("largest_allocation", 1 << 20)
        with pytest.raises(RuntimeError, match="buffer_bytes=4194304"):
            v.append(row)
        driver.set("largest_allocation", 0)
        v.append(row)
    equal(read(path, "V"), [[1, 1, 1]])


def test_a_long_run_has_few_launches_in_flight_and_uploads_a_constant_once(driver, monkeypatch):
    monkeypatch.setattr(CudaEngine, "neuron_steps", 3 * 16)
    cells, in_flight, launch = somas(), [], CudaEngine.launch

    def watched(*arguments):
        launch(*arguments)
        in_flight.append(driver.count("cuLaunchKernel") - driver.count("finished_launches"))

    monkeypatch.setattr(CudaEngine, "launch", watched)
    uploaded = driver.count("bytes_to_device")
    cells.run(16 * 40, [5.0, 10, 20])
    assert len(in_flight) == 40 and 2 <= max(in_flight) - in_flight[0] + 1 <= 4
    assert driver.count("bytes_to_device") - uploaded == 3 * 8


def test_a_populations_memory_outlives_the_work_on_it(cuda, path):
    """Longer runs replace the scratch rows, and dropping the population frees the rest."""
    cells, stream = somas(), cuda.stream()
    with logger(path) as log:
        cells.record(log, "a", "V")
        for steps in (1, 2, 7):
            cells.run(steps, 10.0, stream=stream)
        del cells
        gc.collect()
    equal(read(path, "a/V")[-1], voltages_after(10.0))
