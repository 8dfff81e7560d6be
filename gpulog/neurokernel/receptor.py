"""Neurokernel's class, on gpulog's kernel and logger."""

import errno
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.context import Context
from gpulog.cuda.exporters import as_array, as_host_array
from gpulog.cuda.gpuarrays import as_gpuarray
from gpulog.format.locks import has_writer
from gpulog.logger.connection import Connection
from gpulog.logger.logger import Logger, Probe, recorder_of
from gpulog.models import RECEPTOR
from gpulog.neurokernel.synapses import Synapses, device_pointer
from gpulog.neurons.debug_files import debug_paths, open_pair
from gpulog.neurons.engines import CpuEngine, CudaEngine, Engine
from gpulog.neurons.job import Buffer, KernelJob, require_aligned
from gpulog.neurons.simulation import check_dt

_FLOAT = np.dtype(np.float64)
_STARTING = {"V": "V", "V_prev": "V", "X_1": "n", "X_2": "m", "X_3": "h"}
_STATE_COLUMNS = (
    *("bLR", "aG", "cAMP", "Ca", "CaCaM", "aCaMK", "IX"),
    *("inhcng", "I_cng", "I_cl", "I_ncx", "I_leak", "V_cilium"),
)


def _spike_flags(spk: Any, size: int) -> Buffer:
    if (pointer := device_pointer(spk)) is not None:
        return DeviceArray(pointer, (size,), (4,), np.dtype(np.int32), spk)
    flags = as_array(spk)
    if flags.dtype != np.int32 or not (flags is spk or isinstance(flags, DeviceArray)):
        raise TypeError("spk must be an int32 array, on the host or a device, or a device address")
    if flags.shape in ((size, 1), (1, size)):
        flags = flags.reshape((size,))
    if flags.ndim != 1 or len(flags) < size:
        raise ValueError(f"spk must have room for {size} flags, not shape {flags.shape}")
    if flags.is_jax if isinstance(flags, DeviceArray) else not flags.flags.writeable:
        raise ValueError("spk is read-only")
    return flags[:size]


def _open_debug_files(lpu: Any, size: int, dt: float) -> tuple[Any, Logger, Logger]:
    if lpu is not None:
        return lpu, *open_pair(debug_paths(Path(), str(lpu)), size, dt)
    for number in itertools.count(1):
        name = "anon" if number == 1 else f"anon_{number}"
        paths = debug_paths(Path(), name)
        try:
            if not (paths[0].exists() and has_writer(paths[0])):
                return name, *open_pair(paths, size, dt)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EEXIST):  # another process was quicker
                raise
    raise AssertionError


def _live(name: str) -> Any:
    """An array that the kernel uses. Assigning copies into it, so it cannot be left behind."""

    def get(self: "Olfactory_receptor") -> Any:
        return self._shown[name]

    def assign(self: "Olfactory_receptor", given: Any) -> None:
        if given is self._shown[name]:  # as after +=
            return
        target, values = self._arrays[name], as_host_array(given)
        with self._engine.on():
            self._engine.upload(target, values.reshape(target.shape) if values.ndim else values)

    return property(get, assign, doc=f"{name} of each neuron. Assigning copies into it.")


