"""Launches each of gpulog's kernels a few times, on rows of 100,000 neurons, for ncu to profile."""

import tempfile
from pathlib import Path

import numpy as np
from pycuda import gpuarray

import gpulog
from benchmarks import graph
from benchmarks.harness import Bench
from gpulog.neurokernel import Olfactory_receptor
from tools.gpu_check.steps import IS_REHEARSAL

SIZE = 1000 if IS_REHEARSAL else 100_000


def graphs(bench: Bench) -> None:
    for way in graph.WAYS.values():
        with graph.warmed_up(bench, way, graph.Plan(SIZE, work=100, length=1, launches=0)):
            pass


def rows(bench: Bench) -> None:
    V, fired = gpuarray.to_gpu(np.arange(float(SIZE))), gpuarray.to_gpu(np.arange(SIZE) % 100 == 0)
    with gpulog.Logger(bench.fresh("rows"), graph.DT) as log:
        arrays = {
            log.create_array("plain", SIZE): V,
            log.create_array("select", SIZE, select=range(0, SIZE, 100)): V,
            log.create_array("store_as", SIZE, store_as="float32"): V,
            log.create_array("reduce", SIZE, reduce="mean"): V,
            log.create_array("over", SIZE, every=100, over="mean"): V,
            log.create_array("electrodes", SIZE, reduce=np.ones((16, SIZE))): V,
            log.create_spikes("spikes", SIZE): fired,
        }
        for array, row in arrays.items():
            array.append(row)
        log.probe({"select": V, "spikes": fired}).sample()
        indices, count = np.arange(0, SIZE, 100, "i4"), np.array([SIZE // 200], "i4")
        log["spikes"].append_indices(gpuarray.to_gpu(indices), count=gpuarray.to_gpu(count))
    with gpulog.Logger(bench.fresh("batch"), graph.DT) as log, log.trial({"digit": [7]}):
        log.create_array("padded", SIZE, batch=2).append(V.reshape(1, SIZE))


def neurons() -> None:
    for model in (gpulog.HodgkinHuxley, gpulog.OlfactoryReceptor):
        cells = model(SIZE, graph.DT, device="cuda")
        cells.run(10, 10.0)
        cells["V"]
    start = dict.fromkeys(("V", "V_prev", "X_1", "X_2", "X_3"), 0.0)
    wiring = dict.fromkeys(("id", "I_pre", "I_post"), range(SIZE))
    lpu = Olfactory_receptor(start | wiring, gpuarray.to_gpu(np.zeros(SIZE, "i4")), graph.DT)
    lpu.update_I(currents := gpuarray.to_gpu(np.ones(SIZE)))
    assert np.array_equal(lpu.I.get(), currents.get())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        graphs(bench := Bench(Path(folder), rounds=1, small=True))
        rows(bench)
    neurons()
