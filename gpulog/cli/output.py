"""Printing that leaves users' text as it is."""

import os
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpulog.errors import printable


def say(line: str) -> None:
    print(printable(line), flush=True)  # so that a failure is raised here, and not at exit


def complain(line: str) -> None:
    print(f"gpulog: {printable(line)}", file=sys.stderr)


def warn(message: Warning | str) -> None:
    complain("warning: " + " ".join(line.strip() for line in str(message).strip().splitlines()))


def discard_unwritten() -> None:
    """Python would try a failed write again at exit, and then replace the status with 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(width=None if os.isatty(1) else 10_000).print(table)