class Olfactory_receptor:
    """Olfactory receptor neurons, with the interface of Neurokernel's class of this name.

    `n_dict` holds the neurons' ids, starting states and synapses, and a step is `dt` seconds. `spk`
    gets a flag for each neuron that fires. It runs on the GPU if that is a device address or array,
    and on the CPU if it is NumPy's. With `debug` it writes two files that are named after `LPU_id`.
    The array attributes are live: the kernel reads and writes them in place.

        cells = Olfactory_receptor(n_dict, spk, 1e-4, debug=True, LPU_id="antenna")
    """

    I = _live("I")  # noqa: E741
    I_drive = _live("I_drive")
    binding_rate = _live("binding_rate")
    state = _live("state")
    V = _live("V")
    V_prev = _live("V_prev")
    X_1 = _live("X_1")
    X_2 = _live("X_2")
    X_3 = _live("X_3")

    def __init__(
        self,
        n_dict: Mapping[str, Any],
        spk: Any,
        dt: float,
        debug: bool = False,
        LPU_id: Any = None,
    ) -> None:
        for key in ("id", *_STARTING):
            if key not in n_dict:
                raise KeyError(f"n_dict has no {key!r}")
        size = self.num_neurons = len(n_dict["id"])
        if not size:
            raise ValueError("n_dict has no neurons")
        self.dt, self.debug, self.LPU_id, self.spk = check_dt(dt), debug, LPU_id, spk
        flags = _spike_flags(spk, size)
        require_aligned("spk", flags)
        self._engine: Engine = (
            CpuEngine()
            if isinstance(flags, np.ndarray)
            else CudaEngine(Context.owning(flags.pointer))
        )
        self._synapses = Synapses(n_dict, size, self._engine)
        rates = np.random.rand(size, 1)
        self._allocate(n_dict, rates)
        self._job = KernelJob(RECEPTOR, _FLOAT, size, self.dt, self._fields() | {"spikes": flags})
        self._engine.prepare(self._job)
        self._step = self._job.pack(1, self._arrays["I"].reshape((1, size)))
        self.I_file: Logger | None = None
        self.V_file: Logger | None = None
        self._probes: list[Probe] = []
        self._connections: list[Connection] = []
        if debug:
            self.LPU_id, self.I_file, self.V_file = _open_debug_files(LPU_id, size, self.dt)
            self.I_file.write("binding_rate", rates[:, 0])
            self._record(self.I_file, {"array": "I", "I_drive": "I_drive"}, n_dict["id"])
            self._record(self.V_file, {"array": "V"}, n_dict["id"])

    def __repr__(self) -> str:
        about = f"{self.num_neurons} neurons on {self._engine.name}, dt = {self.dt:g} s"
        return f"<gpulog Olfactory_receptor: {about}>"

    def _record(self, log: Logger, variables: dict[str, str], ids: Any) -> None:
        for name, variable in variables.items():
            log.create_array(name, self.num_neurons, units=RECEPTOR.outputs[variable], ids=ids)
        self._probes.append(log.probe({name: self._arrays[v] for name, v in variables.items()}))
        self._connections.append(recorder_of(log).connection)

    def _allocate(self, n_dict: Mapping[str, Any], rates: np.ndarray) -> None:
        size, fields = self.num_neurons, {field.name: field for field in RECEPTOR.variables}
        start = {"I": np.zeros(size), "I_drive": np.zeros((size, 1)), "binding_rate": rates}
        first = {name: fields[name].default for name in _STATE_COLUMNS} | {"inhcng": 1.0}
        start["state"] = np.tile(list(first.values()), (size, 1))
        for key, name in _STARTING.items():
            try:
                start[key] = np.broadcast_to(fields[name].checked(n_dict[key], size), size)
            except ValueError as error:
                raise ValueError(f"n_dict[{key!r}]: {error}") from None
        self._arrays = {name: self._engine.empty(v.shape, _FLOAT) for name, v in start.items()}
        self._shown: dict[str, Any] = {}
        with self._engine.on():
            for name, array in self._arrays.items():
                self._engine.upload(array, start[name])
                self._shown[name] = as_gpuarray(array) if isinstance(array, DeviceArray) else array
            self._engine.download(self._arrays["I"])  # waits, so that any stream may use them

    def _fields(self) -> dict[str, Buffer | float]:
        arrays, size = self._arrays, self.num_neurons
        fields: dict[str, Buffer | float] = {f.name: float(f.default) for f in RECEPTOR.parameters}
        fields |= {name: arrays[key] for key, name in _STARTING.items() if key != "V_prev"}
        fields |= {name: arrays[name].reshape((size,)) for name in ("I_drive", "binding_rate")}
        state = arrays["state"]
        for index, name in enumerate(_STATE_COLUMNS):
            fields[name] = (
                state.column(index) if isinstance(state, DeviceArray) else state[:, index]
            )
        return fields

    def update_I(self, synapse_state: Any, st: Any = None) -> None:
        """Sets I to the sum of the current inputs, less the sum of g (V - reverse).

        `synapse_state` holds those currents and conductances, and `st` is a CUDA stream.

            cells.update_I(synapse_state)
        """
        voltage, current = self._arrays["V"], self._arrays["I"]
        with self._engine.on(st):
            if isinstance(voltage, np.ndarray) and isinstance(current, np.ndarray):
                self._synapses.sum_on_host(synapse_state, voltage, current)
            else:
                self._synapses.sum_on_device(synapse_state, voltage, current, st)

    def eval(self, st: Any = None) -> None:
        """Advances by dt with the input I.

        `st` is a CUDA stream.

            cells.eval()
        """
        for connection in self._connections:
            connection.check("eval")
        with self._engine.on(st):
            self._engine.copy(self._arrays["V_prev"], self._arrays["V"])
            self._engine.launch(self._job, self._step, 1)
            for probe in self._probes:
                probe.sample(st)

    def post_run(self) -> None:
        """Closes the debug files.

        It does nothing if there are none.

            cells.post_run()
        """
        try:
            if self.I_file is not None:
                self.I_file.close()
        finally:
            if self.V_file is not None:
                self.V_file.close()
