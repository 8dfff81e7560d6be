"""The debug files of Neurokernel's class: which files they may replace, and what they record."""

import errno
import itertools
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gpulog.format.closed import open_foreign
from gpulog.format.kinds import TraceSpec
from gpulog.format.locks import has_writer
from gpulog.logger.logger import Logger, Probe, recorder_of
from gpulog.models import RECEPTOR
from gpulog.neurons.changes import Changes, changes_path
from gpulog.neurons.debug_files import debug_paths, open_pair
from gpulog.neurons.job import Buffer
from gpulog.reading.reader import FileReader

_RATES = "binding_rate"
_TRACES = {"array": "I", "I_drive": "I_drive"}, {"array": "V"}  # of each file, and their sources
_OTHER_NAMES = {_RATES, changes_path("", _RATES)}


def _is_neurokernels(path: Path, names: set[str]) -> bool:
    """Its `array` has a row of floats for each step, and can grow."""
    with open_foreign(path) as file:
        array = file.get("array")
        if not isinstance(array, h5py.Dataset) or not set(file) <= names:
            return False
        return array.ndim == 2 and array.dtype.kind == "f" and array.maxshape[0] is None


def _is_debug_file(path: Path, traces: Mapping[str, str]) -> bool:
    names = {*traces, *_OTHER_NAMES}
    with FileReader(path) as reader:
        if reader.identity is None:
            return _is_neurokernels(path, names)
        stored, attrs = reader.names(), reader.snapshot.attrs
        if "array" not in stored:  # as a crash while the files were made leaves them
            return not attrs and set(stored) <= _OTHER_NAMES
        if re.search("[0-9a-f]{32}", str(attrs.get("run"))):  # the identity of a `gpulog run`
            return not any("/" in name for name in stored)
        spec = reader.stored("array").spec
        is_ours = isinstance(spec, TraceSpec) and spec.units == RECEPTOR.outputs[traces["array"]]
        return is_ours and set(stored) <= names


def _require_replaceable(path: Path, traces: Mapping[str, str]) -> None:
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    if path.is_file() and has_writer(path):
        raise OSError(errno.EBUSY, "in use by another writer: give each LPU its own id", str(path))
    try:
        if path.is_file() and _is_debug_file(path, traces):
            return
    except (OSError, ValueError):  # what cannot be read may be anything
        pass
    reason = "debug=True replaces only a debug file: move this one away, or choose another LPU_id"
    raise FileExistsError(errno.EEXIST, reason, str(path.absolute()))


def _replace_pair(name: str, size: int, dt: float) -> tuple[Logger, Logger]:
    paths = debug_paths(Path(), name)
    for path, traces in zip(paths, _TRACES, strict=True):
        _require_replaceable(path, traces)
    return open_pair(paths, size, dt)


def _open_anonymous(size: int, dt: float) -> tuple[str, tuple[Logger, Logger]]:
    """Under the first name whose files may be replaced."""
    for number in itertools.count(1):
        name = "anon" if number == 1 else f"anon_{number}"
        try:
            return name, _replace_pair(name, size, dt)
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.EEXIST):
                raise
    raise AssertionError


class DebugFiles:
    """`arrays` are the class's attributes, and `rates` are the binding rates on the host."""

    def __init__(
        self, lpu: Any, dt: float, ids: Any, arrays: Mapping[str, Buffer], rates: np.ndarray
    ) -> None:
        size = len(rates)
        if lpu is None:
            self.lpu, self.logs = _open_anonymous(size, dt)
        else:
            self.lpu, self.logs = lpu, _replace_pair(str(lpu), size, dt)
        self.logs[0].write(_RATES, rates)
        self._probes: list[Probe] = []
        for log, traces in zip(self.logs, _TRACES, strict=True):
            for name, variable in traces.items():
                log.create_array(name, size, units=RECEPTOR.outputs[variable], ids=ids)
            self._probes.append(log.probe({name: arrays[own] for name, own in traces.items()}))
        self._connections = [recorder_of(log).connection for log in self.logs]
        self._changes = Changes(recorder_of(self.logs[0]), "", dt, {_RATES: rates})
        self._rates, self._steps = rates, 0

    @property
    def is_open(self) -> bool:
        return all(connection.is_usable for connection in self._connections)

    def require_open(self) -> None:
        for connection in self._connections:
            connection.check("eval")

    def has_rates(self, rates: np.ndarray) -> bool:
        return rates.tobytes() == self._rates.tobytes()

    def store_rates(self, rates: np.ndarray) -> None:
        """Those of the next step."""
        if not self.has_rates(rates):
            self._changes.note({_RATES: rates.reshape(-1)}, rates.dtype)
            self._changes.store(self._steps)
            self._rates = rates.copy()

    def sample(self, stream: Any) -> None:
        self._steps += 1
        for probe in self._probes:
            probe.sample(stream)

    def close(self) -> None:
        try:
            self.logs[0].close()
        finally:
            self.logs[1].close()
