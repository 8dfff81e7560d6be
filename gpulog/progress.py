"""A progress bar on stderr, which costs nothing when it is not shown."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Progress:
    def __init__(self, label: str, total: float, show: bool, done: float = 0) -> None:
        self._bar: Any = None
        if show:
            from rich import console, progress

            self._bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(elapsed_when_finished=True),
                console=console.Console(stderr=True),
                redirect_stdout=False,
                transient=True,
            )
            self._bar.disable = not self._bar.console.is_interactive
            self._task = self._bar.add_task(label, total=total, completed=done)

    def __enter__(self) -> Self:
        if self._bar is not None:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()

    def advance(self, amount: float) -> None:
        if self._bar is not None:
            self._bar.advance(self._task, amount)

    def track(self, items: Iterable[T], amount: Callable[[T], float]) -> Iterator[T]:
        for item in items:
            yield item
            self.advance(amount(item))
