"""One writer for each driver process, and what happens to open loggers at a fork and at exit."""

import atexit
import os
import sys
import threading
from typing import Protocol

from gpulog.logger.link import Link


class Open(Protocol):
    def close(self) -> None: ...
    def _disown(self) -> None: ...


open_loggers: set[Open] = set()
_link: Link | None = None
_lock = threading.Lock()


def shared_link() -> Link:
    global _link
    with _lock:
        if _link is None or _link.death:
            _link = Link()
            close_first_at_exit()
        return _link


def close_first_at_exit() -> None:
    """Exit handlers run last to first, and PyCUDA's takes the context away."""
    atexit.unregister(_close_all)
    atexit.register(_close_all)


def _close_all() -> None:
    global _link
    for logger in list(open_loggers):
        try:
            logger.close()
        except OSError as error:
            print(f"gpulog: {error}", file=sys.stderr)
    if _link is not None:
        _link.hang_up()
        _link = None


def _forget_parents() -> None:
    global _link, _lock
    for logger in open_loggers:
        logger._disown()
    open_loggers.clear()
    if _link is not None:
        _link.disown()
    _link, _lock = None, threading.Lock()


os.register_at_fork(after_in_child=_forget_parents)
