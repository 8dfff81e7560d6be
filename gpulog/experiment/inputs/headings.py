"""The columns of a CSV file that drive no neuron: its times and its row numbers."""

import re

import numpy as np

from gpulog.experiment.inputs.values import SECONDS_IN

ROW_NUMBERS = ("", "#", "unnamed: 0", "...1", "index", "row", "step", "sample", "frame")
_WORD_BEFORE_TIME = r"(?:[^\W_]+[\s_]+(?=time\b|time_))?"  # as in "elapsed time"
_TIME = re.compile(
    _WORD_BEFORE_TIME
    + r"(?:t|time|times|timestamp)(?:[\s_/(\[]+(?:in[\s_]+)?(\w*)[\s)\]]*)?|time(m?s|m?sec)"
    + r"|elapsed[\s_/(\[]+(m?s|m?sec|seconds)[)\]]?"
)
_BARE_UNITS = SECONDS_IN.keys() - {"s", "us", "min", "second"}  # these four may name anything


def has_time_unit(cells: list[str]) -> bool:
    return any(cell.strip("()[]").casefold() in SECONDS_IN for cell in cells)


def names_time(cells: list[str]) -> bool:
    names = [cell.casefold() for cell in cells]
    return any(map(_TIME.fullmatch, names)) or bool(_BARE_UNITS.intersection(names[:1]))


def counts_rows(name: str, values: np.ndarray) -> bool:
    """Whether this column is the row numbers that pandas, R or a person put first."""
    if name.casefold() not in ROW_NUMBERS:
        return False
    counts = bool(values[0] in (0, 1) and (np.diff(values) == 1).all())
    if not name and not counts:
        raise ValueError(
            "a column has no name, and does not count the rows from 0 or 1: name it, or remove it"
        )
    return counts


def seconds_per_unit(name: str, values: np.ndarray) -> float | None:
    """None unless this column holds times."""
    text = name.casefold()
    if found := _TIME.fullmatch(text):
        unit = found[1] or found[2] or found[3]
    elif text in SECONDS_IN.keys() - _BARE_UNITS:
        rises = len(values) > 1 and values[0] == 0 and (np.diff(values) > 0).all()
        unit = text if rises else ""
    else:
        unit = text
    if unit in SECONDS_IN:
        return float(SECONDS_IN[unit])
    is_named_so = re.match(rf"{_WORD_BEFORE_TIME}time|t$|t\s*[(\[]", text)
    if is_named_so or has_time_unit(re.findall(r"[(\[]\w+[)\]]", text)):
        raise ValueError(f'the column {name!r} looks like times: call it "time (s)" or "time (ms)"')
    return None
