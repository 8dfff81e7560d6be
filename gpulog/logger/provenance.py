"""Finds out what makes a recording. It imports nothing, starts no GPU, and never fails."""

import builtins
import contextlib
import ctypes
import functools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import gpulog
from gpulog.cuda import driver
from gpulog.format.provenance import Facts
from gpulog.logger.connection import Connection
from gpulog.logger.git import GitLookup
from gpulog.writer.messages import AddFacts

_FRAMEWORKS = (
    *("numpy", "cupy", "jax", "numba", "pycuda", "tensorflow", "torch", "warp"),
    *("arbor", "brian2", "brian2cuda", "nest", "neurokernel", "neuron", "pygenn"),
    *("norse", "snntorch", "spikingjelly"),
)
_lookups: dict[Path, GitLookup] = {}  # by script
_command: tuple[str, Path] | None = None


@contextlib.contextmanager
def running_as(command: str, source: Path) -> Iterator[None]:
    """For a command of gpulog's, whose input takes the script's place in the question to git."""
    global _command
    _command = command, source.absolute()
    try:
        yield
    finally:
        _command = None


def _script() -> tuple[str, Path] | None:
    main = sys.modules["__main__"]
    if _command or not os.path.isfile(getattr(main, "__file__", "")):
        return _command
    path = Path(str(main.__file__)).absolute()
    package = path.name == "__main__.py" and main.__package__
    return package or path.name, path


def _lookup_of(script: Path) -> GitLookup:
    """One for each process, whose code stays what it was. Only IPython runs a script anew."""
    if script not in _lookups or hasattr(builtins, "__IPYTHON__"):
        _lookups[script] = GitLookup(script)
    return _lookups[script]


def _forget_unfinished() -> None:
    """A forked child has no thread that would finish them."""
    for script in [script for script, lookup in _lookups.items() if not lookup.is_done]:
        del _lookups[script]


os.register_at_fork(after_in_child=_forget_unfinished)


@functools.cache
def _installed_version(name: str, file: str) -> str | None:
    """From the name of its record beside it, since importlib.metadata is slow to load."""
    for entry in os.listdir(Path(file).parent.parent):
        if entry.lower().startswith(f"{name}-") and entry.endswith(".dist-info"):
            return entry[len(name) + 1 : -len(".dist-info")]
    return None


def _version_of(name: str) -> str | None:
    with contextlib.suppress(Exception):
        # Any attribute of a module that is loaded lazily would make it load.
        contents = object.__getattribute__(sys.modules[name], "__dict__")
        if isinstance(version := contents.get("__version__"), str):
            return str(version)
        if type(sys.modules[name]).__name__ != "_LazyModule":
            return _installed_version(name, contents["__file__"])
    return None


def _frameworks() -> dict[str, str]:
    loaded = (name for name in _FRAMEWORKS if name in sys.modules)
    return {name: version for name in loaded if (version := _version_of(name))}


def _current_device() -> int:
    """That of this thread's CUDA context. Without one it raises, and has loaded nothing."""
    ctypes.CDLL("libcuda.so.1", os.RTLD_NOLOAD)
    if not driver.query("cuCtxGetCurrent"):
        raise LookupError("no context is current")
    return driver.query("cuCtxGetDevice")


class Provenance:
    """One logger's facts. They go with its first request, and later ones follow unanswered."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._git: GitLookup | None = None
        self._gpu_due = 0.0
        self.facts: Facts = {"gpulog": gpulog.__version__, "python": sys.version.split()[0]}
        self.facts |= self._news(None)
        with contextlib.suppress(Exception):
            if script := _script():
                self.facts["script"] = script[0]
                self._git = _lookup_of(script[1])
                self.facts |= self._git.facts

    def _news(self, device: int | None) -> Facts:
        found: Facts = {"frameworks": self.facts.get("frameworks", {}) | _frameworks()}
        if device is not None or ("gpu" not in self.facts and time.monotonic() >= self._gpu_due):
            self._gpu_due = time.monotonic() + 1  # a look for a missing library slows a flush
            with contextlib.suppress(Exception):
                found["gpu"] = driver.device_name(_current_device() if device is None else device)
        return found

    def _tell(self, facts: Facts) -> None:
        if news := {key: value for key, value in facts.items() if self.facts.get(key) != value}:
            self._connection.post(AddFacts(news))
            self.facts |= news

    def follow_git(self) -> None:
        """Once the file is open."""
        if self._git:
            self._git.listeners.add(self._tell)
            self._tell(self._git.facts)

    def update(self, device: int | None = None) -> None:
        """Adds what has come into use since. `device` is the GPU from which rows are logged."""
        self._tell(self._news(device))

    def finish(self) -> None:
        self._gpu_due = 0.0
        self.update()
        if self._git:
            self._git.wait()
            self._git.listeners.discard(self._tell)
