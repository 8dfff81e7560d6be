"""The trial in which each time lies in each run, and that trial's labels."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpulog.format.sources import Places
from gpulog.format.trials import by_label
from gpulog.reading.many.axes import Rows
from gpulog.reading.many.runs import Run
from gpulog.reading.many.stack import Layer, Placement, Stack
from gpulog.reading.plain_values import plain_column

# For each run, a row for each trial that an array has rows in: the first place, the last, and it.
Spans = dict[str, set[tuple[int, int, int]]]


def add_spans(spans: Spans, run: str, rows: Rows, placement: Placement) -> None:
    if len(rows.trials):
        numbers = np.flatnonzero(rows.trials[:, 0] < rows.trials[:, 1])
        firsts, lasts = placement.joint_places(rows.trials[numbers] - [0, 1]).T.tolist()
        spans.setdefault(run, set()).update(zip(firsts, lasts, numbers.tolist(), strict=True))


class _AlongTime:
    """`values` has one for each trial, and then the one for the times between trials."""

    def __init__(self, spans: np.ndarray, values: np.ndarray, size: int) -> None:
        self.spans, self.values = spans, values
        self.shape: tuple[int, ...] = (size,)
        self.dtype = values.dtype

    def take(self, places: Sequence[Places], keep: bool = True) -> np.ndarray:
        wanted = np.asarray(places[0], int)
        numbers = np.full(len(wanted), -1)
        firsts, ends = wanted.searchsorted(self.spans[:, :2] + [0, 1]).T
        for span in np.flatnonzero(firsts < ends):
            numbers[firsts[span] : ends[span]] = self.spans[span, 2]
        return self.values[numbers]

    def equals(self, other: "_AlongTime") -> bool:
        is_alike = np.array_equal(self.spans, other.spans)
        return is_alike and self.values.tobytes() == other.values.tobytes()


def _columns(runs: list[Run]) -> Iterator[tuple[str, np.ndarray]]:
    """Each has a value for every trial of every run, and one more after each run."""
    yield "trial", np.array([n for run in runs for n in (*range(len(run.trials)), -1)])
    labels = []
    for run in runs:
        for trial in run.trials:
            labels.append({k: v for k, v in trial.labels.items() if k not in trial.member_labels})
        labels.append({})
    for key, values in by_label(labels).items():
        yield key, np.asarray(plain_column([int(v) if isinstance(v, bool) else v for v in values]))


def trial_coords(
    runs: list[Run], spans: Spans, size: int
) -> Iterator[tuple[str, np.ndarray | Stack]]:
    """One vector along time if all runs have the same, and else a lazy one for each run."""
    tables = [np.array(sorted(spans.get(run.name, ())), int).reshape(-1, 3) for run in runs]
    ends, whole = np.cumsum([len(run.trials) + 1 for run in runs]), [Placement.of_first(size)]
    for key, column in _columns(runs):
        pairs = zip(tables, np.split(column, ends[:-1]), strict=True)
        layers = [_AlongTime(table, values, size) for table, values in pairs]
        if all(map(layers[0].equals, layers)):
            yield key, layers[0].take([np.arange(size)])
        else:
            yield key, Stack([Layer(layer, whole) for layer in layers], [size])
