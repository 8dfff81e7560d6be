import jax
import jax.numpy as jnp
from jax.experimental import io_callback

import gpulog
from benchmarks.frameworks.timing import DRIVE, SIZE, main, save


def step(V, _):
    V = V + 0.005 * (DRIVE - V)
    V = jnp.where(fired := V > 1, 0, V)
    return V, {"a/V": V, "a/spikes": fired}


def create(log):
    return log.create_array("a/V", SIZE, "float32"), log.create_spikes("a/spikes", SIZE)


def ours(steps, log):
    create(log)
    gpulog.jax.scan(log, step, jnp.zeros(SIZE), length=steps)


def theirs(steps, path):
    rows = jax.lax.scan(step, jnp.zeros(SIZE), length=steps)[1]
    save(path, V=rows["a/V"], spikes=rows["a/spikes"])


def callback(steps, log):
    voltages, spikes = create(log)

    def record(rows):
        voltages.append(rows["a/V"])
        spikes.append(rows["a/spikes"])

    def recording_step(V, _):
        V, rows = step(V, None)
        return V, io_callback(record, None, rows, ordered=True)

    jax.lax.scan(recording_step, jnp.zeros(SIZE), length=steps)
    jax.effects_barrier()


main(ours=ours, theirs=theirs, callback=callback)
