"""Links a standalone project as a library, and runs it in a thread. See code/library.h."""

import _ctypes
import contextlib
import ctypes
import enum
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import brian2

import gpulog
from gpulog.brian2.taps import CODE

SOURCE, LIBRARY = "gpulog_library.cpp", "gpulog_library.so"


class State(enum.IntEnum):
    RUNNING = 0
    AT_START = 1
    AT_END = 2
    FINISHED = 3
    CRASHED = 4


class Told(ctypes.Structure):
    """What the project and Python tell each other about a track."""

    _fields_ = (
        ("handle", ctypes.c_void_p),
        ("passes_over", ctypes.c_int64),
        ("tick", ctypes.c_int64),
        ("size", ctypes.c_int64),
        ("pre", ctypes.POINTER(ctypes.c_int32)),
        ("post", ctypes.POINTER(ctypes.c_int32)),
    )


class _Status(ctypes.Structure):
    _fields_ = (
        ("tracks", ctypes.POINTER(Told)),
        ("time", ctypes.c_double),
        ("run", ctypes.c_int),
        ("has_results", ctypes.c_int),
        ("refused", ctypes.c_int),
        ("reason", ctypes.c_char * 1024),
    )


def remove_foreign_objects(folder: Path) -> None:
    """Those of a build without a monitor do not fit into a library, and Brian2CUDA keeps them."""
    linked = (folder / LIBRARY).stat().st_mtime_ns if (folder / LIBRARY).exists() else 0
    sources = [*folder.glob("*.cu"), *folder.glob("code_objects/*.cu")]
    for file in (source.with_suffix(".o") for source in sources):
        if file.exists() and file.stat().st_mtime_ns > linked:
            file.unlink()


def _source(device: Any, is_cuda: bool) -> str:
    """A standalone program leaves its arrays to the end of its process, but this one goes on."""
    lines = [f'#include "{Path(gpulog.get_include(), "gpulog.h")}"']
    lines += [f'#include "{CODE / "library.h"}"']
    lines += [] if is_cuda else ['#include "objects.h"']
    growing = device.dynamic_arrays.keys() | device.dynamic_arrays_2d.keys()
    names = [] if is_cuda else [name for own, name in device.arrays.items() if own not in growing]
    deletions = [f"    delete[] brian::{name};" for name in sorted(names)]
    return "\n".join([*lines, "void gpulog_brian2::free_arrays() {", *deletions, "}", ""])


def link(device: Any, folder: Path, is_cuda: bool) -> None:
    (folder / SOURCE).write_text(_source(device, is_cuda))
    device.writer.header_files.update([SOURCE, LIBRARY])  # so that `device.delete` knows them
    preferences = brian2.prefs.devices.cpp_standalone
    make = shlex.split(" ".join([preferences.make_cmd_unix, *preferences.extra_make_args_unix]))
    command = [*make, "-f", "makefile", "-f", str(CODE / "library.mk"), f"GPULOG={CODE}", LIBRARY]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"the project could not be linked as a library:\n{done.stderr[-4000:]}")


@contextlib.contextmanager
def _printing_to(file: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        sys.stdout.flush()
        if file:
            stack.enter_context(file)
            stack.callback(os.close, usual := os.dup(1))
            stack.callback(os.dup2, usual, 1)
            os.dup2(file.fileno(), 1)
        stack.callback(ctypes.CDLL(None).fflush, None)
        yield


class Library:
    """A fresh copy of that in the current folder, since `main` needs untouched globals."""

    def __init__(self) -> None:
        with tempfile.NamedTemporaryFile(prefix="gpulog_", suffix=".so", dir=Path.cwd()) as copy:
            shutil.copyfile(LIBRARY, copy.name)
            try:
                self._code = ctypes.CDLL(copy.name)
            except OSError as error:
                raise RuntimeError(
                    f"the project could not be loaded into the logger's process: {error}; "
                    "set LD_LIBRARY_PATH before Python starts, or Brian2's preference "
                    "codegen.cpp.runtime_library_dirs"
                ) from None
        self._code.gpulog_brian2_status.restype = ctypes.POINTER(_Status)
        self._status = self._code.gpulog_brian2_status().contents

    @contextlib.contextmanager
    def running(self, command: list[str], tracks: int, stdout: Any, context: Any) -> Iterator[None]:
        """After an exception, such as Ctrl-C, the project ends its step and writes its results.

        A second one leaves it to do that alone. `context` is that of its memory on a GPU.
        """
        arguments = (ctypes.c_char_p * len(command))(*map(os.fsencode, command))
        with _printing_to(stdout):
            try:
                self._code.gpulog_brian2_start(tracks, len(command), arguments)
                yield
            finally:
                while self._code.gpulog_brian2_stop() < State.FINISHED:
                    pass
                with context:
                    self._unload()

    def _unload(self) -> None:
        """A project that has crashed keeps its threads, which sleep in its code."""
        self._status = _Status.from_buffer_copy(self._status)
        if self._code.gpulog_brian2_release() == State.FINISHED:
            _ctypes.dlclose(self._code._handle)  # noqa: SLF001

    def wait(self) -> State:
        """For a twentieth of a second at most, so that Python hears its signals."""
        return State(self._code.gpulog_brian2_wait())

    def resume(self) -> None:
        self._code.gpulog_brian2_resume()

    @property
    def told(self) -> Any:
        return self._status.tracks

    @property
    def place(self) -> tuple[int, float]:
        """The number of the run at which it pauses, and its network's time."""
        return self._status.run, self._status.time

    @property
    def has_results(self) -> bool:
        return bool(self._status.has_results)

    @property
    def failure(self) -> tuple[int | None, str]:
        """The track whose row was refused, if any, and the reason for that or for a crash."""
        refused = self._status.refused
        return None if refused < 0 else refused, self._status.reason.decode(errors="replace")
