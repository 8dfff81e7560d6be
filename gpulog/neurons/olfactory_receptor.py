"""The table of kernels/models/olfactory_receptor.h."""

from dataclasses import replace
from math import nan
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulog.errors import whole_number
from gpulog.neurons.hodgkin_huxley import SOMA
from gpulog.neurons.model import POSITIVE, Field, Model
from gpulog.neurons.population import Population

RECEPTOR = Model(
    "OlfactoryReceptor",
    input_unit="uM",
    parameters=(
        *(replace(f, default=10) if f.name == "bias" else f for f in SOMA.parameters),
        Field("binding_rate", "", nan, low=0),
        Field("cap", "nF", 4.299e-3, low=POSITIVE),
        Field("cc1lin", "1/s", 1.224, low=0),
        Field("cc2", "1/s", 22.89, low=0),
        Field("ck1lin", "1/s", 12.72, low=0),
        Field("ck2", "1/s", 0.5564, low=0),
        Field("clmax", "nS", 1.013, low=0),
        Field("cnmax", "nS", 1.277, low=0),
        Field("cx1lin", "1/s", 1.171, low=0),
        Field("cx2", "1/s", 16.12, low=0),
        Field("ef", "1/s", 2.162, low=0),
        Field("Fvol", "pC/uM", 0.04071, low=0),
        Field("gl", "nS", 4.575, low=0),
        Field("hmc1", "uM", 1.23, low=POSITIVE),
        Field("hmc2", "uM", 2.604, low=POSITIVE),
        Field("inf", "uM/pC", 1.26, low=0),
        Field("inhmax", "", 1.396, low=POSITIVE),
        Field("k1", "1/(uM s)", 0.02351, low=0),
        Field("k2", "1/s", 9.915, low=0),
        Field("kI", "uM", 0.7037, low=POSITIVE),
        Field("kinh", "uM", 0.3901, low=POSITIVE),
        Field("kinhcng", "uM", 0.8951, low=POSITIVE),
        Field("n1", "", 1.639, low=POSITIVE),
        Field("n2", "", 2.276, low=POSITIVE),
        Field("nI", "", 3.705, low=POSITIVE),
        Field("ninh", "", 1.372, low=POSITIVE),
        Field("ninhcng", "", 1.112, low=POSITIVE),
        Field("pd", "1/s", 10.88, low=0),
        Field("r1", "1/s", 6.911, low=0),
        Field("r2", "1/s", 4.055, low=0),
        Field("smax", "uM/s", 91.09, low=0),
        Field("vcl", "mV", -11.16),
        Field("vcng", "mV", 0.002655),
        Field("vl", "mV", -69.67),
    ),
    variables=(
        *SOMA.variables,
        Field("bLR", "", low=0, high=1),
        Field("aG", "", low=0, high=1),
        Field("cAMP", "uM", low=0),
        Field("Ca", "uM", low=0),
        Field("CaCaM", "uM", 1e-5, low=0),
        Field("aCaMK", "uM", low=0),
        Field("IX", "uM", low=0),
        Field("V_cilium", "mV"),
        Field("inhcng", "", 1, derived=True),
        Field("J", "uM/s", derived=True),
        *(Field(f"I_{name}", "pA", derived=True) for name in ("cng", "cl", "ncx", "leak", "drive")),
    ),
    recorded=("I_drive", "V", "spikes"),
    lowest_input=0,
)


def binding_rates(seed: int, neurons: range, lpu: str = "") -> np.ndarray:
    """Uniform on [0, 1). A neuron's rate depends on nothing but the arguments and its index."""
    generator = np.random.PCG64(np.random.SeedSequence(seed, spawn_key=tuple(lpu.encode())))
    generator.advance(neurons.start)
    # NumPy keeps the raw stream the same in every release, which it does not promise of random().
    return (generator.random_raw(len(neurons)) >> np.uint64(11)) * 2.0**-53


class OlfactoryReceptor(Population):
    """Olfactory receptor neurons. The input is an odour concentration in uM.

    There are `size` neurons, labelled by `ids`, and a step is `dt` seconds. `device` is "auto",
    "cpu", "cuda" or "cuda:N", and `dtype` is "float64" or "float32". `values` are parameters and
    starting states, each a scalar or one for each neuron. `seed` fixes the random binding rates.

        cells = gpulog.OlfactoryReceptor(100, 1e-4, seed=1)
        cells.run(10_000, 20.0)
        print(cells["V"])
    """

    _model = RECEPTOR

    def __init__(
        self,
        size: int,
        dt: float,
        *,
        device: str = "auto",
        dtype: DTypeLike = "float64",
        ids: Any = None,
        seed: int = 0,
        **values: Any,
    ) -> None:
        seed = whole_number("seed", seed, 0)
        if "binding_rate" not in values:
            values["binding_rate"] = binding_rates(seed, range(whole_number("size", size, 1)))
        super().__init__(size, dt, device=device, dtype=dtype, ids=ids, **values)
