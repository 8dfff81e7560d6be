"""The writer process. It serves all of one driver's loggers, and outlives the driver's crash."""

import contextlib
import errno
import os
import resource
import select
import socket
import sys
import threading
import time
import warnings
from multiprocessing.connection import Connection
from typing import Any

from gpulog.writer.file_thread import FileThread
from gpulog.writer.messages import ADDRESS, Answer, Close, News, Open, Refused, decode, encode

_HANDLES = 3  # that follow an `Open`


class Dispatcher:
    """Hands each request to the thread of its file, so that no file waits for another."""

    def __init__(self, control: socket.socket, driver: int) -> None:
        self._socket, self._driver = control, driver
        self._control = Connection(os.dup(control.fileno()))
        self._files: dict[int, FileThread] = {}
        self._unsent: dict[int, News] = {}  # by logger
        self._sending = threading.Lock()

    def serve(self) -> None:
        with contextlib.suppress(EOFError, OSError):  # the driver is gone
            while True:
                self._dispatch(self._control.recv_bytes())
        for file in self._files.values():
            file.post(0, Close(is_orphaned=True))
        for file in self._files.values():
            file.join()

    def _dispatch(self, encoded: bytes) -> None:
        ticket, logger = ADDRESS.unpack_from(encoded)
        try:
            request = decode(encoded)
        except Exception as error:
            refusal = TypeError(f"the writer cannot take this: {error}")
            return self._answer(logger, ticket, Refused(refusal))
        if isinstance(request, Open):
            self._open(logger, ticket, request)
        elif logger not in self._files or not self._files[logger].post(ticket, request):
            self._answer(logger, ticket, Refused(ValueError("the logger is closed")))

    def _open(self, logger: int, ticket: int, request: Open) -> None:
        self._files = {number: file for number, file in self._files.items() if file.is_alive()}
        handles = socket.recv_fds(self._socket, 1, _HANDLES)[1]
        if len(handles) < _HANDLES:
            for handle in handles:
                os.close(handle)
            error = OSError(errno.EMFILE, "the writer has too many open files", str(request.path))
            return self._answer(logger, ticket, Refused(error))

        def answer(ticket: int, answer: Answer) -> None:
            self._answer(logger, ticket, answer)

        file = FileThread(ticket, request, handles, self._driver, answer)
        try:
            file.start()
            self._files[logger] = file
        except RuntimeError as error:  # there is no room for another thread
            file.end()
            answer(ticket, Refused(OSError(f"{request.path} cannot be opened: {error}")))

    def _answer(self, logger: int, ticket: int, answer: Answer) -> None:
        """A driver reads nothing while C code holds its GIL, and mere counts must not block."""
        earlier = self._unsent.pop(logger, None)
        if isinstance(answer, News) and not answer.not_finite and not self._has_room():
            self._unsent[logger] = answer
            return
        if earlier:
            self._send(logger, 0, earlier)
        self._send(logger, ticket, answer)

    def _has_room(self) -> bool:
        (socket_state := select.poll()).register(self._socket, select.POLLOUT)
        return bool(socket_state.poll(0))

    def _send(self, logger: int, ticket: int, answer: Answer) -> None:
        encoded = encode(answer)
        ADDRESS.pack_into(encoded, 0, ticket, logger)
        with self._sending, contextlib.suppress(OSError):
            self._control.send_bytes(encoded)


def _hang_up_when_orphaned(driver: int, control: socket.socket) -> None:
    """A child that the driver forked may hold the socket open for ever."""
    while os.getppid() == driver:
        time.sleep(0.1)
    control.shutdown(socket.SHUT_RDWR)


def _keep_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if isinstance(thread := threading.current_thread(), FileThread):
        thread.warnings.append(str(message))


def main(driver: int, descriptor: int) -> None:
    control = socket.socket(fileno=descriptor)
    with contextlib.suppress(OSError, ValueError):  # each file takes half a dozen descriptors
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    warnings.simplefilter("always", UserWarning)
    warnings.showwarning = _keep_warning
    sys.setswitchinterval(0.001)  # so that a busy file delays the others' answers but little
    threading.Thread(target=_hang_up_when_orphaned, args=(driver, control), daemon=True).start()
    Dispatcher(control, driver).serve()
    sys.stderr.flush()
    os._exit(0)  # all is on disk
