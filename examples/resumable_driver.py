"""One script for the first start and every later one, under a scheduler that may kill it.

Spikes are recorded all the time, and voltages only during the stimuli.
"""

import numpy as np

import gpulog

NEURONS, DT, TAU = 200, 1e-4, 0.02
DOSES = [5.0, 10.0, 20.0] * 4
REST_STEPS, STIMULUS_STEPS, CHECKPOINT_STEPS = 700, 800, 500


def advance(steps, dose, record_voltages):
    """Goes on until the state has taken `steps`, which a resumed run may have done already."""
    while state["steps"] < steps:
        V = state["V"]
        V += DT / TAU * (drive + dose - V) + 0.2 * random.standard_normal(NEURONS)
        spikes.append(V > 15)
        V[V > 15] = 0
        if record_voltages:
            voltages.append(V)
        state["steps"] += 1
        if state["steps"] % CHECKPOINT_STEPS == 0:
            save()


def save():
    log.checkpoint(state | {"random": random.bit_generator.state})


random = np.random.default_rng(0)
drive = random.uniform(10, 16, NEURONS)
with gpulog.Logger("resumable.h5", DT, mode="resume") as log:
    log.write("cortex/drive", drive)
    voltages = log.create_array("cortex/V", NEURONS, units="mV")
    spikes = log.create_spikes("cortex/spikes", NEURONS)
    state = log.restored or {"V": np.zeros(NEURONS), "steps": 0, "trials": 0}
    random.bit_generator.state = state.get("random", random.bit_generator.state)
    for number, dose in list(enumerate(DOSES))[state["trials"] :]:
        onset = number * (REST_STEPS + STIMULUS_STEPS) + REST_STEPS
        advance(onset, 0, record_voltages=False)
        with log.trial(dose=dose):
            advance(onset + STIMULUS_STEPS, dose, record_voltages=True)
        state["trials"] += 1
    save()  # so that a start after the end finds nothing left to do
