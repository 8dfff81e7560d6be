"""A model is a table of fields, in the order in which its header declares them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpulog.cuda.exporters import as_host_array
from gpulog.neurons.header import Header

_ABOVE_0 = 1e-30  # see `above` in kernels/models/model.h


@dataclass(frozen=True)
class Field:
    name: str
    unit: str
    default: float = 0.0  # NaN: the kernel chooses
    spread: float = 0.0  # each neuron draws its own default, up to this much above
    low: float = -math.inf
    high: float = math.inf
    derived: bool = False  # follows from the states, and cannot be set
    is_noise: bool = False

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
            raise ValueError(f"{self.name} must be {self.range_text}, not {values[wrong].flat[0]}")
        with np.errstate(over="ignore"):
            too_large = np.isinf(values.astype(dtype))
        if too_large.any():
            raise ValueError(
                f"{self.name} is {values[too_large].flat[0]}, too large for {np.dtype(dtype)}"
            )
        return values.astype(np.float64).reshape(values.shape[:1])

    def limits(self, dtype: np.dtype) -> tuple[float, float]:
        """The range as `dtype` rounds it. Infinity and NaN lie outside."""
        most = float(np.finfo(dtype).max)
        low, high = np.clip([self.low, self.high], -most, most).astype(dtype)
        return float(low), float(high)

    @property
    def range_text(self) -> str:
        if self.high < math.inf:
            return f"from {self.low:g} to {self.high:g}"
        if self.low == -math.inf:
            return "finite"
        return "finite and " + ("above 0" if self.low == _ABOVE_0 else f"{self.low:.9g} or more")


@dataclass(frozen=True)
class Model:
    name: str
    input: Field
    parameters: tuple[Field, ...]
    variables: tuple[Field, ...]
    recorded: tuple[str, ...]  # by an experiment that does not say
    voltage: str  # the variable of its debug file: V, or else its first state
    header: Header | None  # None if it is built in

    @property
    def settable(self) -> dict[str, Field]:
        return {f.name: f for f in (*self.parameters, *self.variables) if not f.derived}

    @property
    def header_hash(self) -> bytes:
        return self.header.sha256.encode() if self.header else b""

    @property
    def input_rule(self) -> str:
        unit = f", in {self.input.unit}" if self.input.unit else ""
        return f"the input of {self.name} must be {self.input.range_text}{unit}"

    @property
    def spike_dtype(self) -> np.dtype:
        """Of the kernel's rows of spikes. A loaded model's have -1 for a wrong count."""
        return np.dtype(np.int16 if self.header else np.uint8)

    @property
    def outputs(self) -> dict[str, str]:
        """The unit of all that can be recorded, in the order of the kernel's outputs."""
        return {f.name: f.unit for f in self.variables} | {"I": self.input.unit, "spikes": ""}
