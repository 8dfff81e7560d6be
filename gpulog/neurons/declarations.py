"""Makes a Model of what its compiled header declares. See kernels/models/declaration.h."""

import math
import re
from dataclasses import replace
from typing import NamedTuple

from gpulog import native
from gpulog.errors import unknown
from gpulog.neurons.cpu_library import kernels_address
from gpulog.neurons.header import Header
from gpulog.neurons.model import Field, Model

# The arguments of a population, the members of ModelBase, and the names in recordings.
_RESERVED = {
    *("self", "size", "dt", "device", "dtype", "ids", "seed", "substep", "substeps"),
    *("I", "spikes", "parameters", "model", "model_source", "sha256", "steps", "noise_key"),
    "parameter_changes",
}


class _Declaration(NamedTuple):
    kind: str
    file: str
    line: int
    name: str
    unit: str
    least: float
    most: float
    low: float
    high: float


class _Table:
    def __init__(self) -> None:
        self.parameters: dict[str, Field] = {}
        self.variables: dict[str, Field] = {}
        self.input: Field | None = None
        self.recorded: list[str] = []

    def take(self, about: _Declaration) -> None:
        start = {"default": about.least, "spread": about.most - about.least}
        start["spread"] = 0.0 if math.isnan(about.least) else start["spread"]
        field = Field(about.name, about.unit, low=about.low, high=about.high)
        field = replace(field, derived=about.kind == "derived", is_noise=about.kind == "noise")
        if about.kind == "input":
            if self.input:
                raise ValueError("a model has one INPUT, and this is its second")
            self.input = field
        elif about.kind == "record":
            self._take_recorded(re.findall(r"[^,\s]+", about.name))
        elif about.kind == "default":
            name = about.name.rpartition(".")[2].strip()
            table = self.parameters if name in self.parameters else self.variables
            if name not in table:
                raise ValueError(unknown("parameter or state", name, self.parameters | table))
            self._put(table, replace(table[name], **start))  # type: ignore[arg-type]
        elif about.name in _RESERVED or about.name.startswith("_"):
            raise ValueError(f"gpulog uses the name {about.name} itself: choose another")
        elif about.name in self.parameters | self.variables:
            raise ValueError(f"{about.name} is declared twice, here and in a part")
        else:
            table = self.parameters if about.kind in ("parameter", "noise") else self.variables
            self._put(table, replace(field, **start))  # type: ignore[arg-type]

    def _put(self, table: dict[str, Field], field: Field) -> None:
        if field.spread < 0:
            raise ValueError(f"{field.name}: uniform takes the lower end first")
        if table is self.parameters or not math.isnan(field.default):  # settle fills in a NaN
            field.checked([field.default, field.default + field.spread], 2)
        table[field.name] = field

    def _take_recorded(self, names: list[str]) -> None:
        known = [*self.variables, "I", "spikes"]
        for name in names:
            if name not in known:
                raise ValueError(f"RECORD: {unknown('variable', name, known)}")
        self.recorded = list(dict.fromkeys([*self.recorded, *names]))


def declared_model(name: str, header: Header | None = None) -> Model:
    """A built-in model has no header."""

    def mistake(problem: str, about: _Declaration | None = None) -> ValueError:
        assert header, problem
        is_own = about and about.file == header.label
        return header.mistake(about.line if about and is_own else header.model_line()[0], problem)

    table = _Table()
    declared = map(_Declaration._make, native.declarations_of(kernels_address(name, header)))
    for about in sorted(declared, key=lambda about: about.kind == "record"):
        try:
            table.take(about)
        except ValueError as error:
            raise mistake(str(error), about) from None
    states = [field.name for field in table.variables.values() if not field.derived]
    if not table.input or not states:
        raise mistake(f"{name} needs {'a STATE' if table.input else 'an INPUT, with its unit'}")
    parameters, variables = tuple(table.parameters.values()), tuple(table.variables.values())
    voltage = "V" if "V" in table.variables else states[0]
    recorded = tuple(table.recorded) or (voltage, "spikes")
    return Model(name, table.input, parameters, variables, recorded, voltage, header)
