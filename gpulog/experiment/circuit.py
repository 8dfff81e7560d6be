"""Turns a Neurokernel circuit into the keys of an experiment's LPU."""

import collections
import difflib
import math
import re
import warnings
from pathlib import Path
from typing import Any

from gpulog.experiment.inputs.gexf_file import read_gexf
from gpulog.experiment.inputs.values import numbers
from gpulog.experiment.models import model_named
from gpulog.models import BUILT_IN
from gpulog.neurons.model import Model

_SPELLINGS = {"type": "model", "input": "extern", "X_1": "n", "X_2": "m", "X_3": "h"}
_DESCRIPTIVE = {
    "model",
    "extern",
    "name",
    "label",
    "selector",
    "spiking",
    "public",
    "V_prev",
    "pid",
    "viz",
}
_TRUTH = {"true": True, "1": True, "false": False, "0": False}


def _tidy(attributes: dict[str, Any]) -> dict[str, str]:
    known = {name.lower(): name for name in (*_DESCRIPTIVE, *_SPELLINGS)}
    given = {known.get(k.strip().lower(), k.strip()): str(v).strip() for k, v in attributes.items()}
    renamed = {_SPELLINGS[key]: value for key, value in given.items() if key in _SPELLINGS}
    return renamed | {key: value for key, value in given.items() if key not in _SPELLINGS}


def _refuse_neurodriver(neurons: dict[str, dict[str, str]]) -> None:
    """Its models share names with ours, but not equations."""
    for name, node in neurons.items():
        classes = [value for key, value in node.items() if key.lower() == "class"]
        if classes and not node.get("model"):
            raise ValueError(
                f"it is a Neurodriver circuit (node {name} has the class {classes[0]}), and gpulog "
                "does not run Neurodriver's models: its soma rests at -65 mV, and gpulog's at 0"
            )


def _only_model(neurons: dict[str, dict[str, str]], models: dict[str, Model]) -> Model:
    found = set()
    for name, count in collections.Counter(n.get("model", "") for n in neurons.values()).items():
        try:
            found.add(model_named(name, models).name)
        except ValueError:
            model = f"the model {name}" if name else "no model"
            raise ValueError(
                f"{count} nodes have {model}; gpulog runs {' and '.join(models)}"
            ) from None
    if len(found) != 1:
        raise ValueError("it mixes models, and an LPU has one" if found else "it has no neurons")
    return models[found.pop()]


def _in_order(names: list[str]) -> list[tuple[Any, str]]:
    """By ascending numeric id, as Neurokernel orders its input. Ids such as n2 come before n10."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name.strip()) for name in names):
        return sorted((int(name), name) for name in names)

    def natural(name: str) -> list[Any]:
        parts = re.split("([0-9]+)", name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    return [(name, name) for name in sorted(names, key=natural)]


def _values(neurons: dict[str, dict[str, str]], model: Model) -> dict[str, list[float]]:
    values: dict[str, list[float]] = {}
    keys = dict.fromkeys(
        key for node in neurons.values() for key in node if key not in _DESCRIPTIVE
    )
    ignored = []
    for key in keys:
        if key not in model.settable:
            by_lower = {name.lower(): name for name in model.settable}
            if close := difflib.get_close_matches(key.lower(), by_lower, 1, 0.8):
                raise ValueError(f"unknown parameter {key!r}; did you mean {by_lower[close[0]]!r}?")
            ignored.append(key)
            continue
        field = model.settable[key]
        for name, node in neurons.items():
            if key not in node and (field.spread or math.isnan(field.default)):
                raise ValueError(f"node {name} has no {key}, though other nodes have one")
            values.setdefault(key, []).append(
                numbers(f"node {name}: {key}", node.get(key, field.default))
            )
    if ignored:
        warnings.warn(
            f"{model.name} has no use for the circuit's {', '.join(ignored)}", stacklevel=1
        )
    return values


def _is_extern(name: str, node: dict[str, str]) -> bool:
    if (given := node.get("extern", "false").lower()) not in _TRUTH:
        raise ValueError(f"node {name}: extern must be true or false, not {node['extern']!r}")
    return _TRUTH[given]


def read_circuit(path: Path, named: Model | None = None) -> dict[str, Any]:
    """Its nodes may also have the model that the experiment has `named`."""
    nodes, edges = read_gexf(path)
    tidy = {name: _tidy(attributes) for name, attributes in nodes.items()}
    neurons = {k: v for k, v in tidy.items() if not v.get("model", "").lower().startswith("port")}
    try:
        _refuse_neurodriver(neurons)
        model = _only_model(neurons, BUILT_IN | ({named.name: named} if named else {}))
        inner = [(source, target) for source, target in edges if {source, target} <= neurons.keys()]
        if inner:
            raise ValueError(
                f"it has {len(inner)} synapses between neurons, such as {inner[0][0]} to "
                f"{inner[0][1]}, and gpulog simulates none"
            )
        order = _in_order(list(neurons))
        neurons = {name: neurons[name] for _, name in order}
        extern = [label for label, name in order if _is_extern(name, neurons[name])]
        return {
            "model": model,
            "ids": [label for label, _ in order],
            **({"extern": extern} if 0 < len(extern) < len(order) else {}),
            "parameters": _values(neurons, model),
        }
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None
