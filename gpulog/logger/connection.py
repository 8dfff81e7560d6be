"""One logger's requests to the writer, and whether it can still take rows."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from gpulog.errors import WriteError, printable
from gpulog.format.windows import OpenWindows
from gpulog.logger.writer_process import Letter, WriterProcess
from gpulog.writer.messages import Answer, Close, Done, Failed, News, Refused, Request


class Connection:
    def __init__(self, writer: WriterProcess, path: Path) -> None:
        self.writer, self.path = writer, path
        self.failure: OSError | None = None
        self.refusal = ""  # why nothing more may be appended, for any reason but a failure
        self.on_refusal: Callable[[bool, str], None] = lambda has_failed, reason: None
        self.on_news: Callable[[News], None] = lambda news: None
        self.report_news: Callable[[], None] = lambda: None  # in the thread that logs
        self._number = writer.enrol(self._hear)
        self._closing: Letter | None = None

    @property
    def is_usable(self) -> bool:
        return not (self.failure or self.refusal)

    def post(self, request: Request, files: Sequence[BinaryIO] = ()) -> Letter:
        self.writer.post(letter := Letter(self._number, request, files))
        return letter

    def request(self, request: Request, files: Sequence[BinaryIO] = ()) -> Done:
        return self.wait_for(self.post(request, files))

    def wait_for(self, letter: Letter) -> Done:
        answer = letter.wait()
        if isinstance(answer, Refused):
            raise answer.error
        if isinstance(answer, Failed):
            self.fail(answer.error)
            raise self._write_error()
        assert isinstance(answer, Done)
        return answer

    def post_close(self, is_finished: bool = False, windows: OpenWindows | None = None) -> Letter:
        """However often it is called, the file is closed once."""
        request = Close(is_finished=is_finished, windows=windows or {})
        self._closing = self._closing or Letter(self._number, request)
        self.writer.post(self._closing)
        return self._closing

    def withdraw(self) -> None:
        self.writer.withdraw(self._number)

    def _hear(self, message: Answer) -> None:
        if isinstance(message, News):
            self.on_news(message)
        elif isinstance(message, Failed):
            self.fail(message.error)

    def fail(self, error: OSError) -> None:
        self.failure = self.failure or error
        self.on_refusal(True, printable(str(self._write_error())))

    def refuse(self, reason: str) -> None:
        self.refusal = reason
        self.on_refusal(False, printable(f"the logger of {self.path} {reason}"))

    def _write_error(self) -> WriteError:
        assert self.failure is not None
        return WriteError(self.failure.errno, self.failure.strerror, str(self.path))

    def raise_failure(self) -> None:
        if self.failure:
            raise self._write_error()

    def check(self, who: str) -> None:
        if self.refusal:
            raise ValueError(f"{who}: the logger of {self.path} {self.refusal}")
        self.raise_failure()
