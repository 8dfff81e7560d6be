"""Which neuron each column of a stimulus goes to. A label is believed over a position."""

import collections
import functools
import re
import unicodedata
from dataclasses import dataclass

import numpy as np

from gpulog.experiment.inputs.headings import Heading, are_placeholders, split_unit
from gpulog.experiment.inputs.table import Table
from gpulog.ids import locate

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
    def named(self) -> dict[str, int]:
        """The place of each id that is text."""
        ids = self.ids.tolist() if self.ids.dtype.kind == "U" else []
        return {label: place for place, label in enumerate(ids)}

    @functools.cached_property
    def _by_folded(self) -> dict[str, int]:
        """Less the spellings that two ids share."""
        counts = collections.Counter(map(_folded, self.named))
        return {_folded(k): place for k, place in self.named.items() if counts[_folded(k)] == 1}

    def place_of(self, label: str) -> int | None:
        if self.named:
            return self.named.get(label, self._by_folded.get(_folded(label)))
        if not re.fullmatch(r"\s*-?[0-9]{1,18}\s*", label):  # millions of numbers need no dict
            return None
        rank = min(int(self.ids.searchsorted(int(label), sorter=self._order)), len(self.ids) - 1)
        return int(self._order[rank]) if self.ids[self._order[rank]] == int(label) else None

    def heading(self, text: str) -> Heading:
        """An id may have a unit after it, and an export's guarding apostrophe before it."""
        name, unit = split_unit(text)
        for label, own_unit in ((text, ""), (name, unit), (name.removeprefix("'"), unit)):
            if (place := self.place_of(label)) is not None:
                return Heading(label, own_unit, place)
        return Heading(name, unit)


def _refuse_chance_matches(neurons: Neurons, labels: list[Heading]) -> None:
    """For labels that leave some neurons without input."""
    first = labels[0]
    if first.name == "0" and not first.unit and are_placeholders(labels):
        raise ValueError(
            "the labels may be ids, or a program's numbers for too few columns: give each neuron "
            "a column, or add the unit to each id, as in 0 (uM)"
        )
    if len(labels) == 1 and neurons.named and first.name not in neurons.named:
        raise ValueError(
            f"the label {first.name!r} may be the id {neurons.ids[first.place]}: "
            "spell it so, or rename it if the column is for every neuron"
        )


def _by_label(neurons: Neurons, table: Table, targets: np.ndarray) -> list[int] | None:
    """The place of each column's neuron, or None if the labels are not meant as ids."""
    labels, allowed = table.labels, set(targets.tolist())
    places = [label.place for label in labels]
    bare = [_BEFORE_ID.sub("", label.name) for label in labels]  # as in neuron_1
    within = [neurons.place_of(name) for name in bare]
    if None in places and len(within) == len(allowed) and set(within) == allowed:
        places = within
    found = [place for place in places if place is not None]
    if not found and not table.has_ids:
        may_be_id = within != [None] or bare[0].isdecimal()
        is_name = table.width == 1 and (len(neurons.ids) == 1 or not may_be_id)
        if is_name or are_placeholders(labels):
            return None
    for label, place in zip(labels, places, strict=True):
        if place not in allowed:
            why = "no id of the LPU" if place is None else "not an extern neuron"
            raise ValueError(
                f"the label {label.name!r} is {why}: label the columns with ids, such as "
                f"{neurons.ids[targets[0]]}, or remove the labels to feed the neurons in order"
            )
    ((place, count),) = collections.Counter(found).most_common(1)
    if count > 1:
        raise ValueError(f"it has {count} columns for the id {neurons.ids[place]}: keep one")
    if len(found) < len(targets):
        _refuse_chance_matches(neurons, labels)
    return found


def _rise_throughout(table: Table) -> np.ndarray:
    """For each column. A value may be given twice, as a time may at a step's corner."""
    rise = np.ones(table.width, bool)
    for block in table.blocks(len(table.values)):
        rows = table.rows(slice(max(0, block.start - 2), block.stop))
        rise &= (rows[1:] >= rows[:-1]).all(axis=0) & (rows[2:] > rows[:-2]).all(axis=0)
        if not rise[[0, -1]].any():
            break
    return rise


def _refuse_unheaded_times(table: Table) -> None:
    """In the first column or the last. Many rising columns, or two parallel ones, are ramps."""
    rows = table.rows(slice(0, 100))
    if table.starts is not None or len(rows) < 3 or not np.isfinite(rows).all():
        return
    rise, gaps = _rise_throughout(table), np.diff(rows, axis=0).T
    if rise.all() and (table.width > 2 or np.allclose(gaps[0], gaps[1], atol=0)):
        return
    are_multiples = np.isclose(rows[1], 2 * rows[0], rtol=0.01, atol=0)  # as 1, 2, 3 are
    for column, which in ((0, "first"), (-1, "last")):
        is_even = np.allclose(gaps[column], gaps[column, 0], rtol=0.01, atol=0)
        counts = len(rows) >= 10 or (are_multiples[column] and not are_multiples.all())
        has_a_clocks_start = rows[0, column] == 0 or (is_even and counts)
        may_be_seconds = not rise.all() and abs(rows[:, column]).max() < 1
        if rise[column] and (has_a_clocks_start or (may_be_seconds and table.lines is not None)):
            raise ValueError(
                f"{table.name}: from {table.where(0)} on, the {which} column looks like times or "
                'row numbers: remove it, head it "time (s)" or "row", or label all with their ids'
            )


def wire(neurons: Neurons, width: int, table: Table | None) -> np.ndarray | None:
    """The column of each neuron, or -1. None if all of them get the only column."""
    if width == 1 and not (table and table.labels):
        return None
    targets = neurons.targets(width)
    places = None
    if table and any(label.name for label in table.labels):
        try:
            places = _by_label(neurons, table, targets)
        except ValueError as error:
            raise ValueError(f"{table.name}: {table.at_labels}{error}") from None
    if width == 1 and (places is None or len(neurons.ids) == 1):
        return None
    if places is None and table:
        _refuse_unheaded_times(table)
    if places is None and width != len(targets):
        raise ValueError(
            f"the stimulus{f' {table.name}' if table else ''} has {width} columns for "
            f"{len(targets)} {'neurons' if neurons.extern is None else 'extern neurons'}; "
            "it needs one column, one for each, or columns labelled with ids"
        )
    column_of = np.full(len(neurons.ids), -1)
    column_of[targets if places is None else places] = np.arange(width)
    return column_of
