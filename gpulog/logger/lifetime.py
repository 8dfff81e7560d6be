"""One writer for each driver process, and what happens to open loggers at a fork and at exit."""

import atexit
import multiprocessing.util
import os
import sys
import threading
from pathlib import Path
from typing import Protocol

from gpulog.logger.writer_process import WriterProcess


class Open(Protocol):
    path: Path

    def close(self) -> None: ...
    def disown(self) -> None: ...


open_recorders: set[Open] = set()
_writer: WriterProcess | None = None
_lock = threading.Lock()


def _fill_standard_streams() -> None:
    """If one is closed, a file of ours would get its number, and with it somebody's output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def shared_writer() -> WriterProcess:
    global _writer
    with _lock:
        _fill_standard_streams()
        if _writer is None or _writer.death:
            _writer = WriterProcess()
            close_first_at_exit()
            if multiprocessing.parent_process():  # whose workers run no other exit handlers
                multiprocessing.util.Finalize(None, close_all, exitpriority=0)
        return _writer


def close_first_at_exit() -> None:
    """Exit handlers run last to first, and PyCUDA's takes the context away."""
    atexit.register(close_all)


def close_all() -> None:
    global _writer
    for recorder in list(open_recorders):
        try:
            recorder.close()
        except (OSError, FloatingPointError, Warning) as error:
            print(f"gpulog: {error}", file=sys.stderr)
    if _writer is not None:
        _writer.hang_up()
        _writer = None


def _forget_parents() -> None:
    global _writer, _lock
    for recorder in open_recorders:
        recorder.disown()
    open_recorders.clear()
    if _writer is not None:
        _writer.disown()
    _writer, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_parents)
