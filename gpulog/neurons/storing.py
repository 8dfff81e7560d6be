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
    if field.name == "binding_rate":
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


def write_binding_rate(log: Recorder, name: str, state: State, ids: np.ndarray | None) -> None:
    """Does nothing if the log has it already, or the model has none."""
    field = state.model.settable.get("binding_rate")
    if field and name not in log.catalog.nodes:
        log.write(name, _parameter_items(log, name, field, state, ids))


def write_parameters(log: Recorder, lpu: str, state: State, ids: np.ndarray | None) -> None:
    """Stores them once for each LPU, and warns if it has others already."""
    group, digest = f"{lpu}/parameters", _parameter_digest(state)
    stored = log.catalog.nodes.get(group)
    if stored and isinstance(stored.spec, GroupSpec) and stored.spec.digest not in (None, digest):
        warnings.warn(
            f"{lpu} holds other parameters already, so this population's are not stored: "
            "record it under a name of its own to keep them",
            stacklevel=4,
        )
    if stored:
        return
    write_binding_rate(log, f"{lpu}/binding_rate", state, ids)
    items: list[Item] = [(Node(GroupSpec(group, digest=digest)), None)]
    for field in state.model.parameters:
        if field.name != "binding_rate":
            items += _parameter_items(log, f"{group}/{field.name}", field, state, ids)
    log.write(group, items)


def _parameter_digest(state: State) -> str:
    digest = hashlib.sha256(state.model.name.encode())
    for field in state.model.parameters:
        values = state.read(field.name)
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


def write_checkpoint(
    log: Recorder, name: str, state: State, steps: int, ids: np.ndarray | None
) -> None:
    values = {field: state.read(field) for field in (*state.model.settable, "I", "spikes")}
    shared = {field: value for field, value in values.items() if value.ndim == 0}
    shared |= {"model": np.array(state.model.name, "S"), "dt": np.array(state.dt)}
    if ids is not None:
        shared["ids"] = np.array(_digest(ids))
    checkpoint = {
        "neurons": _as_records({k: v for k, v in values.items() if v.ndim}, state.size),
        "shared": _as_records(shared | {"steps": np.array(steps)}, 1),
    }
    (group, _), *tables = fixed_items(name, checkpoint, log.compression)
    # Its clock lets a rewind to an earlier time drop it.
    stamped = Node(replace(group.spec, clock=Clock(state.dt)), steps=steps)
    log.flush()  # a checkpoint must never be ahead of the rows
    log.write(name, [(stamped, None), *tables])


def read_checkpoint(
    recording: Any, name: str, state: State, ids: np.ndarray | None
) -> tuple[dict[str, np.ndarray], int]:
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
    if ids is not None and "ids" in shared.dtype.names and shared["ids"] != _digest(ids):
        raise ValueError(f"{name} was saved with other ids, or with these in another order")
    values = {field: neurons[field] for field in neurons.dtype.names}
    values |= {f: np.asarray(shared[f]) for f in shared.dtype.names if f in state.model.settable}
    return values, int(shared["steps"])
