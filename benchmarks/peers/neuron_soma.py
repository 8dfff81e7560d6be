"""Prints the seconds of simulation, and the number of spikes."""

import sys
import time

from neuron import h

size, duration = int(sys.argv[1]), float(sys.argv[2])
somas, clamps = [h.Section() for _ in range(size)], []
for soma in somas:
    soma.L = soma.diam = 20
    soma.insert("hh")
    soma.el_hh = -54.387
    clamps.append(h.IClamp(soma(0.5)))
    clamps[-1].dur, clamps[-1].amp = 1e9, 10 * soma(0.5).area() * 1e-5  # 10 uA/cm2, in nA
counter = h.APCount(somas[0](0.5))
counter.thresh, h.dt = -40, 0.025
solver = h.ParallelContext()
solver.set_maxstep(10)
h.finitialize(-65)
began = time.perf_counter()
solver.psolve(1e3 * duration)
print(time.perf_counter() - began, counter.n * size)
