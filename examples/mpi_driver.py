"""A driver of your own under MPI: each rank writes a file, and one of them joins the files.

mpiexec -n 4 python mpi_driver.py
"""

import numpy as np
from mpi4py import MPI

import gpulog

NEURONS, STEPS, DT = 1000, 500, 1e-4
world = MPI.COMM_WORLD
ids = np.array_split(np.arange(NEURONS), world.size)[world.rank]
path = f"joined.rank{world.rank}.h5"

with gpulog.Logger(path, DT) as log:
    voltages = log.create_array("cortex/V", len(ids), units="mV", ids=ids)
    spikes = log.create_spikes("cortex/spikes", len(ids), ids=ids)
    for step in range(1, STEPS + 1):
        V = np.sin(0.05 * step + ids)  # your simulation, on the host or on a GPU
        voltages.append(V)
        spikes.append(V > 0.9995)

paths = world.gather(path)  # which also waits until every rank has closed its file
if world.rank == 0:
    print("wrote", gpulog.merge(paths, "joined.h5", virtual=True))
