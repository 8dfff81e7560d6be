"""Logging from CuPy, Torch and Numba, which run only on a real GPU. `make gpu-check` runs this.

Each step is kept busy for long enough that a snapshot on the wrong stream would come too early.
"""

import numpy as np
import pytest
from support import counts_of, logger, read

import gpulog

STEPS, SIZE = 200, 1 << 14
EXPECTED = np.repeat(np.arange(1.0, STEPS + 1)[:, None], SIZE, axis=1)
equal = np.testing.assert_array_equal


@pytest.mark.parametrize("named", [True, False])
def test_cupy(path, named):
    cupy = pytest.importorskip("cupy")
    with logger(path) as log, cupy.cuda.Stream(non_blocking=True) as stream:
        v, odd = log.create_array("V", SIZE), log.create_array("odd", SIZE // 2)
        row, ballast = cupy.zeros(SIZE), cupy.ones(1 << 26)
        for _ in range(STEPS):
            ballast *= 1.0001
            row = row + 1  # the old row goes back to the pool
            v.append(row, stream if named else None)
            odd.append(row[1::2], stream if named else None)
    equal(read(path, "V"), EXPECTED)
    equal(read(path, "odd"), EXPECTED[:, 1::2])


@pytest.mark.parametrize("named", [True, False])
def test_torch(path, named):
    torch = pytest.importorskip("torch")
    stream = torch.cuda.Stream()
    with logger(path) as log, torch.cuda.stream(stream):
        v, spikes = log.create_array("V", SIZE, "float32"), log.create_spikes("spikes", SIZE)
        row = torch.zeros(SIZE, device="cuda", requires_grad=True)
        ballast = torch.ones(1 << 26, device="cuda")
        for _ in range(STEPS):
            ballast *= 1.0001
            row = row + 1
            v.append(row, stream if named else None)
            spikes.append(row % 50 == 0, stream if named else None)
    equal(read(path, "V"), EXPECTED)
    with gpulog.open(path) as recording:
        equal(counts_of(recording["spikes"]), EXPECTED % 50 == 0)


def test_torch_graph_capture_is_refused_and_replays_are_logged(path):
    torch = pytest.importorskip("torch")
    row, graph = torch.zeros(SIZE, dtype=torch.float64, device="cuda"), torch.cuda.CUDAGraph()
    with logger(path) as log:
        v = log.create_array("V", SIZE)
        with torch.cuda.graph(graph):
            row += 1
            with pytest.raises(RuntimeError, match="graph capture"):
                v.append(row)
        for _ in range(STEPS):
            graph.replay()
            v.append(row)
    equal(read(path, "V"), EXPECTED)


def test_numba(path):
    numba = pytest.importorskip("numba.cuda")
    stream = numba.stream()
    row = numba.device_array(SIZE, stream=stream)
    with logger(path) as log:
        v = log.create_array("V", SIZE)
        for values in EXPECTED:
            row.copy_to_device(values, stream=stream)
            v.append(row, stream)
    equal(read(path, "V"), EXPECTED)
