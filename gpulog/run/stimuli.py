"""The `stimulus` of an experiment's LPU."""

import hashlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gpulog.ids import locate
from gpulog.run.stimulus_file import Table, read_stimulus_file
from gpulog.run.values import NUMBER, find_file, mapping, numbers, seconds
from gpulog.storage.clock import FOREVER, grid_step

_KINDS = ("constant", "pulses", "steps", "file")
Reader = Callable[[int, int, Any], np.ndarray]


@dataclass
class Signal:
    resolved: dict[str, Any]
    read: Reader  # these columns of the steps first < n <= end
    width: int
    steps: int | None = None  # None if it has no end
    labels: list[str] | None = None
    table: Table | None = None
    bound: float = 0  # on the size of its values, unless it has a table
    column_of: np.ndarray | None = None  # for each neuron, or -1; None if there is one column

    def rows(self, first: int, end: int, neurons: range) -> np.ndarray:
        if self.column_of is None:
            return self.read(first, end, slice(None))
        columns = self.column_of[neurons.start : neurons.stop]
        return np.where(columns >= 0, self.read(first, end, columns), 0.0)

    def require(self, steps: int, dt: float, dtype: np.dtype) -> None:
        """That it lasts, and is finite, for a run of this length."""
        largest = np.finfo(dtype).max
        if self.table is None or self.steps is None:
            if self.bound > float(largest):
                raise ValueError(f"the stimulus is too large for {dtype}")
            return
        name = Path(self.resolved["file"]).name
        if self.steps < steps:
            raise ValueError(
                f"the stimulus {name} is too short: it lasts {self.steps * dt:.9g} s "
                f"({self.steps} steps), and the run {steps * dt:.9g} s"
            )
        height = max(1, (1 << 20) // self.width)
        for first in range(0, steps, height):
            block = self.read(first, min(steps, first + height), slice(None))
            for row, column in np.argwhere(~(np.abs(block) <= largest))[:1]:
                raise ValueError(
                    f"the stimulus {name} is not finite at step {first + row + 1}, "
                    f"column {column}: {block[row, column]}"
                )


@dataclass
class Window:
    """A lazy array of what some neurons get, from a step on."""

    signal: Signal
    first: int
    steps: int
    neurons: range

    @property
    def shape(self) -> tuple[int, int]:
        return self.steps, 1 if self.signal.column_of is None else len(self.neurons)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.signal.rows(self.first + rows.start, self.first + rows.stop, self.neurons)


def _levels(resolved: dict[str, Any], spans: list[tuple[int, int, Any]]) -> Signal:
    """Levels add up, each in its steps first < n <= last."""
    widths = {len(level) for _, _, level in spans if isinstance(level, list)} - {1}
    if len(widths) > 1:
        raise ValueError(f"the stimulus has lists of different lengths: {sorted(widths)}")
    width = widths.pop() if widths else 1
    levels = [(first, last, np.broadcast_to(level, width)) for first, last, level in spans]

    def read(first: int, end: int, columns: Any) -> np.ndarray:
        rows = np.zeros((end - first, len(levels[0][2][columns])))
        for start, stop, level in levels:
            if start < end and stop > first:
                rows[max(0, start - first) : stop - first] += level[columns]
        return rows

    bound = sum(float(np.abs(level).max(initial=0)) for _, _, level in levels)
    return Signal(resolved, read, width, bound=bound)


def _items(kind: str, given: Any, times: tuple[str, ...], level: str) -> list[dict[str, Any]]:
    items = []
    for item in given if isinstance(given, list) else [given]:
        keys = (*times, level)
        if isinstance(item, list) and len(item) == len(keys):
            item = dict(zip(keys, item, strict=True))
        item = mapping(f"each of the {kind}", item, keys)
        for key in keys:
            if key not in item:
                raise ValueError(f"each of the {kind} needs {', '.join(keys)}; one has no {key}")
        items.append(
            {key: seconds(key, item[key]) for key in times} | {level: numbers(level, item[level])}
        )
    return items


def _pulses(given: Any, baseline: Any, dt: float) -> Signal:
    pulses = _items("pulses", given, ("start", "stop"), "amplitude")
    spans = [(0, FOREVER, baseline)]
    for pulse in pulses:
        first, last = (grid_step(f"a pulse's {key}", pulse[key], dt) for key in ("start", "stop"))
        if last <= first:
            raise ValueError(f"a pulse must stop after it starts, not at {pulse['stop']:g} s")
        spans.append((first, last, pulse["amplitude"]))
    return _levels({"pulses": pulses, "baseline": baseline}, spans)


def _steps(given: Any, baseline: Any, dt: float) -> Signal:
    changes = _items("steps", given, ("at",), "value")
    edges = [grid_step("a step's time", change["at"], dt) for change in changes]
    if edges != sorted(set(edges)):
        raise ValueError("the times of the steps must increase")
    levels = [baseline, *(change["value"] for change in changes)]
    spans = list(zip([0, *edges], [*edges, FOREVER], levels, strict=True))
    return _levels({"steps": changes, "baseline": baseline}, spans)


def _fingerprint(path: Path) -> str:
    with path.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"


def _file(path: Path, expected: str | None, targets: list[np.ndarray], dt: float) -> Signal:
    table, found = read_stimulus_file(path, targets), _fingerprint(path)
    if expected not in (None, found):
        raise ValueError(f"the stimulus {path} has changed since this experiment was stored")

    def read(first: int, end: int, columns: Any) -> np.ndarray:
        height = math.ceil((1 << 20) / table.width)
        starts = range(first, end, height)
        return np.concatenate([table.read(s, min(end, s + height), dt)[:, columns] for s in starts])

    resolved = {"file": str(path.resolve()), "fingerprint": found}
    return Signal(resolved, read, table.width, table.steps(dt), table.labels, table)


def _by_label(name: str, labels: list[str], ids: np.ndarray) -> np.ndarray:
    """The neuron of each column. Labels that are only in part its ids must not reorder them."""
    for spelt in (str, str.casefold):
        place_of = {spelt(str(label)): place for place, label in enumerate(ids)}
        places = [place_of.get(spelt(label), -1) for label in labels]
        if sorted(places) == list(range(len(ids))):
            return ids[places]
    numbered = [[str(first + n) for n in range(len(labels))] for first in (0, 1)]
    moved = [label for column, label in enumerate(labels) if places[column] not in (-1, column)]
    if moved and labels not in numbered:
        missing = ids[np.setdiff1d(np.arange(len(ids)), places)[0]]
        raise ValueError(f"{name} has a column for the id {moved[0]}, but none for {missing}")
    return ids


def _connect(signal: Signal, ids: np.ndarray, extern: np.ndarray | None) -> None:
    """Columns go to neurons by their labels if those are ids, and else in order."""
    if signal.width == 1:
        return
    targets = ids if extern is None or signal.width == len(ids) else extern
    if signal.width != len(targets):
        kind = "neurons" if extern is None else "extern neurons"
        source = f" {Path(signal.resolved['file']).name}" if signal.table else ""
        raise ValueError(
            f"the stimulus{source} has {signal.width} columns for {len(targets)} {kind}; "
            "it needs one column, or one for each"
        )
    if signal.labels:
        targets = _by_label(Path(signal.resolved["file"]).name, signal.labels, targets)
    signal.column_of = np.full(len(ids), -1)
    signal.column_of[locate("the LPU", ids, targets)] = np.arange(signal.width)


def parse_stimulus(
    given: Any, folder: Path, dt: float, ids: np.ndarray, extern: np.ndarray | None
) -> Signal:
    if not isinstance(given, dict):
        is_file = isinstance(given, str) and not re.fullmatch(rf"{NUMBER}(\s+\w+)?", given.strip())
        given = {"file" if is_file else "constant": given}
    given = mapping("stimulus", given, (*_KINDS, "baseline", "fingerprint"))
    kinds = [kind for kind in _KINDS if kind in given]
    if len(kinds) != 1:
        raise ValueError(f"stimulus needs exactly one of {', '.join(_KINDS)}")
    (kind,) = kinds
    if "baseline" in given and kind not in ("pulses", "steps"):
        raise ValueError("stimulus: baseline goes with pulses or steps")
    if kind == "file":
        targets = [ids] if extern is None else [ids, extern]
        signal = _file(find_file(folder, given["file"]), given.get("fingerprint"), targets, dt)
    elif kind == "constant":
        level = numbers("stimulus", given["constant"])
        signal = _levels({"constant": level}, [(0, FOREVER, level)])
    else:
        baseline = numbers("baseline", given.get("baseline", 0))
        signal = (_pulses if kind == "pulses" else _steps)(given[kind], baseline, dt)
    _connect(signal, ids, extern)
    return signal
