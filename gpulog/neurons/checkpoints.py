"""A population's time, parameters and states, as a checkpoint or `save` holds them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gpulog.errors import listed
from gpulog.format.catalog import Node
from gpulog.format.clock import Clock
from gpulog.logger.fixed import fixed_items, vector_item
from gpulog.logger.recorder import Recorder
from gpulog.neurons.state import State

_SKIPPED = "skipped steps"  # no parameter has such a name


class Saved(NamedTuple):
    values: dict[str, np.ndarray]
    steps: int
    skipped: int
    noise_key: int


def _as_records(values: dict[str, np.ndarray], length: int) -> np.ndarray:
    records = np.empty(length, [(name, value.dtype) for name, value in values.items()])
    for name, value in values.items():
        records[name] = value
    return records


def _digest(ids: np.ndarray) -> bytes:
    return vector_item(ids)[0].spec.name.rpartition("/")[2].encode()


def tables_of(state: State, ids: np.ndarray | None) -> dict[str, np.ndarray]:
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
    if state.skipped:
        shared[_SKIPPED] = np.array(state.skipped)
    return {
        "neurons": _as_records({k: v for k, v in values.items() if v.ndim}, state.size),
        "shared": _as_records(shared | {"steps": np.array(state.steps)}, 1),
    }


def write_tables(log: Recorder, name: str, tables: dict[str, np.ndarray], state: State) -> None:
    (group, _), *items = fixed_items(name, tables, log.compression)
    # Its clock lets a rewind to an earlier time drop it.
    stamped = Node(replace(group.spec, clock=Clock(state.dt)), steps=state.now)
    log.flush()  # it must never be ahead of the rows
    log.write(name, [(stamped, None), *items])


def _member(state: Any, name: str) -> Any:
    """Of nested dicts and lists, whose keys may hold a slash themselves. None if there is none."""
    if isinstance(state, list | tuple):
        state = {str(place): item for place, item in enumerate(state)}
    for key, item in state.items() if isinstance(state, dict) else ():
        if key == name:
            return item
        rest = name.removeprefix(f"{key}/")
        if rest != name and (found := _member(item, rest)) is not None:
            return found
    return None


def _find_tables(source: Any, name: str) -> list[Any]:
    if source is None:
        raise TypeError(
            "restore takes a recording or log.restored, not None; log.restored is None unless "
            'mode "resume" has found a checkpoint, so put the call under `if log.restored:`'
        )
    paths = f"{name}/neurons", f"{name}/shared"
    if isinstance(source, dict):
        tables = [_member(source, path.removeprefix("/")) for path in paths]
        if not all(isinstance(table, np.ndarray) and table.dtype.names for table in tables):
            raise KeyError(
                f"{name!r} is no population in this state, which has {listed([*source])}"
            )
        return tables
    if not all(path in source for path in paths):
        raise KeyError(f"{name!r} is no checkpoint in this recording")
    return [source[path][:] for path in paths]


def read_saved(source: Any, name: str, state: State, ids: np.ndarray | None) -> Saved:
    """`source` is a recording, or the state of a checkpoint."""
    neurons, (shared,) = _find_tables(source, name)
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
    skipped = int(shared[_SKIPPED]) if _SKIPPED in shared.dtype.names else 0
    return Saved(values, int(shared["steps"]), skipped, key)
