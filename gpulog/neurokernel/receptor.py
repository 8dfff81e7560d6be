"""Neurokernel's class, on gpulog's kernel and logger."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpulog.cuda.arrays import DeviceArray
from gpulog.cuda.context import Context
from gpulog.cuda.exporters import as_array, as_host_array
from gpulog.cuda.gpuarrays import as_gpuarray
from gpulog.logger.logger import Logger
from gpulog.models import RECEPTOR
from gpulog.neurokernel.debugging import DebugFiles
from gpulog.neurokernel.synapses import Synapses, device_pointer
from gpulog.neurons.engines import CpuEngine, CudaEngine, Engine
from gpulog.neurons.faults import Faults
from gpulog.neurons.job import Buffer, KernelJob, require_aligned
from gpulog.neurons.simulation import check_dt, check_size
from gpulog.neurons.stimulus import require_in_range

_FLOAT = np.dtype(np.float64)
_INPUT_LIMITS = RECEPTOR.input.limits(_FLOAT)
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


def _live(name: str) -> Any:
    """An array that the kernel uses. Assigning copies into it, so it cannot be left behind."""

    def get(self: "Olfactory_receptor") -> Any:
        self._may_have_new_rates |= name == "binding_rate"
        return self._shown[name]

    def assign(self: "Olfactory_receptor", given: Any) -> None:
        self._may_have_new_rates |= name == "binding_rate"
        if given is self._shown[name]:  # as after +=
            return
        target, values = self._arrays[name], as_host_array(given)
        if name == "I":
            require_in_range(values.reshape(-1), _INPUT_LIMITS, RECEPTOR)
        elif field := RECEPTOR.settable.get(_STARTING.get(name, name)):
            field.checked(values.reshape(-1), values.size)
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
        if not len(n_dict["id"]):
            raise ValueError("n_dict has no neurons")
        size = self.num_neurons = check_size(len(n_dict["id"]))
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
        fields, marks = self._fields() | {"spikes": flags}, self._engine.fault_marks
        self._job = KernelJob(RECEPTOR, _FLOAT, size, self.dt, fields, marks, _INPUT_LIMITS)
        self._engine.prepare(self._job)
        self._step = self._job.pack(1, self._arrays["I"].reshape((1, size)), checks_input=True)
        self._faults = Faults(marks, RECEPTOR, size, None)
        self._may_have_new_rates = False
        self.I_file: Logger | None = None
        self.V_file: Logger | None = None
        self._files: DebugFiles | None = None
        if debug:
            self._files = DebugFiles(LPU_id, self.dt, n_dict["id"], self._arrays, rates[:, 0])
            self.LPU_id = self._files.lpu
            self.I_file, self.V_file = self._files.logs

    def __repr__(self) -> str:
        about = f"{self.num_neurons} neurons on {self._engine.name}, dt = {self.dt:g} s"
        return f"<gpulog Olfactory_receptor: {about}>"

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
        """Advances by dt with the input I, which is an odour and cannot be negative.

        `st` is a CUDA stream.

            cells.eval()
        """
        self._faults.raise_any()
        if isinstance(odours := self._arrays["I"], np.ndarray):  # on a GPU the kernel checks them
            require_in_range(odours, _INPUT_LIMITS, RECEPTOR)
        with self._engine.on(st):
            if self._files:
                self._files.require_open()
                self._store_rates(self._files)
            self._engine.copy(self._arrays["V_prev"], self._arrays["V"])
            self._engine.launch(self._job, self._step, 1)
            if self._files:
                self._files.sample(st)

    def _store_rates(self, files: DebugFiles) -> None:
        """Reading a GPU's means waiting, so that is done only after the attribute was used."""
        rates = self._arrays["binding_rate"]
        if isinstance(rates, np.ndarray):
            files.store_rates(rates)
        elif self._may_have_new_rates:
            files.store_rates(self._engine.download(rates))
        self._may_have_new_rates = False

    def post_run(self) -> None:
        """Waits for the last step, and closes any debug files.

        It raises what has gone wrong on a GPU, if `eval` has not.

            cells.post_run()
        """
        files = self._files if self._files and self._files.is_open else None
        try:
            with self._engine.on():
                rates = self._engine.download(self._arrays["binding_rate"])
        finally:
            if self._files:
                self._files.close()
        self._faults.raise_unreported()
        may_have_missed = isinstance(self._engine, CudaEngine) and not self._may_have_new_rates
        if files and may_have_missed and not files.has_rates(rates):
            raise ValueError(
                "binding_rate was changed through a reference that was kept, so the debug file "
                "lacks that change: use the attribute binding_rate each time you change it"
            )
