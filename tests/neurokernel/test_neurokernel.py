import os

import numpy as np
import pytest
import tables
from support import DT, logger, read, read_stock

import gpulog
from gpulog.neurokernel import Olfactory_receptor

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
