"""Saves a population's time, parameters and states in a recording, and reads them back."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpulog.format.catalog import Node
from gpulog.format.clock import Clock
from gpulog.logger.fixed import fixed_items, vector_item
from gpulog.logger.recorder import Recorder
from gpulog.neurons.state import State


def _as_records(values: dict[str, np.ndarray], length: int) -> np.ndarray:
    records = np.empty(length, [(name, value.dtype) for name, value in values.items()])
    for name, value in values.items():
        records[name] = value
    return records


def _digest(ids: np.ndarray) -> bytes:
    return vector_item(ids)[0].spec.name.rpartition("/")[2].encode()


def write_checkpoint(log: Recorder, name: str, state: State, ids: np.ndarray | None) -> None:
    values = {field: state.read(field) for field in (*state.model.settable, "I", "spikes")}
    state.faults.raise_any()  # the reading has waited for all steps
    shared = {field: value for field, value in values.items() if value.ndim == 0}
    shared |= {"model": np.array(state.model.name, "S"), "dt": np.array(state.dt)}
    noises = [field.name for field in state.model.parameters if field.is_noise]
    if any(values[noise].any() for noise in noises):
        shared["noise_key"] = np.array(state.noise_key, np.uint64)
    else:
        shared = {field: value for field, value in shared.items() if field not in noises}
    if state.model.header:
        shared["sha256"] = np.array(state.model.header_hash)
    if ids is not None:
        shared["ids"] = np.array(_digest(ids))
    checkpoint = {
        "neurons": _as_records({k: v for k, v in values.items() if v.ndim}, state.size),
        "shared": _as_records(shared | {"steps": np.array(state.steps)}, 1),
    }
    (group, _), *tables = fixed_items(name, checkpoint, log.compression)
    # Its clock lets a rewind to an earlier time drop it.
    stamped = Node(replace(group.spec, clock=Clock(state.dt)), steps=state.steps)
    log.flush()  # a checkpoint must never be ahead of the rows
    log.write(name, [(stamped, None), *tables])


def read_checkpoint(
    recording: Any, name: str, state: State, ids: np.ndarray | None
) -> tuple[dict[str, np.ndarray], int, int]:
    """The values, the steps and the key of the noise."""
    if f"{name}/neurons" not in recording or f"{name}/shared" not in recording:
        raise KeyError(f"{name!r} is no checkpoint in this recording")
    neurons, shared = recording[f"{name}/neurons"][:], recording[f"{name}/shared"][0]
    saved_as = {
        "model": (shared["model"].decode(), state.model.name),
        "size": (len(neurons), state.size),
        "dtype": (neurons.dtype["I"], state.dtype),
        "dt": (float(shared["dt"]), state.dt),
    }
    for what, (saved, own) in saved_as.items():
        if saved != own:
            raise ValueError(f"{name} was saved with {what} {saved}, but this population has {own}")
    if (shared["sha256"] if "sha256" in shared.dtype.names else b"") != state.model.header_hash:
        raise ValueError(
            f"{name} was saved with another header of {state.model.name}: load the one that made it"
        )
    if ids is not None and "ids" in shared.dtype.names and shared["ids"] != _digest(ids):
        raise ValueError(f"{name} was saved with other ids, or with these in another order")
    # A population without noise stores neither its size nor its key.
    values = {field.name: np.array(0.0) for field in state.model.parameters if field.is_noise}
    key = int(shared["noise_key"]) if "noise_key" in shared.dtype.names else state.noise_key
    values |= {field: neurons[field] for field in neurons.dtype.names}
    values |= {f: np.asarray(shared[f]) for f in shared.dtype.names if f in state.model.settable}
    return values, int(shared["steps"]), key
