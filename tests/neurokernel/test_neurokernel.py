import os
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import tables
from support import DT, cli_here, copy_as_crashed, logger, read, read_stock

import gpulog
from gpulog.neurokernel import Olfactory_receptor, OutputProcessor

equal = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def neurons(size, **more):
    voltages = list(np.linspace(-5, 5, size))
    gates = {name: [0.1] * size for name in ("X_1", "X_2", "X_3")}
    return {"id": list(range(7, 7 + size)), "V": voltages, "V_prev": voltages, **gates, **more}


def test_it_steps_like_the_population_and_logs_each_step(backend, path):
    spk, stream = backend.array(np.zeros(6, np.int32)), backend.stream()
    np.random.seed(5)
    where = spk[2:] if backend.device == "cpu" else spk.ptr + 8
    lpu = Olfactory_receptor(neurons(4), where, DT, debug=True, LPU_id="antenna")
    np.random.seed(5)
    rates, odour = np.random.rand(4), np.array([0.0, 10, 100, 1000])
    cells = gpulog.OlfactoryReceptor(
        4, DT, device=backend.device, binding_rate=rates, V=neurons(4)["V"], n=0.1, m=0.1, h=0.1
    )
    with logger(path) as log:
        cells.record(log, "a", ["V", "I_drive", "spikes"])
        cells.run(300, odour)
    source, flags = backend.array(odour), []
    backend.assign(lpu.I, source, stream)
    for _ in range(300):
        lpu.eval(stream)
        flags.append(backend.get(spk))
    lpu.post_run()
    lpu.post_run()
    voltages = read(path, "a/V")
    equal(read_stock("antenna_V.h5", "array"), voltages)
    equal(read_stock("antenna_I.h5", "array"), np.tile(odour, (300, 1)))
    equal(read_stock("antenna_I.h5", "I_drive"), read(path, "a/I_drive"))
    equal(read_stock("antenna_I.h5", "binding_rate"), rates)
    with gpulog.open(path) as recording, tables.open_file("antenna_V.h5") as file:
        equal(np.nonzero(flags)[1] - 2, recording["a/spikes"].columns)
        assert np.any(flags) and file.root.array.atom == tables.Float64Atom()
    equal([backend.get(lpu.V_prev), backend.get(lpu.V)], voltages[-2:])
    equal(backend.get(lpu.X_2), cells["m"])
    columns = "bLR aG cAMP Ca CaCaM aCaMK IX inhcng I_cng I_cl I_ncx I_leak V_cilium"
    equal(backend.get(lpu.state).T, [cells[name] for name in columns.split()])
    assert lpu.I_drive.shape == lpu.binding_rate.shape == (4, 1)


def test_update_i_sums_currents_less_conductances(backend):
    wiring = {"I_pre": [0, 3, 1], "I_post": [2, 0, 2], "cond_pre": [2, 4], "cond_post": [2, 1]}
    lpu = Olfactory_receptor(
        neurons(4, **wiring, reverse=[10, -20]), backend.array(np.zeros(4, np.int32)), DT
    )
    lpu.V = [1, 2, 3, 4]
    states = backend.array([1.0, 2, 3, 4, 5])
    for given in (states, getattr(states, "gpudata", states), getattr(states, "ptr", states)):
        lpu.I = 99
        lpu.update_I(given, backend.stream())
        equal(backend.get(lpu.I), [4, -5 * (2 + 20), 1 + 2 - 3 * (3 - 10), 0])
    with pytest.raises(ValueError, match="needs 5 values"):
        lpu.update_I(backend.array([1.0]))
    assert os.listdir() == []


def test_a_drivers_own_kernel_takes_the_attributes(cuda):
    from pycuda.compiler import SourceModule

    lpu = Olfactory_receptor(neurons(3), cuda.array(np.zeros(3, np.int32)), DT)
    add = SourceModule("__global__ void add(double* x) { x[threadIdx.x] += 2; }").get_function(
        "add"
    )
    add(lpu.I, block=(3, 1, 1))
    add(lpu.I.gpudata, block=(3, 1, 1))
    add.prepare("P").prepared_call((1, 1), (2, 1, 1), lpu.I[1:].gpudata)
    equal(lpu.I.get(), [4, 6, 6])
    lpu.I.set(np.ones(3))
    equal(lpu.I.get(), 1)


