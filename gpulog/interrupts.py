"""Holds signals back until work has reached a point where it can stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def noting(*numbers: signal.Signals) -> Iterator[list[int]]:
    """Notes a signal in the list instead of acting on it. A second Ctrl-C acts at once."""
    noted: list[int] = []

    def note(number: int, _: object) -> None:
        if number == signal.SIGINT and number in noted:
            raise KeyboardInterrupt
        noted.append(number)

    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, note) for number in numbers if is_main}
    try:
        yield noted
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


def noting_ctrl_c() -> contextlib.AbstractContextManager[list[int]]:
    """Leaves alone a program that has a handler of its own."""
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        return noting(signal.SIGINT)
    return contextlib.nullcontext([])
