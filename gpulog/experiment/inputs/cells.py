"""The cells of a line of CSV or TSV, and the numbers in them."""

import contextlib
import csv
import math
import re
from collections.abc import Iterable

SPACES = " \u00a0\u202f\u2009"
COMMENT = re.compile(r"\s*(?!#N/A|#[A-Z/0]+[!?])[#%]+ *")  # but no spreadsheet's error

Line = tuple[int, str]  # with its number

_OTHER_MARK = {".": ",", ",": "."}
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9][0-9]{0,2}[.,][0-9]{3}")


def _pattern(mark: str, separator: str) -> str:
    bare_point = r"|[0-9]+\.|\.[0-9]+" if "." in mark else ""
    plain = rf"([0-9]+([{mark}][0-9]+)?{bare_point})([eE][-+]?[0-9]+)?"
    grouped = rf"[1-9][0-9]{{0,2}}([{separator}'{SPACES}][0-9]{{3}})+([{mark}][0-9]+)?"
    return rf"[-+\u2212]?({plain}|{grouped})"


_NUMBER_WITH = {mark: re.compile(_pattern(mark, other)) for mark, other in _OTHER_MARK.items()}
is_number = re.compile(rf"{_pattern('.,', '.,')}|[-+]?(nan|inf(inity)?)", re.I).fullmatch


def split_cells(line: str, delimiter: str | None) -> list[str]:
    """Without the empty cells at its end. The delimiter of a lone column is None."""
    if '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter or "\t", skipinitialspace=True))
    elif delimiter == " ":
        cells = re.split(r"[ \t]++(?![(\[])", line.strip())  # "time (s)" is one heading
    else:
        cells = line.split(delimiter) if delimiter else [line]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def fault_in(cells: list[str], width: int) -> str:
    """Why these cells are not a row of `width` numbers."""
    for column, cell in enumerate(cells, 1):
        if not is_number(cell):
            return f"has {f'the text {cell!r:.40}' if cell else 'no value'} in column {column}"
    return f"has {len(cells)} values, where the first row has {width}"


def decimal_mark(rows: Iterable[Line], delimiter: str | None) -> str:
    """That of the first number which shows it, as 1.5 does and 1.500 does not."""
    usual, doubt, has_whole = "," if delimiter == ";" else ".", "", False
    for number, line in rows:
        for cell in split_cells(line, delimiter):
            if "." not in cell and "," not in cell:
                has_whole = True
                continue
            last = cell[max(cell.rfind("."), cell.rfind(","))]
            if not _MAYBE_THOUSANDS.fullmatch(cell):
                return last if cell.count(last) == 1 else _OTHER_MARK[last]
            if last != usual and not doubt:
                doubt = f"line {number}: {_ambiguous(cell)}"
    if doubt and (has_whole or usual == "."):
        raise ValueError(doubt)
    return "." if doubt else usual  # each number has three decimals


def _ambiguous(cell: str) -> str:
    return (
        f"{cell!r} is ambiguous, as its {cell[-4]!r} may mark decimals or thousands: "
        f"write {cell}0 or {cell[:-4]}{cell[-3:]}"
    )


def _parse(cell: str, mark: str) -> float:
    if mark == "," and "." in cell and _MAYBE_THOUSANDS.fullmatch(cell):
        raise ValueError(_ambiguous(cell))
    if _NUMBER_WITH[mark].fullmatch(cell):
        digits = re.sub(f"[{_OTHER_MARK[mark]}'{SPACES}]", "", cell).replace("\u2212", "-")
        if math.isfinite(value := float(digits.replace(mark, "."))):
            return value
    raise ValueError(f"{cell!r} is not a finite number with the file's decimal mark {mark!r}")


def parse_row(cells: list[str], width: int, mark: str) -> list[float]:
    text = "".join(cells)
    if len(cells) == width and mark == "." and text.isascii() and "_" not in text:
        with contextlib.suppress(ValueError):  # the usual row, several times as fast
            if math.isfinite(sum(values := list(map(float, cells)))):
                return values
    if len(cells) != width or not all(map(is_number, cells)):
        raise ValueError(f"it {fault_in(cells, width)}; give each row one number in each column")
    return [_parse(cell, mark) for cell in cells]
