"""A model is a table of fields, in the order of the structures in its header in kernels/."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulog.cuda.exporters import as_host_array

POSITIVE = 1e-30  # as a lower bound: above zero, also in float32


@dataclass(frozen=True)
class Field:
    name: str
    unit: str
    default: float = 0.0  # NaN: the kernel or the population chooses
    low: float = -math.inf
    high: float = math.inf
    derived: bool = False  # follows from the states, and cannot be set

    def checked(self, given: Any, size: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        """A float64 scalar, or one value for each neuron, that `dtype` can hold."""
        values = as_host_array(given)
        if values.dtype.kind not in "iuf":
            raise ValueError(f"{self.name} must be numbers, not {given!r:.60}")
        if values.shape not in ((), (size,), (size, 1)):
            raise ValueError(
                f"{self.name} must be a scalar or {size} values, one for each neuron, "
                f"not shape {values.shape}"
            )
        wrong = ~np.isfinite(values) | (values < self.low) | (values > self.high)
        if wrong.any():
            raise ValueError(f"{self.name} must be {self._range()}, not {values[wrong].flat[0]}")
        with np.errstate(over="ignore"):
            too_large = np.isinf(values.astype(dtype))
        if too_large.any():
            raise ValueError(
                f"{self.name} is {values[too_large].flat[0]}, too large for {np.dtype(dtype)}"
            )
        return values.astype(np.float64).reshape(values.shape[:1])

    def _range(self) -> str:
        if self.high < math.inf:
            return f"from {self.low:g} to {self.high:g}"
        if self.low == -math.inf:
            return "finite"
        return "finite and above 0" if self.low == POSITIVE else f"finite and {self.low:g} or more"


@dataclass(frozen=True)
class Model:
    name: str  # of its structure in kernels/
    input_unit: str
    parameters: tuple[Field, ...]
    variables: tuple[Field, ...]
    recorded: tuple[str, ...]  # by an experiment that does not say
    lowest_input: float = -math.inf

    @property
    def settable(self) -> dict[str, Field]:
        return {f.name: f for f in (*self.parameters, *self.variables) if not f.derived}

    @property
    def outputs(self) -> dict[str, str]:
        """The unit of all that can be recorded, in the order of the kernel's outputs."""
        return {f.name: f.unit for f in self.variables} | {"I": self.input_unit, "spikes": ""}
