"""A fake of PyGeNN 5.4, for machines without GeNN. It has GeNN's layouts, and simulates nothing.

A step gives each variable random values, and a variable called `now` the step's time. The back end
"cuda" keeps the arrays on the GPU or its stand-in, and writes them in the default stream's order.
The same tests run against the real GeNN, which is what shows that this is like it. Batches, and all
about the device, follow GeNN's source code instead, since its CPU back end has neither.
"""

import enum
import math
from types import SimpleNamespace

import numpy as np

__version__ = "5.4.0 (a fake)"

VarAccessDim = enum.IntFlag("VarAccessDim", "ELEMENT BATCH")
VarLocation = enum.Enum("VarLocation", "DEVICE HOST_DEVICE HOST_DEVICE_ZERO_COPY")
SynapseMatrixConnectivity = SimpleNamespace(DENSE=1, SPARSE=2)
SynapseMatrixWeight = SimpleNamespace(INDIVIDUAL=4, PROCEDURAL=8, KERNEL=16)
_MATRIX_TYPES = {"DENSE": 1 | 4, "SPARSE": 2 | 4, "DENSE_PROCEDURALG": 1 | 8, "TOEPLITZ": 16}
_BUILT_IN = {"LIF": ["V", "RefracTime"], "StaticPulse": ["g"], "ExpCurr": [], "DeltaCurr": []}
_TYPES = {"float": np.float32, "double": np.float64, "int": np.int32, "uint8_t": np.uint8}


class VarAccess:
    READ_WRITE = VarAccessDim.ELEMENT | VarAccessDim.BATCH
    READ_ONLY = VarAccessDim.ELEMENT
    READ_ONLY_SHARED_NEURON = VarAccessDim.BATCH


def get_var_access_dim(access):
    return access


def _declare(name, kind, access=VarAccess.READ_WRITE):
    kind = SimpleNamespace(resolve=lambda context, kind=kind: context.get(kind, kind))
    return SimpleNamespace(name=name, type=kind, access=access)


def _create_model(name, vars=(), pre_vars=(), post_vars=(), **code):
    return SimpleNamespace(
        get_vars=lambda: [_declare(*own) for own in vars],
        get_pre_vars=lambda: [_declare(*own) for own in pre_vars],
        get_post_vars=lambda: [_declare(*own) for own in post_vars],
    )


create_neuron_model = create_weight_update_model = create_postsynaptic_model = _create_model
create_current_source_model = create_custom_connectivity_update_model = _create_model


def _snippet(given):
    if isinstance(given, str):
        return _create_model(given, [(name, "scalar") for name in _BUILT_IN[given]])
    return given


def init_weight_update(snippet, params=None, *values, pre_var_refs=None):
    return SimpleNamespace(snippet=_snippet(snippet), read_late=(pre_var_refs or {}).values())


init_postsynaptic = init_weight_update


def init_var(name, params):
    return params


init_sparse_connectivity = init_toeplitz_connectivity = init_var


def create_var_ref(group, name):
    return name


class _Array:
    """`values` has GeNN's layout. With a GPU, the host's copy is stale until it is pulled."""

    def __init__(self, values, is_on_gpu):
        self.values, self.host, self._memory = values, values, None
        if is_on_gpu:
            from pycuda import driver

            self.host, self._memory = np.zeros_like(values), driver.mem_alloc(values.nbytes)
            self._device_pointer, self._staged = int(self._memory), []
            self.write()
        self.host_view = self.host.reshape(-1).view(np.uint8).data

    def write(self):
        """As a kernel would: it is only queued."""
        if self._memory:
            from pycuda import driver

            self._staged.append(staged := driver.pagelocked_empty_like(self.values))
            staged[...] = self.values
            driver.memcpy_htod_async(self._memory, staged)

    def pull_from_device(self):
        if self._memory:
            from pycuda import driver

            driver.memcpy_dtoh(self.host, self._memory)