def test_lpus_without_an_id_keep_apart_and_replace_an_earlier_run():
    def start(size):
        return Olfactory_receptor(neurons(size), np.zeros(size, np.int32), DT, debug=True)

    first, second = start(1), start(2)
    first.post_run()
    third = start(3)
    for lpu in (second, third):
        lpu.eval()
        lpu.post_run()
    assert [lpu.LPU_id for lpu in (first, second, third)] == ["anon", "anon_2", "anon"]
    assert (read("anon_V.h5", "array").shape, read("anon_2_I.h5", "array").shape) == (
        (1, 3),
        (1, 2),
    )


def test_32_lpus_in_debug_mode_share_one_writer(backend):
    lpus = [
        Olfactory_receptor(neurons(n), backend.array(np.zeros(n, np.int32)), DT, True, f"lpu{n}")
        for n in range(1, 33)
    ]
    for lpu in lpus:
        lpu.eval()
    assert len({lpu.I_file._recorder.connection.writer for lpu in lpus}) == 1
    for lpu in lpus:
        lpu.post_run()
        equal(read(f"{lpu.LPU_id}_V.h5", "array"), [backend.get(lpu.V)])


def test_the_state_starts_as_in_neurokernel(backend):
    n_dict = {"id": [0, 1], "V": 0, "V_prev": 0, "X_1": 0.3, "X_2": 0.05, "X_3": 0.6}
    neurons = Olfactory_receptor(n_dict, backend.array(np.zeros(2, np.int32)), DT)
    expected = [0, 0, 0, 0, 1e-5, 0, 0, 1, 0, 0, 0, 0, 0]
    np.testing.assert_array_equal(backend.get(neurons.state), [expected] * 2)


def start(backend=None, lpu_id="a", size=2, debug=True):
    spk = np.zeros(size, np.int32)
    return Olfactory_receptor(
        neurons(size), backend.array(spk) if backend else spk, DT, debug, lpu_id
    )


@pytest.mark.parametrize("odour", [-1.0, np.nan, np.inf])
def test_an_input_outside_the_range_is_refused(backend, odour):
    lpu = start(backend)
    with pytest.raises(ValueError, match=r"for neuron 1: .* 0 or more"):
        lpu.I = [1, odour]
    lpu.eval()
    source = backend.array([1, odour])
    backend.assign(lpu.I, source)
    with pytest.raises(ValueError, match=r"for neuron 1: .* 0 or more"):
        lpu.eval()
        lpu.post_run()
    lpu.post_run()
    finite = np.isfinite(read("a_V.h5", "array")).tolist()
    assert finite == [[True, True]] + [[True, False]] * (backend.device == "cuda")


def test_eval_raises_what_the_gpu_has_found(cuda):
    lpu = start(cuda, debug=False)
    lpu.I.set(np.array([-1.0, 0]))
    with pytest.raises(ValueError, match="on the GPU was out of range for neuron 0"):
        lpu.eval()
        cuda.get(lpu.V)
        lpu.eval()


@pytest.mark.parametrize(("name", "value"), [("binding_rate", -1), ("X_2", 2), ("V", np.nan)])
def test_an_assigned_value_outside_its_range_is_refused(name, value):
    with pytest.raises(ValueError, match="must be"):
        setattr(start(debug=False), name, value)


def test_a_change_of_the_binding_rates_is_stored_with_its_time(backend):
    lpu, halves = start(backend), backend.array([[0.5], [0.25]])
    lpu.binding_rate = 1
    lpu.eval()
    lpu.eval()
    backend.assign(lpu.binding_rate, halves)
    lpu.eval()
    lpu.post_run()
    with gpulog.open("a_I.h5") as recording:
        changes = recording["parameter_changes/binding_rate"]
        assert [list(vector) for vector in changes] == [[1, 1], [0.5, 0.25]]
        assert changes.times.tolist() == [0, 2 * DT]
    start(backend).post_run()  # it is still a debug file


