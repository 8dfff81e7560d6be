"""Finds a loaded model's variables and spikes. All use of PyGeNN's internals is in this file."""

# ruff: noqa: SLF001
import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gpulog.cuda.arrays import DeviceArray, c_strides
from gpulog.cuda.exporters import as_host_array
from gpulog.errors import unknown
from gpulog.logger.layout import Rows

SPIKES = "spikes"
_TESTED_VERSION = "5.4.0"
_CPU, _CUDA = "single_threaded_cpu", "cuda"


@dataclass(repr=False, eq=False)  # showing it could read memory that GeNN has freed
class Source:
    """GeNN writes each step into one of the `slots`, whose shape is (slots, [batch,] values)."""

    path: str
    slots: Rows
    size: int  # of neurons or synapses
    is_spikes: bool = False
    is_shared: bool = False  # one value stands for all neurons
    delayed_by: Any = None  # the population whose delay pointer names the slot
    coords: dict[str, np.ndarray] = field(default_factory=dict)
    places: np.ndarray | None = None  # of the synapses among the values, if those have padding

    @property
    def batch(self) -> int | None:
        return self.slots.shape[1] if self.slots.ndim == 3 else None

    def has_columns_of(self, other: "Source") -> bool:
        is_alike = (self.slots.shape[1:], self.size) == (other.slots.shape[1:], other.size)
        return is_alike and all(map(np.array_equal, self.coords.values(), other.coords.values()))


class _Declared(NamedTuple):
    variable: Any
    neurons: Any  # the population that it has a value for each of, or None for the synapses
    is_fused: bool = False


class _Owner:
    """Keeps the model alive while the GPU reads from it, which costs the logger no memory."""

    nbytes = 0

    def __init__(self, model: Any) -> None:
        self._model = model


def _pygenn() -> Any:
    return sys.modules["pygenn"]


def _unsupported(reason: str) -> RuntimeError:
    return RuntimeError(
        f"Monitor cannot read this GeNN, {getattr(_pygenn(), '__version__', 'of no version')}: "
        f"{reason}; it was tested with GeNN {_TESTED_VERSION}"
    )


@contextlib.contextmanager
def _using_internals() -> Iterator[None]:
    try:
        yield
    except AttributeError as error:
        raise _unsupported(f"an internal that it needs is missing ({error})") from error


def runtime_of(model: Any) -> Any:
    """None while the model is not loaded. Whoever keeps it keeps `unload` from freeing memory."""
    return model._runtime


def loaded_runtime_of(model: Any) -> Any:
    is_model = isinstance(model, getattr(sys.modules.get("pygenn"), "GeNNModel", ()))
    if not is_model:
        raise TypeError(f"model must be a pygenn.GeNNModel, not {type(model).__name__}")
    with _using_internals():
        if not model._loaded:
            raise RuntimeError(f"the model {model.name} is not loaded: call its build() and load()")
        if model.backend_name not in (_CPU, _CUDA):
            raise ValueError(
                f"Monitor reads GeNN's back ends {_CUDA} and {_CPU}, not {model.backend_name}"
            )
        return runtime_of(model)


@functools.cache
def report_assigned_timesteps(model_type: Any, report: Callable[[Any, int], None]) -> None:
    """Wraps the class's setter, once. A reset leaves no trace when the model has run on since."""
    plain = model_type.timestep

    def assign(model: Any, timestep: int) -> None:
        plain.fset(model, timestep)
        report(model, model.timestep)

    with _using_internals():
        model_type.timestep = plain.setter(assign)


def find_sources(model: Any, group: Any, names: list[str]) -> list[Source]:
    with _using_internals():
        finder = _Finder(model, group)
        return [finder.source(name) for name in names]


def slot_finder(source: Source) -> Callable[[Any, int], int]:
    """Its result gives the slot that the last step wrote, from the runtime and its `timestep`."""
    count, population = len(source.slots), source.delayed_by
    if population is None:
        return lambda runtime, timestep: (timestep - 1) % count
    return lambda runtime, timestep: runtime.get_delay_pointer(population)


