"""The table of kernels/models/hodgkin_huxley.h."""

from math import nan

from gpulog.neurons.model import POSITIVE, Field, Model
from gpulog.neurons.population import Population

SOMA = Model(
    "HodgkinHuxley",
    input_unit="uA/cm2",
    parameters=(
        Field("C", "uF/cm2", 1, low=POSITIVE),
        Field("gNa", "mS/cm2", 120, low=0),
        Field("gK", "mS/cm2", 36, low=0),
        Field("gL", "mS/cm2", 0.3, low=0),
        Field("ENa", "mV", 115),
        Field("EK", "mV", -12),
        Field("EL", "mV", 10.613),
        Field("bias", "uA/cm2", 0),
        Field("threshold", "mV", 25),
    ),
    variables=(Field("V", "mV"), *(Field(gate, "", nan, low=0, high=1) for gate in "nmh")),
    recorded=("V", "spikes"),
)


class HodgkinHuxley(Population):
    """Hodgkin-Huxley somas, at rest at 0 mV. The input is a current in uA/cm2.

    There are `size` neurons, labelled by `ids`, and a step is `dt` seconds. `device` is "auto",
    "cpu", "cuda" or "cuda:N", and `dtype` is "float64" or "float32". `values` are parameters and
    starting states, each a scalar or one for each neuron.

        cells = gpulog.HodgkinHuxley(100, 1e-4, gK=30.0)
        cells.run(10_000, 10.0)
        print(cells["V"])
    """

    _model = SOMA