class _Variable:
    def __init__(self, group, declared, size, delays):
        model, access = group._model, declared.access
        self._group, self._delays, self.access = group, delays, access
        self._is_batched = access & VarAccessDim.BATCH and model.batch_size > 1
        slots = delays._num_delay_slots if delays else 1
        size = size if access & VarAccessDim.ELEMENT else 1
        shape = (model.batch_size if self._is_batched else 1, slots, size)
        dtype = _TYPES[declared.type.resolve(model._type_context)]
        self.name, values = declared.name, model._random.uniform(1, 100, shape).astype(dtype)
        self._array = self._stored = model._runtime.add(group, self.name, values)
        self.pull_from_device = self._array.pull_from_device

    def _slot(self):
        return self._group._model._runtime.pointers.get(self._delays, 0)

    def step(self, time):
        row, random = self._stored.values[:, self._slot()], self._group._model._random
        row[...] = time if self.name == "now" else random.uniform(1, 99, row.shape)
        self._stored.write()

    @property
    def values(self):
        return self.current_values  # which GeNN's is only without a delay

    @values.setter
    def values(self, given):
        self._array.host[...] = given

    def push_to_device(self):
        self._array.values[...] = self._array.host
        self._array.write()

    @property
    def current_values(self):
        row = self._array.host[:, self._slot()]
        if self._group.is_ragged(self.name):
            rows = row.reshape(len(row), self._group.src.num_neurons, -1)
            row = np.hstack([rows[:, i, :n] for i, n in enumerate(self._group.lengths)])
        return np.copy(row if self._is_batched else row[0])


class _Group:
    def __init__(self, model, name, /, **attributes):
        self._model, self.name, self._locations = model, name, {}
        vars(self).update(attributes)

    def set_var_location(self, name, location):
        self._locations[name] = location

    def is_ragged(self, name):
        return False

    def _variables(self, declared, size, delays=lambda name: None):
        made = {own.name: _Variable(self, own, size, delays(own.name)) for own in declared}
        self._model._runtime.variables += made.values()
        for name, variable in made.items():
            if self._locations.get(name) is VarLocation.DEVICE:
                variable._array = variable.pull_from_device = None  # PyGeNN does not show it
        return made


class _CurrentSource(_Group):
    def _load(self, steps):
        self.vars = self._variables(self.model.get_vars(), self.target_pop.num_neurons)


