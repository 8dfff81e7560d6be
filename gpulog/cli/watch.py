"""`gpulog watch`: a live view in a terminal, or a line for each second in a pipe."""

import contextlib
import datetime
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from gpulog.cli.output import say
from gpulog.errors import printable, unknown
from gpulog.format.findings import sentence_for
from gpulog.sizes import size_text
from gpulog.watching import files
from gpulog.watching.run import HISTORY, WatchedArray, WatchedRun, paths_of

_INTERVAL, _PATIENCE = 1.0, 5.0  # seconds between looks, and for the file to appear
_DOTS = (0x40, 0x04, 0x02, 0x01), (0x80, 0x20, 0x10, 0x08)  # of a Braille sign, from the bottom
_ENDINGS = {
    files.CRASHED: "the run died, and left {} open; gpulog recover makes it plain HDF5",
    files.ORPHANED: "the run died, and its writer closed {} with all the rows that it had",
}


def _span_text(seconds: float) -> str:
    if seconds > 99 * 86400:
        return "over 99 days"
    return str(datetime.timedelta(seconds=round(seconds)))


def _headline(run: WatchedRun) -> list[str]:
    name = run.path.name + (f" ({len(run.files)} ranks)" if len(run.files) > 1 else "")
    clock = [f"{name}: t = {run.time:.6g} s" + (f" of {run.duration:g} s" if run.duration else "")]
    disk = [size_text(run.size)]
    if (speeds := run.speeds) and not run.has_ended:
        clock.append(f"{speeds[0]:.3g} s a second")
        if run.duration and speeds[0]:
            clock.append(f"done in {_span_text(max(0, run.duration - run.time) / speeds[0])}")
        disk.append(f"{size_text(round(speeds[1]))}/s")
        if math.isfinite(full := run.seconds_to_full):
            disk.append(f"disk full in {_span_text(full)}")
    return [", ".join(clock), ", ".join(disk)]


def _latest(array: WatchedArray) -> str:
    if not array.history:
        return "nothing yet"
    reading = array.history[-1]
    if array.is_spikes:
        return f"{reading.rate:.4g} Hz"
    span = f"{reading.low:.4g} to {reading.high:.4g} {array.units}".rstrip()
    is_sampled = reading.seen_values < reading.new_values
    share = f" ({100 * reading.seen_values / reading.new_values:.2g}% read)" if is_sampled else ""
    return (span if math.isfinite(reading.low) else "no range") + share


def _trace(spans: Sequence[tuple[float, float]]) -> str:
    """A column of dots from each low to its high, on a scale that fits them all."""
    finite = [value / 2 for span in spans for value in span if math.isfinite(value)]
    bottom, top = min(finite, default=0), max(finite, default=0)
    signs = [0x2800] * (HISTORY // 2)
    for place, span in enumerate(spans, HISTORY - len(spans)):
        if all(map(math.isfinite, span)):
            low, high = (min(3, int((v / 2 - bottom) / (top - bottom or 1) * 4)) for v in span)
            signs[place // 2] |= sum(_DOTS[place % 2][low : high + 1])
    return "".join(map(chr, signs))


def _dead(run: WatchedRun) -> list[Path]:
    return [path for path, file in run.files.items() if file.state in _ENDINGS]


def _alarms(run: WatchedRun) -> list[str]:
    found = filter(None, (array.not_finite for array in run.arrays.values()))
    dead = [] if run.has_ended else [path.name for path in _dead(run)]
    values = (f"not finite: {sentence_for(one, 'seen as')}" for one in found)
    return [*(f"the rank that wrote {name} has died" for name in dead), *values]


def _screen(run: WatchedRun) -> Group:
    table = Table.grid(padding=(0, 2))
    for name, array in run.arrays.items():
        spans = [(0, r.rate) if array.is_spikes else (r.low, r.high) for r in array.history]
        style = "red" if array.not_finite else ""
        cells = printable(name), _trace(spans), printable(_latest(array))
        table.add_row(*(Text(cell, style) for cell in cells))
    alarms = (Text(printable(line), "bold red") for line in _alarms(run)[:3])
    return Group(*(Text(printable(line)) for line in _headline(run)), *alarms, Text(), table)


@contextlib.contextmanager
def _display(run: WatchedRun) -> Iterator[Callable[[], None]]:
    if os.isatty(1) and not (console := Console()).is_dumb_terminal:
        with Live(console=console, auto_refresh=False) as live:
            yield lambda: live.update(_screen(run), refresh=True)
        return
    said: set[str] = set()

    def print_lines() -> None:
        arrays = (f"{name} {_latest(array)}" for name, array in run.arrays.items())
        say("; ".join([*_headline(run), *arrays]))
        for line in _alarms(run):
            if line not in said:
                said.add(line)
                say(line)

    yield print_lines


def _look_until_the_end(run: WatchedRun, lpu: str | None) -> None:
    deadline = time.monotonic() + _PATIENCE
    with _display(run) as show:
        while not run.has_ended:
            began = time.monotonic()
            if not paths_of(run.path):
                if began > deadline:
                    raise FileNotFoundError(f"{run.path} does not exist, nor does a rank's file")
                time.sleep(0.1)
                continue
            run.refresh()
            if (
                lpu is not None
                and not run.arrays
                and (run.has_ended or (run.lpus and began > deadline))
            ):
                raise ValueError(unknown("LPU", lpu, sorted(name or "/" for name in run.lpus)))
            show()
            if not run.has_ended:
                time.sleep(_INTERVAL)


def watch(path: Path, lpu: str | None) -> int:
    """Returns the exit status."""
    with contextlib.closing(WatchedRun(path.resolve(), lpu)) as run:
        _look_until_the_end(run, lpu)
    for path in (dead := _dead(run)):
        say(_ENDINGS[run.files[path].state].format(path.name))
    if not dead:
        say(f"the run closed at t = {run.time:.9g} s")
    return 1 if dead else 0
