"""Which neuron each column of a stimulus goes to. A label is believed over a position."""

import collections
import functools
import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from gpulog.experiment.inputs.table import Table
from gpulog.ids import locate

_UNIT = re.compile(r"\s*[(\[][^()\[\]]*[)\]]$")
_BEFORE_ID = re.compile(r"^(neuron|cell|u?id|I)[\s_.#-]*", re.I)


def _folded(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().strip()


@dataclass
class Neurons:
    ids: np.ndarray
    extern: np.ndarray | None

    @property
    def widths(self) -> set[int]:
        """How many columns without labels they can take."""
        return {1, len(self.ids), len(self.ids if self.extern is None else self.extern)}

    def targets(self, width: int) -> np.ndarray:
        """The places of the neurons that take a stimulus of this width."""
        if self.extern is None or width == len(self.ids):
            return np.arange(len(self.ids))
        return locate("the LPU", self.ids, self.extern)

    @functools.cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.ids, kind="stable")

    @functools.cached_property
    def _named(self) -> dict[str, int]:
        """Places by each id, and by its folded spelling unless two ids share that."""
        exact = {label: place for place, label in enumerate(self.ids.tolist())}
        counts = collections.Counter(map(_folded, exact))
        return {_folded(k): place for k, place in exact.items() if counts[_folded(k)] == 1} | exact

    def _find(self, text: str) -> int | None:
        if self.ids.dtype.kind == "U":
            return self._named.get(text, self._named.get(_folded(text)))
        if not re.fullmatch(r"\s*-?[0-9]{1,18}\s*", text):  # millions of numbers need no dict
            return None
        rank = min(int(self.ids.searchsorted(int(text), sorter=self._order)), len(self.ids) - 1)
        return int(self._order[rank]) if self.ids[self._order[rank]] == int(text) else None

    def place_of(self, label: str) -> int | None:
        """A label may have a unit after it, and an export's guarding apostrophe before it."""
        bare = _UNIT.sub("", label)
        places = map(self._find, (label, bare, bare.removeprefix("'")))
        return next((place for place in places if place is not None), None)


def _counts_from(first: int, labels: list[str]) -> bool:
    return all(_UNIT.sub("", label) == str(first + n) for n, label in enumerate(labels))


def _check_matches(neurons: Neurons, table: Table, places: list[int], targets: int) -> None:
    ((place, count),) = collections.Counter(places).most_common(1)
    if count > 1:
        raise ValueError(f"{table.name} has {count} columns for the id {neurons.ids[place]}")
    # A program's numbering, or "I" beside a neuron named i, may match by chance.
    labels = table.labels or []
    is_inexact = table.width == 1 and str(neurons.ids[place]) not in labels[0]
    is_numbered = _counts_from(0, labels) or _counts_from(1, labels)
    if len(places) < targets and (is_inexact or is_numbered):
        table.warn(f"its labels name {len(places)} of {targets} neurons, and the others get 0")


def _by_label(neurons: Neurons, table: Table, targets: np.ndarray) -> list[int] | None:
    """The place of each column's neuron, or None if the labels do not say."""
    if not (labels := table.labels):
        return None
    places = [neurons.place_of(label) for label in labels]
    within = [neurons.place_of(_BEFORE_ID.sub("", label)) for label in labels]  # as in neuron_1
    if None in places and len(within) == len(targets) and set(within) == set(targets.tolist()):
        places = within
    found = [place for place in places if place is not None]
    allowed = set(targets[np.isin(targets, found)].tolist())
    stray = next((k for k, place in zip(labels, places, strict=True) if place not in allowed), None)
    if stray is None:
        _check_matches(neurons, table, found, len(targets))
        return found
    fits = table.width in (1, len(targets))
    is_numbered = not table.has_ids and (_counts_from(0, labels) or _counts_from(1, labels))
    if found and not (is_numbered and fits):
        missing = "".join(
            f", but none for {neurons.ids[p]}" for p in np.setdiff1d(targets, found)[:1]
        )
        why = "no id of the LPU" if neurons.place_of(stray) is None else "not an extern neuron"
        raise ValueError(
            f"{table.name} has a column for the id {neurons.ids[found[0]]}{missing}, "
            f"and its label {stray!r} is {why}"
        )
    may_be_ids = table.width > 1 or labels[0].isdecimal() or within != [None]
    if fits and (found or table.has_ids or (may_be_ids and not is_numbered)):
        where = "it goes to every neuron" if table.width == 1 else "the columns go in order"
        table.warn(f"the label {stray!r} names no neuron that takes input, so {where}")
    return None


def _column_like_times(table: Table) -> int | None:
    """The first column or the last, if it rises as times or row numbers do."""
    rows = table.rows(slice(0, 100))
    if table.starts is not None or len(rows) < 3 or not np.isfinite(rows).all():
        return None
    are_multiples = np.isclose(rows[1], 2 * rows[0], rtol=0.01, atol=0)  # as 1, 2, 3 are
    for column in (0, table.width - 1):
        start, rises = rows[0, column], np.diff(rows[:, column])
        is_even = np.allclose(rises, rises[0], rtol=0.01, atol=0)
        counts = is_even and (
            len(rows) >= 10 or (are_multiples[column] and not are_multiples.all())
        )
        if (rises > 0).all() and (start == 0 or counts):
            return column
    return None


def wire(neurons: Neurons, width: int, table: Table | None) -> np.ndarray | None:
    """The column of each neuron, or -1. None if all of them get the only column."""
    if width == 1 and not (table and table.labels):
        return None
    ids, extern, targets = neurons.ids, neurons.extern, neurons.targets(width)
    places = _by_label(neurons, table, targets) if table else None
    if width == 1 and (places is None or len(ids) == 1):
        return None
    rising = _column_like_times(table) if table and places is None else None
    doubt = (
        f"its {'last' if rising else 'first'} column looks like times or row numbers, "
        'which need the heading "time (s)", "time (ms)" or "row"'
    )
    if places is None and width != len(targets):
        raise ValueError(
            f"the stimulus{f' {table.name}' if table else ''} has {width} columns for "
            f"{len(targets)} {'neurons' if extern is None else 'extern neurons'}; "
            "it needs one column, one for each, or columns labelled with ids"
            + ("" if rising is None else f"; {doubt}")
        )
    if table and rising is not None:
        table.warn(f"{doubt}. As it is, that column drives the neuron {ids[targets[rising]]}")
    column_of = np.full(len(ids), -1)
    column_of[targets if places is None else places] = np.arange(width)
    return column_of
