"""The thread that serves one open file: its requests in order, and its rows in between."""

import contextlib
import errno
import functools
import os
import select
import sys
import threading
import time
from collections import deque
from collections.abc import Callable

from gpulog import native
from gpulog.errors import DamageError, printable
from gpulog.writer.building import write_error
from gpulog.writer.messages import Answer, Close, Failed, Open, Refused, Request
from gpulog.writer.open_file import OpenFile

# What opening a path may fail with through no fault of the disk.
_REFUSALS = (errno.EEXIST, errno.EBUSY, errno.EINVAL, errno.ENOTDIR, errno.EACCES, errno.EPERM)
_REQUEST_RING, _BAND_RING = b"!", b"\0"  # the latter is the driver's


class FileThread(threading.Thread):
    def __init__(
        self,
        ticket: int,
        request: Open,
        handles: list[int],
        driver: int,
        answer: Callable[[int, Answer], None],
    ) -> None:
        super().__init__()
        self.warnings: list[str] = []
        self._ticket, self._request, self._driver, self._answer = ticket, request, driver, answer
        self._memory, self._doorbell, self._button = handles
        self._inbox: deque[tuple[int, Request]] = deque()
        self._posting, self._has_ended = threading.Lock(), False
        self._failure: Failed | None = None

    def post(self, ticket: int, request: Request) -> bool:
        """False once the file is closed."""
        with self._posting:
            if not self._has_ended:
                self._inbox.append((ticket, request))
                try:
                    os.write(self._button, _REQUEST_RING)
                except BlockingIOError:
                    return True  # it is ringing already
            return not self._has_ended

    def end(self) -> None:
        with self._posting:
            self._has_ended = True
            for handle in (self._memory, self._doorbell, self._button):
                os.close(handle)
        for ticket, _ in self._inbox:
            self._answer(ticket, Refused(ValueError("the logger is closed")))

    def run(self) -> None:
        try:
            tell = functools.partial(self._answer, 0)
            file = OpenFile(self._request, self._memory, self._driver, tell)
            opened = file.describe(self.warnings)
        except Exception as error:
            self.end()
            return self._answer(self._ticket, self._not_opened(error))
        self._answer(self._ticket, opened)
        del opened  # with a state of any size
        try:
            self._serve(file)
        finally:
            self.end()

    def _not_opened(self, error: Exception) -> Answer:
        is_refusal = isinstance(error, OSError) and error.errno in (None, *_REFUSALS)
        if is_refusal or isinstance(error, ValueError | DamageError | MemoryError):
            return Refused(error)
        return Failed(write_error(self._request.path, error))

    def _serve(self, file: OpenFile) -> None:
        doorbell = select.poll()
        doorbell.register(self._doorbell, select.POLLIN)
        while True:
            idle = 60 if self._failure else 0 if file.is_writing else file.due - time.monotonic()
            has_rung = doorbell.poll(1e3 * max(0, idle))
            rings = os.read(self._doorbell, 1 << 16) if has_rung else b""
            for _ in range(len(self._inbox)):  # later ones wait, or they could hold off commits
                ticket, request = self._inbox.popleft()
                answer = self._attempt(file, functools.partial(file.handle, request))
                if ticket:
                    self._answer(ticket, answer)
                elif isinstance(answer, Failed):
                    print(f"gpulog: {answer.error}; gpulog recover saves the rest", file=sys.stderr)
                if isinstance(request, Close):
                    return
            self._attempt(file, functools.partial(file.work, _BAND_RING in rings))

    def _attempt(self, file: OpenFile, task: Callable[[], Answer]) -> Answer:
        if self._failure:
            return self._failure
        try:
            return task()
        except Exception as error:
            self._failure = Failed(write_error(self._request.path, error))
            self._leave_failure(self._failure.error)
            file.abandon()
            self._answer(0, self._failure)
            return self._failure

    def _leave_failure(self, error: OSError) -> None:
        """For calls from C, since the driver's Python may not be running."""
        with contextlib.suppress(OSError):
            os.pwrite(self._memory, printable(str(error))[:4096].encode(), native.FAILURE_OFFSET)
