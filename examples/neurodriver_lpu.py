"""A Neurodriver LPU that gpulog records. With --both, Neurodriver also writes its own file."""

import sys

import networkx as nx
import numpy as np

# Neurodriver 0.3.2 uses these names, which NumPy has since removed.
types = np.sctypeDict | {code: np.dtype(code).type for code in np.typecodes["All"]}
vars(np).update(int=int, float=float, typeDict=types)

from neurokernel.LPU.InputProcessors.StepInputProcessor import StepInputProcessor  # noqa: E402
from neurokernel.LPU.LPU import LPU  # noqa: E402
from neurokernel.LPU.OutputProcessors.FileOutputProcessor import FileOutputProcessor  # noqa: E402

from gpulog.neurokernel import OutputProcessor  # noqa: E402

NEURON = {"class": "LeakyIAF", "resting_potential": -70.0, "reset_potential": -70.0}
NEURON |= {"threshold": -45.0, "capacitance": 0.07}
SYNAPSE = {"class": "AlphaSynapse", "ar": 110.0, "ad": 190.0, "reverse": 0.0, "gmax": 1e-4}

circuit = nx.MultiDiGraph()
drivers = [f"driver{number}" for number in range(4)]
circuit.add_node("follower", **NEURON, resistance=1000.0)
for number, uid in enumerate(drivers):
    circuit.add_node(uid, **NEURON, resistance=100.0 * (1 + number))
    circuit.add_node(f"synapse{number}", **SYNAPSE)
    circuit.add_edges_from([(uid, f"synapse{number}"), (f"synapse{number}", "follower")])

recorded = [("V", ["follower", "driver2"]), ("g", None), ("spike_state", None)]
outputs = [OutputProcessor(recorded, "lpu.h5", sample_interval=5)]
if "--both" in sys.argv:
    outputs.append(FileOutputProcessor(recorded, "neurodriver.h5", sample_interval=5))
current = StepInputProcessor("I", drivers, 0.5, 0.005, 0.05)
lpu = LPU(
    1e-4,
    "obj",
    circuit,
    input_processors=[current],
    output_processors=outputs,
    manager=False,
    id="a",
)
lpu.run(steps=600)
