"""A Neurokernel driver with two LPUs, ported: only the import and `post_run` are new.

It runs on the CPU, or with --cuda on a GPU.
"""

import sys

import numpy as np

from gpulog.neurokernel import Olfactory_receptor

STEPS, DT = 3000, 1e-4

if "--cuda" in sys.argv:
    import pycuda.autoinit  # noqa: F401
    from pycuda.gpuarray import to_gpu as place
else:
    place = np.array


def make_lpu(name, size):
    n_dict = {"id": list(range(size)), "V": [0.0] * size, "V_prev": [0.0] * size}
    n_dict |= {"X_1": [0.32] * size, "X_2": [0.05] * size, "X_3": [0.6] * size}
    n_dict |= {"I_pre": [0] * size, "I_post": list(range(size))}  # all smell input 0
    spikes = place(np.zeros(size, np.int32))
    return Olfactory_receptor(n_dict, spikes, DT, debug=True, LPU_id=name)


np.random.seed(0)
lpus = [make_lpu("antenna", 50), make_lpu("palp", 10)]
clean_air, odour = place(np.zeros(1)), place(np.full(1, 100.0))
for step in range(STEPS):
    for lpu in lpus:
        lpu.update_I(odour if step >= 500 else clean_air)
        lpu.eval()
for lpu in lpus:
    lpu.post_run()
    print(f"wrote {lpu.LPU_id}_I.h5 and {lpu.LPU_id}_V.h5")
