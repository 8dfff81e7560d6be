"""How many threads are worth starting, and sharing work among them."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def kernel_threads() -> int:
    """The CPU kernels' threads: GPULOG_THREADS, or one for each core that we may run on."""
    chosen = os.environ.get("GPULOG_THREADS", "").strip()
    if not chosen:
        return usable_cores()
    if not chosen.isdecimal() or int(chosen) < 1:
        raise ValueError(f"GPULOG_THREADS must be a whole number of 1 or more, not {chosen!r}")
    return int(chosen)


def for_each(work: Callable[[T], object], items: Iterable[T], threads: int) -> None:
    """Shares the items among the caller and up to `threads` - 1 others, which end with the call.

    So a fork finds no thread of ours.
    It raises what a plain loop would: the error of the earliest item that failed.
    """
    if threads <= 1:
        for item in items:
            work(item)
        return
    numbered, lock = enumerate(items), threading.Lock()
    errors: dict[int, Exception] = {}
    is_over = False

    def serve() -> None:
        while not (errors or is_over):
            with lock:
                taken = next(numbered, None)
            if taken is None:
                return
            try:
                work(taken[1])
            except Exception as error:
                errors[taken[0]] = error

    others: list[threading.Thread] = []
    try:
        with contextlib.suppress(RuntimeError):  # fewer threads only take longer
            for _ in range(threads - 1):
                (thread := threading.Thread(target=serve)).start()
                others.append(thread)
        serve()
    finally:
        is_over = True
        for thread in others:
            thread.join()
    if errors:
        raise errors[min(errors)]
