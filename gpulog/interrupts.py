"""Holds signals back until work has reached a point where it can stop."""

import _signal  # `signal` looks each handler up in an enum, which takes longer than a short run
import contextlib
import signal
import threading
from typing import Any


class noting:
    """Notes a signal in the list instead of acting on it. A second Ctrl-C acts at once."""

    def __init__(self, *numbers: int) -> None:
        self._numbers = numbers if threading.current_thread() is threading.main_thread() else ()
        self._noted: list[int] = []
        self._before: list[tuple[int, Any]] = []

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT and number in self._noted:
            raise KeyboardInterrupt
        self._noted.append(number)

    def __enter__(self) -> list[int]:
        for number in self._numbers:
            self._before.append((number, _signal.signal(number, self._note)))
        return self._noted

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before:
            _signal.signal(number, _signal.SIG_DFL if handler is None else handler)


def noting_ctrl_c() -> contextlib.AbstractContextManager[list[int]]:
    """Leaves alone a program that has a handler of its own."""
    if _signal.getsignal(_signal.SIGINT) is signal.default_int_handler:
        return noting(_signal.SIGINT)
    return contextlib.nullcontext([])
