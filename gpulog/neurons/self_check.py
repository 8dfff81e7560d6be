"""Runs a user's model briefly, to find the mistakes that compile and give wrong numbers."""

import numpy as np

from gpulog.neurons.model import Model
from gpulog.neurons.seeding import Seeding
from gpulog.neurons.simulation import Simulation

_STEPS, _DT = 200, 1e-4
_INPUTS = [0, 0.01, 0.1, 1, 10, 100, 1000, -10]  # one of which should make a neuron spike


def mistake_in(model: Model) -> str | None:
    inputs = np.clip(_INPUTS, model.input.low, model.input.high)
    noise = {field.name: 1.0 for field in model.parameters if field.is_noise}
    at_once, in_steps = (
        Simulation(model, len(inputs), _DT, "cpu", "float64", None, noise, Seeding())
        for _ in range(2)
    )
    for field in model.variables:
        if not field.derived and np.isnan(at_once.read(field.name)).any():
            return f"the state {field.name} starts as NAN: give it a default, or fill it in settle"
    at_once.run(_STEPS, inputs)
    for _ in range(_STEPS):
        in_steps.run(1, inputs)
    for field in model.variables:
        if not np.allclose(at_once.read(field.name), in_steps.read(field.name), equal_nan=True):
            advice = "make each member that advance carries from step to step a STATE"
            if field.derived:
                advice = "compute a DERIVED variable in advance too, not only in prepare"
            return (
                f"{field.name} depends on how a run is split into calls: {advice}, "
                "and step each PART once in advance"
            )
    return None
