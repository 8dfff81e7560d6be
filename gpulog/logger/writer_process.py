"""Starts the writer process, and carries requests to it.

Threads do the sending and receiving, and a caller uses only locks and queues that are written in
C. So Ctrl-C leaves neither half a message nor a lock behind.
"""

import contextlib
import errno
import itertools
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import BinaryIO

from gpulog.errors import WriteError
from gpulog.writer.messages import ADDRESS, Answer, Failed, Request, decode, encode

_START = """
import importlib.util, sys
sys.path[:] = sys.argv[4:]
found = importlib.util.spec_from_file_location("gpulog", sys.argv[3])  # the driver's own copy
sys.modules["gpulog"] = importlib.util.module_from_spec(found)
from gpulog.writer.process import main
main(*map(int, sys.argv[1:3]))
"""
_PACKAGE = os.path.abspath(os.path.join(__file__, "../../__init__.py"))
_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "NUMEXPR_MAX_THREADS": "1",
    # Or glibc gives each chunk's buffer back to the system, and faults it in again.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
}
# A scheduler sends these to every process of a job. The writer ends when its driver has.
_UNHEARD = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU")


@contextlib.contextmanager
def _signals_blocked() -> Iterator[None]:
    """A child inherits that, and so is deaf to them from its first instruction on."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.Signals[name] for name in _UNHEARD])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _module_path() -> list[str]:
    """The driver's, with its own folders last: a tables.py there must not pass for PyTables."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or "."
    own = {os.path.realpath("."), os.path.dirname(os.path.realpath(script))}
    path = [os.path.realpath(entry) for entry in sys.path]
    return sorted(path, key=lambda entry: entry in own and not entry.endswith("-packages"))


class Letter:
    """A request, encoded in the caller's thread, and in time its answer."""

    def __init__(self, logger: int, request: Request, files: Sequence[BinaryIO] = ()) -> None:
        self.logger, self.files = logger, files
        self.encoded: bytearray | None = encode(request)  # until it is sent
        self.answer: Answer | None = None
        self._unanswered = threading.Lock()
        self._unanswered.acquire()

    def receive(self, answer: Answer) -> None:
        if self.answer is None:
            self.answer = answer
            with contextlib.suppress(RuntimeError):  # two threads may tell of the writer's death
                self._unanswered.release()

    def wait(self) -> Answer:
        with self._unanswered:
            assert self.answer is not None
            return self.answer


class WriterProcess:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        environment = os.environ | _ENVIRONMENT
        environment.pop("PYTHONPATH", None)
        arguments = [str(os.getpid()), str(theirs.fileno()), _PACKAGE, *_module_path()]
        with ours, theirs, _signals_blocked():
            theirs.setblocking(True)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                start_new_session=True,
            )
            ours.setblocking(True)
            # Made now, since later there may be no descriptor left for it.
            self._socket = ours.dup()
            self._control = Connection(ours.detach())
        self._numbers = itertools.count(1)
        self._outbox: queue.SimpleQueue[Letter | None] = queue.SimpleQueue()
        self._unanswered: dict[int, Letter] = {}
        self._listeners: dict[int, Callable[[Answer], None]] = {}
        self.death: WriteError | None = None
        for work in (self._send, self._receive):
            threading.Thread(target=work, name="gpulog-requests", daemon=True).start()

    def enrol(self, listener: Callable[[Answer], None]) -> int:
        """Gives a logger its number. The listener gets what the writer says unasked."""
        number = next(self._numbers)
        self._listeners[number] = listener
        return number

    def withdraw(self, number: int) -> None:
        self._listeners.pop(number, None)

    def post(self, letter: Letter) -> None:
        """A letter that is posted again is sent only once."""
        self._outbox.put(letter)
        if self.death:
            letter.receive(Failed(self.death))

    def _send(self) -> None:
        while letter := self._outbox.get():
            if letter.encoded is not None:
                self._unanswered[ticket := next(self._numbers)] = letter
                ADDRESS.pack_into(letter.encoded, 0, ticket, letter.logger)
                with contextlib.suppress(OSError):  # the other thread finds out why
                    self._control.send_bytes(letter.encoded)
                    if letter.files:
                        self._send_files(letter.files)
            letter.encoded, letter.files = None, ()
        assert self.death is not None
        self._close_sockets()
        for letter in self._unanswered.values():
            letter.receive(Failed(self.death))

    def _send_files(self, files: Sequence[BinaryIO]) -> None:
        try:
            socket.send_fds(self._socket, [b"."], [file.fileno() for file in files])
        except OSError:
            self._socket.sendall(b".")  # the writer waits for it, and then refuses

    def _close_sockets(self) -> None:
        self._control.close()
        self._socket.close()

    def _receive(self) -> None:
        with contextlib.suppress(EOFError, OSError):
            while True:
                ticket, logger = ADDRESS.unpack_from(encoded := self._control.recv_bytes())
                if ticket:
                    self._unanswered.pop(ticket).receive(decode(encoded))
                elif listener := self._listeners.get(logger):
                    listener(decode(encoded))
        status = self.process.wait()
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        death = WriteError(errno.EPIPE, f"the writer process {how}")
        for listener in list(self._listeners.values()):
            listener(Failed(death))
        self.death = death
        self._outbox.put(None)

    def hang_up(self) -> None:
        """Ends the writer, which first closes any file that is still open."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
        self.process.wait()

    def disown(self) -> None:
        """In a forked child: the writer must not wait for this process."""
        self._close_sockets()
        self.process.returncode = 0  # not our child, so Popen must not warn that it still runs
