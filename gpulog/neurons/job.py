"""Packs the Job structure of kernels/models/advance.h."""

import struct
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from gpulog.cuda.arrays import DeviceArray, is_aligned
from gpulog.neurons.model import Model

Buffer = np.ndarray | DeviceArray
_NO_OUTPUT = struct.pack("<4q", 0, 0, 1, 0)


def address(buffer: Buffer) -> int:
    return buffer.pointer if isinstance(buffer, DeviceArray) else int(buffer.ctypes.data)


def require_aligned(what: str, buffer: Buffer) -> None:
    if not is_aligned(address(buffer), buffer.shape, buffer.strides, buffer.dtype.itemsize):
        raise ValueError(
            f"{what} is not aligned to {buffer.dtype.itemsize} bytes, as happens to a field of "
            "packed records: use an array of its own"
        )


def _stride(buffer: Buffer, axis: int) -> int:
    """In values. An axis of length one serves for every step or neuron."""
    return 0 if buffer.shape[axis] == 1 else buffer.strides[axis] // buffer.dtype.itemsize


def varying_mask(model: Model, per_neuron: Collection[str]) -> int:
    """A bit for each parameter that differs between neurons."""
    return sum((field.name in per_neuron) << bit for bit, field in enumerate(model.parameters[:64]))


@dataclass
class KernelJob:
    """`fields` maps names to vectors with a value for each neuron, or to shared parameters."""

    model: Model
    dtype: np.dtype
    size: int
    dt: float
    fields: Mapping[str, Buffer | float]

    def __post_init__(self) -> None:
        self._field = struct.Struct("<2qd" if self.dtype == np.float64 else "<2qf4x")
        self._outputs = list(self.model.outputs)
        parameters = [field.name for field in self.model.parameters]
        values = (self.fields.get(name, 0.0) for name in (*parameters, *self._outputs))
        self._packed_fields = b"".join(map(self._pack_field, values))
        per_neuron = [name for name, value in self.fields.items() if not isinstance(value, float)]
        self.varying = varying_mask(self.model, per_neuron)

    def _pack_field(self, value: Buffer | float) -> bytes:
        if isinstance(value, float):
            return self._field.pack(0, 0, value)
        return self._field.pack(address(value), _stride(value, -1), 0)

    def pack(
        self, steps: int, stimulus: Buffer | float, outputs: Mapping[str, tuple[Buffer, range]]
    ) -> bytes:
        """A stimulus array has the axes (steps or 1, size or 1). Outputs get the steps named."""
        step_stride = 0 if isinstance(stimulus, float) else _stride(stimulus, 0)
        parts = [struct.pack("<2qd", self.size, steps, self.dt), self._pack_field(stimulus)]
        parts.append(struct.pack("<q", step_stride))
        for name in self._outputs:
            if name in outputs:
                rows, kept = outputs[name]
                every = min(kept.step, steps)  # the kernel counts steps in 32 bits
                parts.append(struct.pack("<4q", address(rows), kept.start, every, kept[-1] + 1))
            else:
                parts.append(_NO_OUTPUT)
        return b"".join([*parts, self._packed_fields])
