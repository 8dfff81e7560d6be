"""Runs a user's model briefly, to find the mistakes that compile and give wrong numbers."""

import numpy as np

from gpulog.neurons.job import pack_outputs
from gpulog.neurons.model import Model
from gpulog.neurons.seeding import Seeding
from gpulog.neurons.simulation import Simulation

_STEPS, _DT = 200, 1e-4
_INPUTS = [0, 0.01, 0.1, 1, 10, 100, 1000, -10]  # one of which should make a neuron spike


def _spikes(simulation: Simulation, inputs: np.ndarray, steps_at_once: int) -> np.ndarray:
    state = simulation.state
    spikes = np.zeros((_STEPS, len(inputs)), state.model.spike_dtype)
    for rows in np.split(spikes, _STEPS // steps_at_once):
        outputs = pack_outputs(state.model, {"spikes": (rows, range(steps_at_once))})
        state.advance(steps_at_once, inputs[None], outputs)
    return spikes


def _depends_on_calls(name: str, is_derived: bool) -> str:
    advice = "make each member that advance carries from step to step a STATE"
    if is_derived:
        advice = "compute a DERIVED variable in advance too, not only in prepare"
    return (
        f"{name} depends on how a run is split into calls: {advice}, "
        "and step each PART once in advance"
    )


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
    spikes_agree = np.array_equal(_spikes(at_once, inputs, _STEPS), _spikes(in_steps, inputs, 1))
    for field in model.variables:
        # Past the check of the spikes: these inputs may be ones that no user would give.
        ends = at_once.state.read(field.name), in_steps.state.read(field.name)
        if not np.allclose(*ends, equal_nan=True):
            return _depends_on_calls(field.name, field.derived)
    return None if spikes_agree else _depends_on_calls("the number of spikes", False)
