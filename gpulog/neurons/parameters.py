"""Stores the parameters with which an LPU starts, and compares those of a continued file."""

import hashlib
import math
from dataclasses import replace

import numpy as np

from gpulog.format.catalog import Node
from gpulog.format.kinds import FixedSpec, GroupSpec
from gpulog.logger.fixed import Item, fixed_items, vector_item
from gpulog.logger.recorder import Recorder
from gpulog.neurons.changes import Changes, are_same, changes_path
from gpulog.neurons.continuing import how_to_meet
from gpulog.neurons.model import Field
from gpulog.neurons.state import State
from gpulog.reading.recording import Recording


def _items(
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
            log.write(name, _items(log, name, field, state, ids), syncs=False)


def write_parameters(
    log: Recorder, lpu: str, fields: list[Field], state: State, ids: np.ndarray | None
) -> None:
    """Stores them once for each LPU, with a loaded model's source."""
    if (group := f"{lpu}/parameters") in log.catalog.nodes:
        return
    write_random_parameters(log, f"{lpu}/", fields, state, ids)
    if (header := state.model.header) and (name := f"{lpu}/model_source") not in log.catalog.nodes:
        log.write(name, list(fixed_items(name, header.text, None)), syncs=False)
    items: list[Item] = [(Node(GroupSpec(group, digest=_digest(fields, state))), None)]
    for field in fields:
        if not field.spread:
            items += _items(log, _path(lpu, field), field, state, ids)
    log.write(group, items, syncs=False)


def _path(lpu: str, field: Field) -> str:
    return f"{lpu}/{field.name}" if field.spread else f"{lpu}/parameters/{field.name}"


def _digest(fields: list[Field], state: State) -> str:
    digest = hashlib.sha256(state.model.name.encode() + state.model.header_hash)
    for field in fields:
        values = state.read(field.name)
        if field.is_noise and not values.any():  # a recording need not have the field
            continue
        is_shared = (values == values.flat[0]).all()
        digest.update(field.name.encode() + (values.flat[0] if is_shared else values).tobytes())
    return digest.hexdigest()[:24]


def follow_parameters(
    log: Recorder, lpu: str, fields: list[Field], state: State, goes_on: bool
) -> Changes:
    """Refuses another population's LPU. One that `goes_on` from it may have changed since."""
    own = {field.name: state.read(field.name) for field in fields}
    end = _end_of_traces(log, lpu, state)
    if log.is_resumed and state.time < end - state.dt / 2:
        raise ValueError(
            f"{lpu!r} is resumed at {end:.9g} s, but the population is at {state.time:.9g} s; "
            f"{how_to_meet(log)}"
        )
    stored = own | _stored_values(log, lpu, fields, state)
    may_differ = goes_on and state.time > end - state.dt / 2
    for name, values in own.items():
        if not may_differ and not are_same(values, stored[name]):
            raise _another_population(lpu, f"another {name}")
    changes = Changes(log, f"{lpu}/", state.dt, stored, end)
    changes.note(own, state.dtype)
    return changes


def _another_population(lpu: str, difference: str) -> ValueError:
    return ValueError(
        f"{lpu!r} holds a population with {difference}: give this one a name of its own, or "
        "restore the stored one from a checkpoint to continue it"
    )


def _end_of_traces(log: Recorder, lpu: str, state: State) -> float:
    """Of those of an earlier opening, which must be of as many neurons and have the same step."""
    end = 0.0
    for variable in state.model.outputs:
        node = log.registry.resumable(f"{lpu}/{variable}")
        if node is None or node.spec.clock is None:
            continue
        if node.spec.settings()["shape"] != [state.size]:
            raise _another_population(lpu, "another size")
        if not math.isclose(node.spec.clock.dt, state.dt, rel_tol=1e-12):
            raise _another_population(lpu, "another dt")
        if node.steps:
            end = max(end, node.spec.clock.time_of(node.steps))
    return end


def _stored_values(
    log: Recorder, lpu: str, fields: list[Field], state: State
) -> dict[str, np.ndarray]:
    """Those in force at the file's end. Ones that equal the population's may be left out."""
    nodes, group = log.catalog.nodes, f"{lpu}/parameters"
    paths = [group, f"{lpu}/model_source", *(_path(lpu, field) for field in fields)]
    if not any(path in nodes for path in paths):
        return {}
    changed = [field.name for field in fields if changes_path(f"{lpu}/", field.name) in nodes]
    spec = nodes[group].spec if group in nodes else None
    if not changed and isinstance(spec, GroupSpec) and spec.digest == _digest(fields, state):
        return {}
    with Recording(log.path) as recording:
        if spec and not _is_of_this_model(recording, lpu, fields, state):
            raise _another_population(lpu, "another model")
        # A recording from before a model had noise lacks that parameter.
        stored = {field.name: np.array(0.0) for field in fields if spec and field.is_noise}
        for field in fields:
            if _path(lpu, field) in nodes:
                stored[field.name] = np.asarray(recording[_path(lpu, field)][...])
        for name in changed:
            stored |= _last_change(recording, lpu, name, state)
    return {name: values.astype(state.dtype) for name, values in stored.items()}


def _is_of_this_model(recording: Recording, lpu: str, fields: list[Field], state: State) -> bool:
    header, source = state.model.header, f"{lpu}/model_source"
    stored_text = str(recording[source][()]) if source in recording else None
    if stored_text != (header.text if header else None):
        return False
    known = {field.name for field in state.model.parameters}
    needed = [_path(lpu, field) for field in fields if not field.is_noise]
    return all(path in recording for path in needed) and known >= {*recording[f"{lpu}/parameters"]}


def _last_change(recording: Recording, lpu: str, name: str, state: State) -> dict[str, np.ndarray]:
    changes = recording[changes_path(f"{lpu}/", name)]
    if not len(changes):
        return {}
    if (time := changes.times[-1]) > state.time + state.dt / 2:
        raise ValueError(
            f"{lpu!r} holds a change of {name} at {time:.9g} s, but the population is at "
            f"{state.time:.9g} s: open the log with rewind=population.time, or use another name"
        )
    return {name: changes[-1]}
