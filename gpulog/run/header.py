"""What the lines above a CSV file's numbers mean."""

import re
from collections.abc import Sequence

import numpy as np

from gpulog.run.values import SECONDS_IN

_WORD_BEFORE_TIME = r"(?:[^\W_]+[\s_]+(?=time\b|time_))?"  # as in "elapsed time"
_TIME = re.compile(
    _WORD_BEFORE_TIME
    + r"(?:t|time|times|timestamp)(?:[\s_/(\[]+(?:in[\s_]+)?(\w*)[\s)\]]*)?|time(m?s)"
)
_BARE_UNITS = ("seconds", "milliseconds", "ms")  # "second" and "min" may name anything
_SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")


def _has_time_unit(cells: list[str]) -> bool:
    return any(cell.strip("()[]").casefold() in SECONDS_IN for cell in cells)


def _is_damaged_row(cells: list[str], width: int) -> bool:
    """Whether the line above the data is a row with a typing error, which must not be skipped."""
    if any(map(_SPREADSHEET_ERROR.fullmatch, cells)):
        return True
    is_header = (
        cells[0].startswith(("#", "%"))
        or any(_TIME.fullmatch(cell.casefold()) for cell in cells)
        or _has_time_unit(cells)
        or (not cells[0] and all(cell.isdecimal() for cell in cells[1:]))  # as pandas writes it
    )
    like_value = re.compile(r"[-+]?[.,]?\d\S*|n/?a|null|-", re.I).fullmatch
    return not is_header and len(cells) <= width and any(map(like_value, cells))


def may_be_ids(rows: list[list[str]], targets: Sequence[np.ndarray]) -> bool:
    """Whether the first row is the neurons' ids, or counts up above rows that have fractions."""
    first, *others = rows
    if len(first) < 2 or not others or not all(cell.isdecimal() for cell in first):
        return False
    if any(len(ids) == len(first) and set(ids.astype(str)) == set(first) for ids in targets):
        return True
    counts_up = (np.diff(list(map(int, first))) == 1).all()
    return bool(counts_up) and not any(cell.isdecimal() for row in others for cell in row)


def find_header(above: list[tuple[int, list[str]]], width: int) -> list[str] | None:
    """The last line above the data that has a cell for each column, with a row of units if any."""
    above = [(number, cells) for number, cells in above if cells]
    if above and _is_damaged_row(above[-1][1], width):
        number, cells = above[-1]
        raise ValueError(f"line {number} is neither a header nor a row of numbers: {cells!r:.80}")
    fitting = [[cell.lstrip("#% ") for cell in cells] for _, cells in above if len(cells) == width]
    if len(fitting) > 1 and _has_time_unit(fitting[-1]):
        return [f"{name} ({unit.strip('()[]')})" for name, unit in zip(*fitting[-2:], strict=True)]
    if not fitting and any(_TIME.fullmatch(c.casefold()) for _, cells in above for c in cells):
        raise ValueError(f"the rows have {width} values, and the header another number of names")
    return fitting[-1] if fitting else None


def time_column(header: list[str] | None) -> tuple[int, float] | None:
    """Which column holds times, and how many seconds its unit has."""
    for column, name in enumerate(header or []):
        text = name.casefold()
        found = _TIME.fullmatch(text)
        unit = (found[1] or found[2]) if found else text if text in _BARE_UNITS else None
        if unit in SECONDS_IN:
            return column, float(SECONDS_IN[unit])
        is_named_so = re.match(rf"{_WORD_BEFORE_TIME}time|t$|t\s*[(\[]", text)
        if is_named_so or _has_time_unit(re.findall(r"[(\[]\w+[)\]]", text)):
            raise ValueError(
                f'the column {name!r} looks like times: call it "time (s)" or "time (ms)"'
            )
    return None
