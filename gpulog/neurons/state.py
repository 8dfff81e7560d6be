"""A population's parameters and variables, on its device."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpulog.neurons.engines import Engine
from gpulog.neurons.job import Buffer, KernelJob
from gpulog.neurons.model import Model

SPIKE_COUNT = np.dtype(np.int32)


class State:
    """Every method must be called inside `engine.on`."""

    def __init__(self, model: Model, size: int, dt: float, dtype: np.dtype, engine: Engine) -> None:
        self.model, self.size, self.dt, self.dtype, self.engine = model, size, dt, dtype, engine
        self.fields: dict[str, Buffer | float] = {}
        self._parameters = {field.name for field in model.parameters}
        self._scratch: dict[str, Buffer] = {}

    def assign(self, values: Mapping[str, np.ndarray]) -> None:
        """Then settles any gate that is NaN, and brings the currents up to date."""
        for name, value in values.items():
            if name in self._parameters and value.ndim == 0:
                self.fields[name] = float(value.astype(self.dtype))
                continue
            if isinstance(self.fields.get(name, 0.0), float):
                dtype = SPIKE_COUNT if name == "spikes" else self.dtype
                self.fields[name] = self.engine.empty((self.size,), dtype)
            self.engine.upload(self.fields[name], value)
        self._job = KernelJob(self.model, self.dtype, self.size, self.dt, self.fields)
        self.engine.prepare(self._job)
        self.advance(0, 0.0, {})

    def read(self, name: str) -> np.ndarray:
        """A shared parameter comes as a scalar."""
        value = self.fields[name]
        return (
            np.array(value, self.dtype) if isinstance(value, float) else self.engine.download(value)
        )

    def _rows(self, name: str, shape: tuple[int, ...], dtype: np.dtype) -> Buffer:
        rows = self._scratch.get(name)
        if rows is None or len(rows) < shape[0] or rows.shape[1] != shape[1]:
            rows = self._scratch[name] = self.engine.empty(shape, dtype)
        return rows[: shape[0]]

    def place(self, stimulus: Buffer | float) -> Buffer | float:
        """Where the kernel can read it, in memory that the next call reuses."""
        if not isinstance(stimulus, np.ndarray) or self.engine.name == "cpu":
            return stimulus
        rows = self._rows(f"stimulus {stimulus.shape[1]}", stimulus.shape, self.dtype)
        self.engine.upload(rows, stimulus)
        return rows

    def advance(self, steps: int, stimulus: Any, wanted: Mapping[str, range]) -> dict[str, Buffer]:
        """Returns the wanted steps of each variable, in memory that the next call reuses."""
        rows = {
            name: self._rows(name, (len(kept), self.size), output_dtype(name, self.dtype))
            for name, kept in wanted.items()
        }
        outputs = {name: (rows[name], kept) for name, kept in wanted.items()}
        self.engine.launch(self._job, self._job.pack(steps, stimulus, outputs), steps)
        return rows


def output_dtype(variable: str, real: np.dtype) -> np.dtype:
    return np.dtype(np.uint8) if variable == "spikes" else real