class _Finder:
    """It asks the runtime, since PyGeNN's variables do not show what lies only on the device."""

    def __init__(self, model: Any, group: Any) -> None:
        self._model, self._group, self._runtime = model, group, loaded_runtime_of(model)
        self._is_population = group in model.neuron_populations.values()
        self._declared = {own.variable.name: own for own in self._declarations()}

    def _declarations(self) -> list[_Declared]:
        model, group = self._model, self._group
        if self._is_population:
            return [_Declared(variable, group) for variable in group.model.get_vars()]
        if group in model.current_sources.values():
            return [_Declared(variable, group.target_pop) for variable in group.model.get_vars()]
        if group not in model.synapse_populations.values():
            raise ValueError(
                f"{getattr(group, 'name', group)!r} is no neuron population, synapse population "
                f"or current source of the model {model.name}; give the group, not its name"
            )
        weights, inputs = group.wu_initialiser.snippet, group.ps_initialiser.snippet
        return [
            *(_Declared(own, None) for own in weights.get_vars()),
            *(
                _Declared(own, group.src, group._wu_pre_model_fused)
                for own in weights.get_pre_vars()
            ),
            *(
                _Declared(own, group.trg, group._wu_post_model_fused)
                for own in weights.get_post_vars()
            ),
            *(_Declared(own, group.trg, group._ps_model_fused) for own in inputs.get_vars()),
        ]

    def source(self, name: str) -> Source:
        path = f"{self._group.name}/{name}"
        if name == SPIKES and self._is_population:
            return self._spikes(path)
        if name not in self._declared:
            known = [*self._declared, *[SPIKES] * self._is_population]
            raise ValueError(f"{self._group.name}: {unknown('variable', name, known)}")
        variable, neurons, is_fused = self._declared[name]
        if is_fused:
            raise ValueError(
                f"{path} shares its memory with other synapse populations; build the model "
                "without fuse_postsynaptic_models and fuse_pre_post_weight_update_models"
            )
        dims, all_dims = _pygenn().get_var_access_dim(variable.access), _pygenn().VarAccessDim
        batch = self._model.batch_size if dims & all_dims.BATCH else 1
        dtype = np.dtype(self._model.genn_types[variable.type.resolve(self._model._type_context)])
        if not dims & all_dims.ELEMENT:
            return self._of_neurons(path, name, dtype, batch, neurons, is_shared=True)
        if neurons is None:
            return self._of_synapses(path, name, dtype, batch)
        return self._of_neurons(path, name, dtype, batch, neurons, is_shared=False)

    def _spikes(self, path: str) -> Source:
        if SPIKES in self._declared:
            raise ValueError(f"{path} could mean the spikes or the variable; rename the variable")
        if not self._group.spike_recording_enabled:
            raise ValueError(
                f"{path}: set the population's spike_recording_enabled = True before build(), "
                "and call load(num_recording_timesteps=1)"
            )
        size, batch = self._group.num_neurons, self._model.batch_size
        row = (*[batch] * (batch > 1), -(-size // 32))
        steps = self._count_in("recordSpk", 4 * math.prod(row))
        ring = self._view("recordSpk", np.dtype(np.uint32), (steps, *row))
        return Source(path, ring, size, is_spikes=True)

    def _of_neurons(
        self, path: str, name: str, dtype: np.dtype, batch: int, neurons: Any, is_shared: bool
    ) -> Source:
        size = 1 if is_shared else neurons.num_neurons
        slots = self._slots(name, dtype, batch, size, neurons._num_delay_slots if neurons else 1)
        source = Source(path, slots, size, is_shared=is_shared)
        if len(slots) > 1:
            source.delayed_by = neurons
            self._runtime.get_delay_pointer(neurons)  # so that no later step finds it missing
        return source

    def _of_synapses(self, path: str, name: str, dtype: np.dtype, batch: int) -> Source:
        group, pygenn = self._group, _pygenn()
        if group.matrix_type & pygenn.SynapseMatrixWeight.KERNEL:
            size = math.prod(group.kernel_size)
            return Source(path, self._slots(name, dtype, batch, size), size)
        if not group.matrix_type & pygenn.SynapseMatrixWeight.INDIVIDUAL:
            raise ValueError(f"{path} is not stored: GeNN computes it whenever it is needed")
        senders, places = group.src.num_neurons, None
        if group.matrix_type & pygenn.SynapseMatrixConnectivity.DENSE:
            room = group.trg.num_neurons
            pre, post = np.indices((senders, room), np.int32).reshape(2, -1)
        else:
            room = group.max_connections
            places, post = self._sparse_synapses(path, senders, room)
            pre = (places // room).astype(np.int32)
        slots = self._slots(name, dtype, batch, senders * room)
        return Source(path, slots, len(pre), coords={"pre": pre, "post": post}, places=places)

    def _sparse_synapses(self, path: str, senders: int, room: int) -> tuple[np.ndarray, np.ndarray]:
        """Their places and their targets. Each sender has `room` for that many."""
        if self._group._any_ccu_references:
            raise ValueError(
                f"{path} has a custom connectivity update, so a column would not stay one synapse"
            )
        lengths = as_host_array(self._slots("rowLength", np.dtype(np.uint32), 1, senders))[0]
        places = np.flatnonzero(np.arange(room) < lengths[:, None])
        if not len(places):
            raise ValueError(f"{path} has no synapses")
        index_type = np.dtype(self._model.genn_types[self._group._sparse_ind_type])
        targets = as_host_array(self._slots("ind", index_type, 1, senders * room))[0]
        return places, targets[places].astype(np.int32)

    def _slots(self, name: str, dtype: np.dtype, batch: int, size: int, delays: int = 1) -> Rows:
        """GeNN keeps (batch, slots, size). Only a variable that is read late has all `delays`."""
        count = self._count_in(name, batch * size * dtype.itemsize)
        if count not in (1, delays):
            raise self._other_layout(name)
        member, slot, value = c_strides((batch, count, size), dtype.itemsize)
        if batch == 1:
            return self._view(name, dtype, (count, size))
        return self._view(name, dtype, (count, batch, size), (slot, member, value))

    def _other_layout(self, name: str) -> RuntimeError:
        return _unsupported(f"the array {name} of {self._group.name} has an unexpected size")

    def _array(self, name: str) -> Any:
        try:
            return self._runtime.get_array(self._group, name)
        except LookupError:
            raise _unsupported(f"{self._group.name} has no array {name}") from None

    def _count_in(self, name: str, row_bytes: int) -> int:
        """The host's view has the array's size even if the host has no copy."""
        count, rest = divmod(self._array(name).host_view.nbytes, row_bytes)
        if rest or not count:
            raise self._other_layout(name)
        return count

    def _view(
        self, name: str, dtype: np.dtype, shape: tuple[int, ...], strides: tuple[int, ...] = ()
    ) -> Rows:
        """Zero-copy memory is read by the GPU too, since only that keeps the order of the steps."""
        array, strides = self._array(name), strides or c_strides(shape, dtype.itemsize)
        if self._model.backend_name == _CPU:
            return np.ndarray(shape, dtype, array.host_view, 0, strides)
        return DeviceArray(array._device_pointer, shape, strides, dtype, _Owner(self._model))
