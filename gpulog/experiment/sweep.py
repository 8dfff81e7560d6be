"""The `trials` of an experiment: every combination of some values, which `$name` stands for."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gpulog.errors import unknown, whole_number
from gpulog.experiment.inputs.values import NUMBER, Time, is_empty, numbers, seconds, whole

Labels = dict[str, float]
_REFERENCE = re.compile(r"\s*\$(?:(\w+)|\{(\w+)\})\s*")
_TAKEN = {
    "repeat": "write repeats: 5 for five of each trial",
    "start": "each trial has a time of that name",
    "stop": "each trial has a time of that name",
}


@dataclass(frozen=True)
class Sweep:
    """The last axis changes fastest. An experiment without trials has no axis."""

    axes: dict[str, Sequence[float]]

    @property
    def count(self) -> int:
        return math.prod(map(len, self.axes.values()))

    @property
    def names(self) -> list[str]:
        return [name for name in self.axes if name != "repeat"]

    @property
    def resolved(self) -> dict[str, Any]:
        return dict(
            ("repeats", len(values)) if name == "repeat" else (name, values)
            for name, values in self.axes.items()
        )

    def labels(self, trial: int) -> Labels:
        labels, each = {}, self.count
        for name, values in self.axes.items():
            each //= len(values)
            labels[name] = values[trial // each % len(values)]
        return labels

    def combinations(self, names: Collection[str]) -> Iterator[Labels]:
        """Of these axes alone."""
        part = Sweep({name: values for name, values in self.axes.items() if name in names})
        return map(part.labels, range(part.count))

    def names_in(self, given: Any) -> set[str]:
        """Those that these settings refer to."""
        names = list(references(given))
        for name in (name for name in names if name not in self.axes):
            if self.names:
                raise ValueError(unknown("name", f"${name}", (f"${own}" for own in self.names)))
            raise ValueError(
                f"unknown name '${name}': give its values, as in trials: {{{name}: [1, 2]}}"
            )
        return set(names)


def references(given: Any) -> Iterator[str]:
    """Each `$name` in these settings, whether or not it has values."""
    if isinstance(given, dict):
        given = [value for key, value in given.items() if key != "file"]
    if isinstance(given, list):
        for item in given:
            yield from references(item)
    elif name := _name_of(given):
        yield name


def _name_of(given: Any) -> str | None:
    found = isinstance(given, str) and _REFERENCE.fullmatch(given)
    return found[1] or found[2] if found else None


def filled(given: Any, labels: Labels) -> Any:
    """These settings, with a trial's value in place of each `$name`."""
    if isinstance(given, dict):
        return {k: value if k == "file" else filled(value, labels) for k, value in given.items()}
    if isinstance(given, list):
        return [filled(item, labels) for item in given]
    return labels[name] if (name := _name_of(given)) else given


def _value(what: str, given: Any) -> float:
    if isinstance(given, str) and re.fullmatch(rf"{NUMBER}\s*[^\W\d]+", given.strip()):
        return Time(seconds(f"{what}: a value with a unit", given))
    number = numbers(f"{what}: each value", str(given) if isinstance(given, list) else given)
    return given if isinstance(given, int) else number


def parse_sweep(given: Any) -> Sweep:
    if given is None:
        return Sweep({})
    if isinstance(given, list):
        raise ValueError("trials must map names to values, as in {repeats: 5, dose: [5, 20]}")
    axes: dict[str, Sequence[float]] = {}
    for name, values in (given if isinstance(given, dict) else {"repeats": given}).items():
        what = f"trials: {name}"
        if name.lower() == "repeats":
            if whole_number(what, whole(values), 1) > 1 << 62:
                raise ValueError(f"{what} is {values}, more than any disk can hold")
            axes["repeat"] = range(whole(values))
        elif name in _TAKEN:
            raise ValueError(f"{what} cannot be a name: {_TAKEN[name]}")
        elif not re.fullmatch(r"\w+", name):
            raise ValueError(f"{what} cannot be a name: use letters, digits and _, without a $")
        elif is_empty(values) or values == []:
            raise ValueError(f"{what} has no values")
        else:
            axes[name] = [
                _value(what, v) for v in (values if isinstance(values, list) else [values])
            ]
    return Sweep(axes if "repeat" in axes else axes | {"repeat": range(1)})
