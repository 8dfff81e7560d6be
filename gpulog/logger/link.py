"""The driver's connection to its writer process."""

import contextlib
import errno
import fcntl
import itertools
import os
import queue
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any

from gpulog.errors import WriteError
from gpulog.writer.protocol import BELL


class Link:
    """Threads do the sending and receiving, so Ctrl-C never leaves half a message behind."""

    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        heard, self._doorbell = os.pipe()
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(self._doorbell, fcntl.F_SETPIPE_SZ, 1 << 20)
        handed = (theirs.fileno(), heard)
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry),
            "HDF5_USE_FILE_LOCKING": "FALSE",  # the writer holds that lock itself
            "OPENBLAS_NUM_THREADS": "1",
            "NUMEXPR_MAX_THREADS": "1",
            # Or glibc gives each chunk's buffer back to the system, and faults it in again.
            "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
        }
        if "" in sys.path:
            package = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
            environment["PYTHONPATH"] += os.pathsep + package
        self.process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "gpulog.writer.process",
                *map(str, (os.getpid(), *handed)),
            ],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=handed,
            env=environment,
            start_new_session=True,
        )
        theirs.close()
        os.close(heard)
        ours.setblocking(True)
        self._control = Connection(ours.detach())
        self._numbers = itertools.count(1)
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._waiting: dict[int, Future] = {}
        self._listeners: dict[int, Callable[[OSError], None]] = {}
        self._lock = threading.Lock()
        self.death: WriteError | None = None
        for work in (self._send, self._receive):
            threading.Thread(target=work, name="gpulog-link", daemon=True).start()

    def enrol(self, on_failure: Callable[[OSError], None]) -> int:
        """Gives a logger its number."""
        number = next(self._numbers)
        self._listeners[number] = on_failure
        return number

    def withdraw(self, number: int) -> None:
        self._listeners.pop(number, None)

    def post(self, number: int, action: str, *arguments: Any, handle: int | None = None) -> Future:
        reply: Future = Future()
        with self._lock:
            if self.death:
                reply.set_result(self.death)
            else:
                ticket = next(self._numbers)
                self._waiting[ticket] = reply
                self._outbox.put(((ticket, number, action, arguments), handle))
        return reply

    def ring(self, *news: int) -> None:
        with contextlib.suppress(BrokenPipeError):  # the receiving thread reports the death
            os.write(self._doorbell, BELL.pack(*news))

    def _send(self) -> None:
        with contextlib.suppress(OSError):
            while item := self._outbox.get():
                self._control.send(item[0])
                if item[1] is not None:
                    send_handle(self._control, item[1], self.process.pid)
                del item

    def _receive(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                ticket, reply = self._control.recv()
                if ticket > 0:
                    self._waiting.pop(ticket).set_result(reply)
                elif listener := self._listeners.get(-ticket):
                    listener(reply)
        status = self.process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        death = WriteError(errno.EPIPE, f"the writer process {how}")
        for listener in list(self._listeners.values()):
            listener(death)
        with self._lock:
            self.death = death
        self._outbox.put(None)
        for waiting in self._waiting.values():
            waiting.set_result(self.death)

    def hang_up(self) -> None:
        """Ends the writer, which first closes any file that is still open."""
        with (
            contextlib.suppress(OSError),
            socket.socket(fileno=os.dup(self._control.fileno())) as s,
        ):
            s.shutdown(socket.SHUT_WR)
        self.process.wait()

    def disown(self) -> None:
        """In a forked child: the writer must not wait for this process."""
        self._control.close()
        os.close(self._doorbell)
        self.process.returncode = 0  # not our child, so Popen must not warn that it still runs
