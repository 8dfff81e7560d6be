"""Leaky integrate-and-fire neurons in JAX, recorded while they are scanned."""

import jax.numpy as jnp

import gpulog

DT, SIZE = 1e-4, 1000
drive = jnp.linspace(10, 40, SIZE)


def step(V, _):
    V = V + DT / 0.02 * (drive - V)
    fired = V > 15
    V = jnp.where(fired, 0, V)
    return V, {"lamina/V": V, "lamina/spikes": fired}


with gpulog.Logger("lamina.h5", DT, mode="w") as log:
    log.create_array("lamina/V", SIZE, "float32", units="mV")
    log.create_spikes("lamina/spikes", SIZE)
    V = gpulog.jax.scan(log, step, jnp.zeros(SIZE), length=10_000)
