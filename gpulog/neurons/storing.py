"""What a population keeps in a recording beside its traces: parameters and checkpoints."""

import hashlib
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from gpulog.format.catalog import Node
from gpulog.format.clock import Clock
from gpulog.format.kinds import FixedSpec, GroupSpec
from gpulog.logger.fixed import Item, fixed_items, vector_item
from gpulog.logger.recorder import Recorder
from gpulog.neurons.model import Field
from gpulog.neurons.state import State


def _parameter_items(
    log: Recorder, name: str, field: Field, state: State, ids: np.ndarray | None
) -> list[Item]:
    values = state.read(field.name)
    if field.spread:
        values = np.broadcast_to(values, state.size)
    ((node, rows),) = fixed_items(name, values, log.compression)
    node.spec = replace(node.spec, units=field.unit)
    if not values.ndim:
        return [(node, rows)]
    labels = [] if ids is None else [vector_item(ids)]
    labelled = labels[0][0].spec.name if labels else None
    assert isinstance(node.spec, FixedSpec)
    node.spec = replace(node.spec, ids=labelled, per_neuron=True)
    return [*labels, (node, rows)]


def write_random_parameters(
    log: Recorder, prefix: str, fields: list[Field], state: State, ids: np.ndarray | None
) -> None:
    """They stand beside the traces, as Neurokernel's binding_rate does."""
    for field in fields:
        if field.spread and (name := prefix + field.name) not in log.catalog.nodes:
            log.write(name, _parameter_items(log, name, field, state, ids))


def write_parameters(
    log: Recorder, lpu: str, fields: list[Field], state: State, ids: np.ndarray | None
) -> None:
    """Stores them once for each LPU, with a loaded model's source, and warns if it has others."""
    group, digest = f"{lpu}/parameters", _parameter_digest(fields, state)
    stored = log.catalog.nodes.get(group)
    if stored and isinstance(stored.spec, GroupSpec) and stored.spec.digest not in (None, digest):
        warnings.warn(
            f"{lpu} holds other parameters already, so this population's are not stored: "
            "record it under a name of its own to keep them",
            stacklevel=4,
        )
    if stored:
        return
    write_random_parameters(log, f"{lpu}/", fields, state, ids)
    if (header := state.model.header) and (name := f"{lpu}/model_source") not in log.catalog.nodes:
        log.write(name, list(fixed_items(name, header.text, None)))
    items: list[Item] = [(Node(GroupSpec(group, digest=digest)), None)]
    for field in fields:
        if not field.spread:
            items += _parameter_items(log, f"{group}/{field.name}", field, state, ids)
    log.write(group, items)


def _header_hash(state: State) -> bytes:
    return state.model.header.sha256.encode() if state.model.header else b""


def _parameter_digest(fields: list[Field], state: State) -> str:
    digest = hashlib.sha256(state.model.name.encode() + _header_hash(state))
    for field in fields:
        values = state.read(field.name)
        if field.is_noise and not values.any():  # a recording need not have the field
            continue
        is_shared = (values == values.flat[0]).all()
        digest.update(field.name.encode() + (values.flat[0] if is_shared else values).tobytes())
    return digest.hexdigest()[:24]


def _as_records(values: dict[str, np.ndarray], length: int) -> np.ndarray:
    records = np.empty(length, [(name, value.dtype) for name, value in values.items()])
    for name, value in values.items():
        records[name] = value
    return records


def _digest(ids: np.ndarray) -> bytes:
    return vector_item(ids)[0].spec.name.rpartition("/")[2].encode()


def write_checkpoint(log: Recorder, name: str, state: State, ids: np.ndarray | None) -> None:
    values = {field: state.read(field) for field in (*state.model.settable, "I", "spikes")}
    shared = {field: value for field, value in values.items() if value.ndim == 0}
    shared |= {"model": np.array(state.model.name, "S"), "dt": np.array(state.dt)}
    noises = [field.name for field in state.model.parameters if field.is_noise]
    if any(values[noise].any() for noise in noises):
        shared["noise_key"] = np.array(state.noise_key, np.uint64)
    else:
        shared = {field: value for field, value in shared.items() if field not in noises}
    if state.model.header:
        shared["sha256"] = np.array(_header_hash(state))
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
    if (shared["sha256"] if "sha256" in shared.dtype.names else b"") != _header_hash(state):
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
