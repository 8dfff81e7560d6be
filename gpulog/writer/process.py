"""The writer process. It serves all of one driver's loggers, and outlives the driver's crash."""

import contextlib
import errno
import os
import pickle
import signal
import socket
import sys
import threading
import time
import types
import warnings
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle
from pathlib import Path
from typing import Any

import tables.attributeset

from gpulog.errors import DamageError
from gpulog.writer.building import write_error
from gpulog.writer.feed import Feed
from gpulog.writer.protocol import BELL

# What opening a path may fail with through no fault of the disk.
_REFUSALS = (errno.EEXIST, errno.EBUSY, errno.EINVAL, errno.ENOTDIR, errno.EACCES, errno.EPERM)


class Writer:
    def __init__(self, control: Connection, doorbell: int) -> None:
        self._control, self._doorbell = control, doorbell
        self._feeds: dict[int, Feed] = {}
        self._failures: dict[int, OSError] = {}
        self._orphaned = False

    def serve(self) -> None:
        sources: list[Any] = [self._control, self._doorbell]
        while True:
            due = min((feed.due for feed in self._feeds.values()), default=float("inf"))
            ready = wait(sources, min(60, max(0, due - time.monotonic())))
            if not self._hear():
                sources = [self._control]
            if self._control in ready and not self._answer():
                break
            for number, feed in list(self._feeds.items()):
                self._try(number, "commit" if feed.due <= time.monotonic() else "pump")
        self._orphaned = True
        for action in ("announce_closing", "close"):
            for number in list(self._feeds):
                self._try(number, action)

    def _hear(self) -> bool:
        """Takes in all that the doorbell has said. False once nobody can ring it."""
        try:
            while rung := os.read(self._doorbell, BELL.size * 2048):
                for number, *news in BELL.iter_unpack(rung):
                    if number in self._feeds:
                        self._feeds[number].hear(*news)
        except BlockingIOError:
            return True
        return False

    def _answer(self) -> bool:
        """Serves one request. False once the driver is gone."""
        try:
            ticket, number, action, arguments = self._control.recv()
            if action == "open":
                arguments = (recv_handle(self._control), *arguments)
        except (EOFError, OSError, RuntimeError):
            return False
        try:
            if action == "open":
                self._send(ticket, self._open(number, *arguments))
            else:
                self._do(number, action, *arguments)
                self._send(ticket, None)
        except (OSError, ValueError) as error:
            self._send(ticket, error)
        return True

    def _send(self, ticket: int, reply: Any) -> None:
        with contextlib.suppress(OSError):
            self._control.send((ticket, reply))

    def _open(self, number: int, ring: int, path: Path, *options: Any) -> Any:
        try:
            with warnings.catch_warnings(
                record=True, action="always", category=UserWarning
            ) as said:
                self._feeds[number] = Feed(ring, path, *options)
        except (ValueError, DamageError):
            raise
        except Exception as error:
            if isinstance(error, OSError) and error.errno in (None, *_REFUSALS):
                raise
            raise write_error(path, error) from None
        finally:
            os.close(ring)
        return self._feeds[number].describe(), [str(warning.message) for warning in said]

    def _do(self, number: int, action: str, *arguments: Any) -> None:
        if number in self._failures:
            raise self._failures[number]
        if (feed := self._feeds.get(number)) is None:
            raise ValueError("the logger is closed")
        try:
            if action in ("commit", "close"):
                feed.sample()
                self._hear()
            getattr(feed, action)(*arguments)
        except Exception as error:
            failure = self._failures[number] = write_error(feed.path, error)
            del self._feeds[number]
            feed.abandon()
            self._send(-number, failure)
            if self._orphaned:
                print(f"gpulog: {failure}; gpulog recover saves what it can", file=sys.stderr)
            raise failure from None
        if action == "close":
            del self._feeds[number]

    def _try(self, number: int, action: str) -> None:
        with contextlib.suppress(OSError):  # the driver has been told
            self._do(number, action)


def _hang_up_when_orphaned(driver: int, control: int) -> None:
    """A child that the driver forked may hold the socket open for ever."""
    while os.getppid() == driver:
        time.sleep(0.1)
    socket.socket(fileno=os.dup(control)).shutdown(socket.SHUT_RDWR)


def _refuse_pickle(*_: Any, **__: Any) -> None:
    raise pickle.UnpicklingError("gpulog runs no pickles")


def main() -> None:
    driver, control, doorbell = map(int, sys.argv[1:])
    # A scheduler signals every process of a job. This one ends when its driver has.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # PyTables would run the pickles that others have put in a file that is being continued.
    tables.attributeset.pickle = types.SimpleNamespace(
        loads=_refuse_pickle, dumps=_refuse_pickle, UnpicklingError=pickle.UnpicklingError
    )
    os.set_blocking(doorbell, False)
    threading.Thread(target=_hang_up_when_orphaned, args=(driver, control), daemon=True).start()
    Writer(Connection(control), doorbell).serve()
    sys.stderr.flush()
    os._exit(0)  # all is on disk, and HDF5's own exit code can crash after a failed write


if __name__ == "__main__":
    main()
