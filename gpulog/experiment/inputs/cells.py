"""The cells of a line of CSV or TSV, and the numbers in them."""

import csv
import math
import re

from gpulog.experiment.inputs.values import NUMBER

DELIMITERS = ("\t", ";", "|", ",", " ")
SPACES = "\u00a0\u202f\u2009"
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
is_numeric = re.compile(
    rf"[-+\u2212]?([.,]?[0-9][0-9.,' {SPACES}]*(e[-+]?[0-9]+)?|nan|inf(inity)?)", re.I
).fullmatch

Line = tuple[int, str]  # with its number


def split_cells(line: str, delimiter: str | None) -> list[str]:
    """Without the empty cells at its end."""
    if delimiter == " " and '"' not in line:
        cells = re.split(r"\s++(?![(\[])", line.strip())  # "time (s)" is one heading
    elif '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter or "\t", skipinitialspace=True))
    else:
        cells = line.split(delimiter) if delimiter else [line]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def fault_in(cells: list[str], width: int, names: list[str] | None) -> str:
    """Why these cells are not a row of `width` numbers."""
    for column, cell in enumerate(cells):
        if not is_numeric(cell):
            name = repr(names[column]) if names and any(names[column : column + 1]) else column + 1
            held = f"the text {cell!r:.40}" if cell else "no value"
            return f"has {held} in the column {name}, which must hold numbers"
    return f"has {len(cells)} values, where the first row has {width}"


class Numbers:
    """One file has one decimal mark."""

    def __init__(self, cells: list[str], delimiter: str | None) -> None:
        marked = [cell for cell in cells if "," in cell]
        self._comma = any(cell.rfind(",") > cell.rfind(".") for cell in marked) and not any(
            cell.rfind(".") > cell.rfind(",") or cell.count(",") > 1 for cell in marked
        )
        if self._comma and delimiter != ";" and all(map(_MAYBE_THOUSANDS.fullmatch, marked)):
            if not any("." in cell for cell in cells):
                raise ValueError(f"{marked[0]!r} may have a decimal comma or a thousands separator")
            self._comma = False
        self._undecided = not marked and not any("." in cell for cell in cells)
        self._semicolons = delimiter == ";"

    def parse(self, cell: str) -> float:
        if self._undecided and ("." in cell or "," in cell):
            self._undecided = False
            self._comma = "," in cell and (self._semicolons or not _MAYBE_THOUSANDS.fullmatch(cell))
        text = cell.replace("\u2212", "-")
        group, mark = (".", ",") if self._comma else (",", ".")
        grouped = rf"[-+]?[1-9][0-9]{{0,2}}([{group}' {SPACES}][0-9]{{3}})+([{mark}][0-9]*)?"
        if not re.fullmatch(NUMBER, text.replace(mark, ".")) or group in text:
            # Beside decimal commas, 1.234 could be either.
            if not re.fullmatch(grouped, text) or (
                self._comma and text.count(".") == 1 and mark not in text
            ):
                raise ValueError(f"{cell!r} is not a finite number with the decimal mark {mark!r}")
            text = re.sub(f"[{group}' {SPACES}]", "", text)
        return float(text.replace(mark, "."))

    def parse_row(self, cells: list[str], line: str) -> list[float]:
        if not self._comma and not self._undecided and "_" not in line:
            try:
                values = list(map(float, cells))
                if math.isfinite(sum(values)):
                    return values
            except ValueError:
                pass
        return list(map(self.parse, cells))
