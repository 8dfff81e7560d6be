"""Neurokernel's update_I: sums the states of a driver's own synapses into each neuron's input."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpulog.cuda.arrays import DeviceArray, address_of, stream_handle
from gpulog.cuda.compiler import Kernel
from gpulog.cuda.exporters import as_array
from gpulog.neurons.engines import CudaEngine, Engine
from gpulog.neurons.job import require_aligned


def device_pointer(given: Any) -> int | None:
    """The address in a Python int or a PyCUDA allocation; None for an array."""
    if hasattr(given, "shape") and given.shape != ():
        return None
    return int(given) if hasattr(given, "__int__") else None


@dataclass
class _Inputs:
    sources: np.ndarray
    targets: np.ndarray  # ascending
    order: np.ndarray

    @classmethod
    def read(cls, n_dict: Mapping[str, Any], prefix: str, size: int) -> "_Inputs":
        sources, targets = (
            np.asarray(n_dict.get(f"{prefix}_{end}", ())) for end in ("pre", "post")
        )
        if sources.shape != targets.shape or sources.ndim != 1:
            raise ValueError(f"n_dict: {prefix}_pre and {prefix}_post must be lists of one length")
        if (sources < 0).any() or (targets < 0).any() or (targets >= size).any():
            raise ValueError(
                f"n_dict: {prefix}_pre must be 0 or more, and {prefix}_post from 0 to {size - 1}"
            )
        order = np.argsort(targets, kind="stable")
        return cls(sources[order].astype(np.int64), targets[order].astype(np.int64), order)


class Synapses:
    def __init__(self, n_dict: Mapping[str, Any], size: int, engine: Engine) -> None:
        self._size = size
        self._currents = _Inputs.read(n_dict, "I", size)
        self._conductances = _Inputs.read(n_dict, "cond", size)
        reverse = np.asarray(n_dict.get("reverse", ()), np.float64)
        if reverse.shape != self._conductances.order.shape:
            raise ValueError("n_dict: reverse must have one potential for each entry of cond_pre")
        self._reverse = reverse[self._conductances.order]
        both = (self._currents, self._conductances)
        self._needed = max(int(inputs.sources.max(initial=-1)) + 1 for inputs in both)
        self._engine = engine
        self._kernel: Kernel | None = None

    def _check(self, states: np.ndarray | DeviceArray) -> None:
        if int(np.prod(states.shape)) < self._needed:
            raise ValueError(
                f"synapse_state has shape {states.shape}, but needs {self._needed} values"
            )

    def sum_on_host(self, synapse_state: Any, voltage: np.ndarray, current: np.ndarray) -> None:
        states = as_array(synapse_state)
        if isinstance(states, DeviceArray) or (self._needed and device_pointer(synapse_state)):
            raise TypeError("synapse_state must be a NumPy array, as spk was")
        self._check(states)
        states, inward, outward = states.reshape(-1), self._currents, self._conductances
        leaving = states[outward.sources] * (voltage[outward.targets] - self._reverse)
        current[:] = np.bincount(inward.targets, states[inward.sources], self._size)
        current -= np.bincount(outward.targets, leaving, self._size)

    def sum_on_device(self, synapse_state: Any, voltage: Any, current: Any, stream: Any) -> None:
        engine = self._engine
        assert isinstance(engine, CudaEngine)
        states = self._on_device(engine, synapse_state, stream) if self._needed else None
        kernel = self._kernel = self._kernel or self._upload(engine)
        reverse, *lists = map(address_of, self._tables)
        pointer = 0 if states is None else states.pointer
        arrays = pointer, address_of(voltage), reverse, address_of(current)
        with engine.reading(states):
            job = struct.pack("<9q", self._size, *arrays, *lists)
            kernel.launch(job, self._size, stream_handle(stream))

    def _on_device(self, engine: CudaEngine, given: Any, stream: Any) -> DeviceArray:
        if (pointer := device_pointer(given)) is not None:
            given = DeviceArray(pointer, (self._needed,), (8,), np.dtype(np.float64), given)
        states = as_array(given, stream)
        if not isinstance(states, DeviceArray) or states.dtype != np.float64:
            raise TypeError("synapse_state must be a float64 device array or its address")
        if not states.is_contiguous():
            raise ValueError("synapse_state must be contiguous")
        self._check(states)
        engine.context.require_own(states.pointer, "synapse_state", "spk")
        require_aligned("synapse_state", states)
        return states

    def _upload(self, engine: CudaEngine) -> Kernel:
        tables = [self._reverse]
        for inputs in (self._currents, self._conductances):
            tables += [np.searchsorted(inputs.targets, np.arange(self._size + 1)), inputs.sources]
        self._tables = [engine.empty(table.shape, table.dtype) for table in tables]
        for target, table in zip(self._tables, tables, strict=True):
            if table.size:
                engine.upload(target, table)
        return Kernel(engine.context, "device/synapses.cu", "sum_inputs")
