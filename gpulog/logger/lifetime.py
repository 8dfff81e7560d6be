"""One writer for each driver process, and when a logger is closed without being asked."""

import _thread
import atexit
import gc
import multiprocessing.util
import os
import sys
import threading
import weakref
from pathlib import Path
from typing import Protocol

from gpulog.logger.writer_process import WriterProcess


class Open(Protocol):
    path: Path

    def close(self) -> None: ...
    def disown(self) -> None: ...


open_recorders: set[Open] = set()
_unreachable: weakref.WeakSet[Open] = weakref.WeakSet()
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


def _close_unasked(recorder: Open) -> None:
    try:
        recorder.close()
    except (OSError, FloatingPointError, Warning) as error:
        print(f"gpulog: {error}", file=sys.stderr)


class Lease:
    """All that a user can log through holds this. When the last has gone, the file is closed.

    The recorder itself cannot tell, since gpulog's threads hold it.
    """

    def __init__(self, recorder: Open) -> None:
        weakref.finalize(self, _close_unreachable, recorder).atexit = False


def _close_unreachable(recorder: Open) -> None:
    if recorder not in open_recorders:
        return
    _unreachable.add(recorder)
    if threading.get_ident() == threading.main_thread().ident:
        _close_unasked(recorder)
    else:  # the collector may have stopped a thread that closing waits for
        _thread.start_new_thread(_close_unasked, (recorder,))


def vacate(path: Path) -> None:
    """Closes the logger of this file, if nobody can reach it any more."""
    for recorder in [recorder for recorder in list(open_recorders) if recorder.path == path]:
        gc.collect()
        if recorder in _unreachable:
            _close_unasked(recorder)


def close_all() -> None:
    global _writer
    for recorder in list(open_recorders):
        _close_unasked(recorder)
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
