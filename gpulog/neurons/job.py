"""Packs the Job structure of kernels/models/advance.h."""

import ctypes
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpulog.cuda.arrays import DeviceArray, address_of, is_aligned
from gpulog.neurons.model import Model

Buffer = np.ndarray | DeviceArray


def require_aligned(what: str, buffer: Buffer) -> None:
    if not is_aligned(address_of(buffer), buffer.shape, buffer.strides, buffer.dtype.itemsize):
        raise ValueError(
            f"{what} is not aligned to {buffer.dtype.itemsize} bytes, as happens to a field of "
            "packed records: use an array of its own"
        )


def _stride(buffer: Buffer, axis: int) -> int:
    """In values. An axis of length one serves for every step or neuron."""
    return 0 if buffer.shape[axis] == 1 else buffer.strides[axis] // buffer.dtype.itemsize


class Variant(NamedTuple):
    """What a GPU's kernel is compiled for, so that it keeps no more in registers than it must."""

    varying: int  # a bit for each parameter that differs between neurons
    is_noisy: bool


def variant_of(model: Model, values: Mapping[str, Buffer | float]) -> Variant:
    own = [values.get(field.name, 0.0) for field in model.parameters]
    varies = [bool(getattr(value, "shape", ())) for value in own]
    noises = (i for i, field in enumerate(model.parameters) if field.is_noise)
    varying = sum(differs << bit for bit, differs in enumerate(varies[:64]))
    return Variant(varying, any(varies[i] or own[i] != 0 for i in noises))


def pack_outputs(model: Model, outputs: Mapping[str, tuple[Buffer, range]]) -> bytes:
    """The variables that are named get the steps that are named, in successive rows."""
    places = dict.fromkeys(model.outputs, (0, 0, 1, 0))
    for name, (rows, kept) in outputs.items():
        places[name] = address_of(rows), kept.start, kept.step, kept[-1] + 1
    return b"".join(struct.pack("<4q", *place) for place in places.values())


@dataclass
class KernelJob:
    """`fields` maps names to vectors with a value for each neuron, or to shared parameters."""

    model: Model
    dtype: np.dtype
    size: int
    dt: float
    fields: Mapping[str, Buffer | float]
    fault_marks: ctypes.Array
    input_limits: tuple[float, float]
    noise_key: int = 0
    first_neuron: int = 0

    def __post_init__(self) -> None:
        field_format = "2qd" if self.dtype == np.float64 else "2qf4x"
        self._field, self._head = (
            struct.Struct(f"<{field_format}"),
            struct.Struct(f"<2qdq24s{field_format}q"),
        )
        self._no_outputs = pack_outputs(self.model, {})
        parameters = [field.name for field in self.model.parameters]
        values = (self.fields.get(name, 0.0) for name in (*parameters, *self.model.outputs))
        packed_fields = b"".join(map(self._pack_field, values))
        self.variant = variant_of(self.model, self.fields)
        self._noise = struct.pack("<Q2q", self.noise_key, self.first_neuron, self.variant.is_noisy)
        marks = ctypes.addressof(self.fault_marks)
        self._ends = {
            checks: packed_fields + struct.pack("<2q2d", marks, checks, *self.input_limits)
            for checks in (False, True)
        }

    def _pack_field(self, value: Buffer | float) -> bytes:
        if isinstance(value, float):
            return self._field.pack(0, 0, value)
        return self._field.pack(address_of(value), _stride(value, -1), 0)

    def pack(
        self,
        steps: int,
        stimulus: Buffer | float,
        outputs: bytes | None = None,
        done: int = 0,
        checks_input: bool = False,
    ) -> bytes:
        """A stimulus array has the axes (steps or 1, size or 1). The noise goes on after `done`."""
        if isinstance(stimulus, float):
            source = 0, 0, stimulus, 0
        else:
            source = address_of(stimulus), _stride(stimulus, -1), 0.0, _stride(stimulus, 0)
        head = self._head.pack(self.size, steps, self.dt, done, self._noise, *source)
        return head + (outputs or self._no_outputs) + self._ends[checks_input]