def test_a_change_of_the_binding_rates_that_the_gpu_hid_is_reported(cuda):
    lpu = start(cuda)
    rates = lpu.binding_rate
    lpu.eval()
    rates.set(np.ones((2, 1)))
    lpu.eval()
    with pytest.raises(ValueError, match="the debug file lacks that change"):
        lpu.post_run()
    assert len(read("a_V.h5", "array")) == 2


def main_recording(name):
    Path("run.yaml").write_text("duration: 1 ms\nlpus: {a: {model: HodgkinHuxley, size: 2}}")
    cli_here("run", "run.yaml", "--device", "cpu", "-o", name)


def drivers_recording(name):
    with logger(name) as log:
        log.create_array("array", 2).append(np.ones(2))


def only_attributes(name):
    with logger(name) as log:
        log.attrs["subject"] = "fly"


def plain_array(name):
    with h5py.File(name, "w") as file:
        file["array"] = np.ones((3, 2))


def neurokernels_file(name, *others):
    with tables.open_file(name, "w") as file:
        for node in ("array", *others):
            file.create_earray("/", node, tables.Float64Atom(), (0, 5)).append(np.ones((1, 5)))


@pytest.mark.parametrize("name", ["a_I.h5", "a_V.h5"])
@pytest.mark.parametrize(
    "make",
    [
        main_recording,
        drivers_recording,
        only_attributes,
        plain_array,
        lambda name: neurokernels_file(name, "notes"),
        lambda name: Path(name).write_text("notes"),
    ],
)
def test_debugging_replaces_no_other_file(name, make):
    start().post_run()
    os.unlink(name)
    make(name)
    before = {file: file.read_bytes() for file in Path().iterdir()}
    with pytest.raises(FileExistsError, match=f"replaces only a debug file.*{name}"):
        start()
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_an_lpu_without_an_id_passes_over_other_files():
    Path("anon_V.h5").write_text("notes")
    (lpu := start(lpu_id=None)).post_run()
    assert (lpu.LPU_id, Path("anon_V.h5").read_text()) == ("anon_2", "notes")


def from_neurokernel():
    neurokernels_file("a_I.h5")
    neurokernels_file("a_V.h5")


def from_the_command():
    Path("run.yaml").write_text("duration: 1 ms\nlpus: {a: {model: HodgkinHuxley, size: 3}}")
    cli_here("run", "run.yaml", "--device", "cpu", "--debug")


def from_a_crash():
    lpu = start(lpu_id="crashed", size=3)
    for log, letter in ((lpu.I_file, "I"), (lpu.V_file, "V")):
        log.flush()
        copy_as_crashed(f"crashed_{letter}.h5", f"a_{letter}.h5")
    lpu.post_run()


def from_a_crash_at_the_start():
    logger("a_I.h5").close()
    Path("a_V.h5").touch()


@pytest.mark.parametrize(
    "make", [from_neurokernel, from_the_command, from_a_crash, from_a_crash_at_the_start]
)
def test_debugging_replaces_any_debug_file(make):
    make()
    lpu = start()
    lpu.eval()
    lpu.post_run()
    assert read("a_I.h5", "array").shape == read("a_V.h5", "array").shape == (1, 2)


def test_an_output_processor_refuses_an_unknown_uid(path):
    processor = OutputProcessor([("V", ["left", "rihgt"])], path)
    variables = {"V": {"uids": {"left": 0, "right": 1}}}
    processor.LPU_obj = SimpleNamespace(memory_manager=SimpleNamespace(variables=variables))
    with pytest.raises(ValueError, match="V: unknown uid 'rihgt'; did you mean 'right'"):
        processor._pre_run()
    assert not path.exists()
