"""Feeds a run its input, one block of steps at a time."""

from typing import Any

import numpy as np

from gpulog.cuda.arrays import DeviceArray, as_array
from gpulog.neurons.engines import CudaEngine, Engine
from gpulog.neurons.job import Buffer


def _finite(values: Any, dtype: np.dtype, first_row: int | None) -> np.ndarray:
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise TypeError(f"the stimulus must be real numbers, not {values.dtype}")
    with np.errstate(over="ignore"):
        converted = np.asarray(values, dtype, order="C")
    if not np.isfinite(converted).all():
        place = tuple(np.argwhere(~np.isfinite(converted))[0])
        where = "" if first_row is None else f" in row {first_row + place[0]}, column {place[1]}"
        raise ValueError(f"the stimulus is not finite{where}: {values[place]}")
    return converted


class Stimulus:
    """A scalar, (size,), (steps, size) or (steps, 1): on the host, on a device, or lazy."""

    def __init__(self, given: Any, steps: int, size: int, dtype: np.dtype, engine: Engine) -> None:
        self._dtype, self._engine = dtype, engine
        is_lazy = len(getattr(given, "shape", ())) == 2 and not (
            isinstance(given, np.ndarray) or hasattr(given, "__cuda_array_interface__")
        )
        values: Any = given if is_lazy and not hasattr(given, "detach") else as_array(given)
        shape = tuple(values.shape)
        self._varies = len(shape) == 2
        if shape not in ((), (size,)) and not (self._varies and shape[1] in (1, size)):
            raise ValueError(
                f"the stimulus must be a scalar or of shape ({size},), (steps, {size}) or "
                f"(steps, 1), not {shape}"
            )
        if self._varies and shape[0] < steps:
            raise ValueError(f"the stimulus has {shape[0]} rows, too few for {steps} steps")
        if isinstance(values, DeviceArray):
            values = self._from_device(values)
        self.on_device = values if isinstance(values, DeviceArray) else None
        if not self._varies:
            values = values if self.on_device is not None else _finite(values, dtype, None)
            values = values.reshape((1, *(shape or (1,))))
        elif isinstance(values, np.ndarray):
            height = max(1, (1 << 20) // shape[1])
            for first in range(0, steps, height):  # so that a bad value stops the run unstarted
                _finite(values[first : min(steps, first + height)], dtype, first)
        self._values = values
        self.width = values.shape[1]
        self.bytes_per_step = (
            self.width * dtype.itemsize * (self._varies and self.on_device is None)
        )

    def _from_device(self, values: DeviceArray) -> Buffer:
        if not isinstance(self._engine, CudaEngine):
            raise TypeError('the stimulus is on a GPU, but the population has device="cpu"')
        if values.dtype != self._dtype:
            raise TypeError(f"a stimulus on the GPU must be {self._dtype}, not {values.dtype}")
        return values

    def block(self, first: int, steps: int) -> Buffer | float:
        """For the kernel, unless it is a host array and the kernel runs on a GPU."""
        if self.on_device is not None:
            return self._values[first : first + steps] if self._varies else self._values
        if self._varies:
            return _finite(self._values[first : first + steps], self._dtype, first)
        return float(self._values[0, 0]) if self.width == 1 else self._values