class _Population(_Group):
    spike_recording_enabled = False

    def _load(self, steps):
        model = self._model
        synapses = model.synapse_populations.values()
        outgoing = [own for own in synapses if own.src is self]
        delays = [own.axonal_delay_steps for own in outgoing]
        delays += [own.back_prop_delay_steps for own in synapses if own.trg is self]
        self._num_delay_slots = 1 + max(delays, default=0)
        if self._num_delay_slots > 1:
            model._runtime.pointers[self] = 0
        late = [name for own in outgoing for name in own.wu_initialiser.read_late]
        self.vars = self._variables(
            self.model.get_vars(), self.num_neurons, lambda name: self if name in late else None
        )
        if self.spike_recording_enabled:
            shape = (steps, model.batch_size, math.ceil(self.num_neurons / 32))
            self.ring = model._runtime.add(self, "recordSpk", np.zeros(shape, np.uint32))

    def fire(self, timestep):
        row = self.ring.values[timestep % len(self.ring.values)]
        row[...] = 0
        fired = self._model._random.random((len(row), self.num_neurons)) < 0.05
        members, neurons = np.nonzero(fired)
        np.bitwise_or.at(row, (members, neurons // 32), (1 << neurons % 32).astype(np.uint32))
        self.ring.write()

    @property
    def spike_recording_data(self):
        """Like GeNN's, it is right only when the ring has just been filled."""
        model, words = self._model, self.ring.host
        bits = np.unpackbits(words.view(np.uint8), axis=2, bitorder="little")
        found = (np.nonzero(bits[:, member]) for member in range(model.batch_size))
        return [((model.timestep - len(words) + steps) * model.dt, ids) for steps, ids in found]


class _Synapses(_Group):
    axonal_delay_steps = back_prop_delay_steps = 0
    _any_ccu_references = _wu_pre_model_fused = _wu_post_model_fused = False
    _sparse_ind_type = "int"

    @property
    def _ps_model_fused(self):
        siblings = [own for own in self._model.synapse_populations.values() if own.trg is self.trg]
        return self._model.fuse_postsynaptic_models and len(siblings) > 1

    def is_ragged(self, name):
        return self.matrix_type & SynapseMatrixConnectivity.SPARSE and name in self.vars

    def _connect(self):
        random, runtime = self._model._random, self._model._runtime
        linked = random.random((self.src.num_neurons, self.trg.num_neurons)) < self.wiring["prob"]
        self.lengths, (self._pre, self._post) = linked.sum(axis=1), np.nonzero(linked)
        self.max_connections = self.trg.num_neurons * 3 // 4
        targets = np.full((len(linked), self.max_connections), 255, _TYPES[self._sparse_ind_type])
        for row, own in zip(targets, linked, strict=True):
            row[: own.sum()] = np.flatnonzero(own)
        runtime.add(self, "ind", targets)
        runtime.add(self, "rowLength", self.lengths.astype(np.uint32))

    def _load(self, steps):
        src, trg, weights = self.src, self.trg, self.wu_initialiser.snippet
        self.max_connections = trg.num_neurons
        if self.matrix_type & SynapseMatrixConnectivity.SPARSE:
            self._connect()
        size = src.num_neurons * self.max_connections
        if self.matrix_type & SynapseMatrixWeight.KERNEL:
            self.kernel_size = [self.wiring[f"conv_{key}"] for key in ("kh", "kw", "ic", "oc")]
            size = math.prod(self.kernel_size)
        is_stored = not self.matrix_type & SynapseMatrixWeight.PROCEDURAL
        self.vars = self._variables(weights.get_vars() if is_stored else [], size)
        axons = src if self.axonal_delay_steps else None
        dendrites = trg if self.back_prop_delay_steps else None
        self.pre_vars = self._variables(weights.get_pre_vars(), src.num_neurons, lambda _: axons)
        self.post_vars = self._variables(
            weights.get_post_vars(), trg.num_neurons, lambda _: dendrites
        )
        self.psm_vars = self._variables(self.ps_initialiser.snippet.get_vars(), trg.num_neurons)

    def pull_connectivity_from_device(self):
        pass

    def get_sparse_pre_inds(self):
        return self._pre

    def get_sparse_post_inds(self):
        return self._post


class _Runtime:
    def __init__(self, is_on_gpu):
        self.timestep, self.pointers, self.variables, self.arrays = 0, {}, [], {}
        self._is_on_gpu = is_on_gpu

    def add(self, group, name, values):
        return self.arrays.setdefault((group, name), _Array(values, self._is_on_gpu))

    def get_array(self, group, name):
        return self.arrays[group, name]

    def get_delay_pointer(self, group):
        return self.pointers[group]


class GeNNModel:
    genn_types = _TYPES
    dt, batch_size, seed = 0.1, 1, 0
    fuse_postsynaptic_models = default_narrow_sparse_ind_enabled = False

    def __init__(self, precision="float", model_name="GeNNModel", backend="single_threaded_cpu"):
        self.name, self.backend_name, self._type_context = (
            model_name,
            backend,
            {"scalar": precision},
        )
        self.neuron_populations, self.synapse_populations, self.current_sources = {}, {}, {}
        self._runtime, self._loaded = None, False

    @property
    def timestep(self):
        return self._runtime.timestep

    @timestep.setter
    def timestep(self, timestep):
        self._runtime.timestep = timestep

    @property
    def t(self):
        return self.timestep * self.dt

    def add_neuron_population(self, name, size, neuron, params, values):
        made = _Population(self, name, num_neurons=size, model=_snippet(neuron))
        return self.neuron_populations.setdefault(name, made)

    def add_current_source(self, name, source, population, params, values):
        made = _CurrentSource(self, name, model=source, target_pop=population)
        return self.current_sources.setdefault(name, made)

    def add_synapse_population(self, name, kind, src, trg, weights, inputs, wiring=None):
        made = _Synapses(self, name, matrix_type=_MATRIX_TYPES[kind], src=src, trg=trg)
        made.wu_initialiser, made.ps_initialiser, made.wiring = weights, inputs, wiring
        made._sparse_ind_type = "uint8_t" if self.default_narrow_sparse_ind_enabled else "int"
        return self.synapse_populations.setdefault(name, made)

    def add_custom_connectivity_update(self, name, group_name, synapses, update):
        synapses._any_ccu_references = True

    def build(self, path_to_model="./"):
        if self.backend_name != "cuda" and self.batch_size > 1:
            raise RuntimeError("the CPU back end has no batches")

    def load(self, num_recording_timesteps=None):
        self._runtime = _Runtime(self.backend_name == "cuda")
        self._random = np.random.default_rng(self.seed or None)
        for groups in (self.neuron_populations, self.synapse_populations, self.current_sources):
            for group in groups.values():
                group._load(num_recording_timesteps)
        self._loaded = True

    def unload(self):
        for array in self._runtime.arrays.values():
            array.pull_from_device()  # cudaFree waits for the GPU too
            array.values[...] = 0
        self._runtime, self._loaded = None, False

    def _recorded(self):
        return [own for own in self.neuron_populations.values() if own.spike_recording_enabled]

    def step_time(self):
        runtime = self._runtime
        for group, pointer in runtime.pointers.items():
            runtime.pointers[group] = (pointer + 1) % group._num_delay_slots
        for variable in runtime.variables:
            if variable.access == VarAccess.READ_WRITE:
                variable.step(self.t)
        for population in self._recorded():
            population.fire(runtime.timestep)
        runtime.timestep += 1

    def pull_recording_buffers_from_device(self):
        for population in self._recorded():
            population.ring.pull_from_device()
