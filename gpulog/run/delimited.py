"""Reads a CSV or TSV stimulus as people save it, and refuses to guess where it is ambiguous."""

import csv
import itertools
import math
import re
import tempfile
from array import array
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from gpulog.run.header import find_header, may_be_ids
from gpulog.run.text import open_text
from gpulog.run.values import NUMBER

LONGEST_LINE = 64 << 20
_SAMPLED_LINES = 1000
_SPACES = "\u00a0\u202f\u2009"
_NUMERIC = re.compile(
    rf"[-+\u2212]?([.,]?[0-9][0-9.,' {_SPACES}]*(e[-+]?[0-9]+)?|nan|inf(inity)?)", re.I
)
_ONE_COMMA_NUMBER = re.compile(r"[-+]?[0-9]+(,[0-9]+)?([eE][-+]?[0-9]+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")
_DELIMITERS = ("\t", ";", "|", ",", " ")

Line = tuple[int, str]


def _lines(path: Path) -> Iterator[Line]:
    with open_text(path, errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
            if len(line) == LONGEST_LINE or "\0" in line:
                raise ValueError(f"line {number} is not text, or is over {LONGEST_LINE >> 20} MiB")
            if line.strip(f' \t\n,;|"\x1a{_SPACES}'):
                yield number, line.rstrip("\n\x1a")


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter == " " and '"' not in line:
        cells = re.sub(r"\s+(?=[(\[])", "_", line).split()  # "time (s)" is one heading
    elif '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter or "\t", skipinitialspace=True))
    else:
        cells = line.split(delimiter) if delimiter else [line]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_data(cells: list[str]) -> bool:
    return bool(cells) and all(_NUMERIC.fullmatch(cell) for cell in cells)


def _choose_delimiter(sample: list[Line], widths: Collection[int]) -> str | None:
    """None for one column. The numbers decide, because a title may hold anything."""
    is_numbers = re.compile(r"(?=.*[0-9])(?:[^\w#]|[0-9eE])*").fullmatch
    data = [line for _, line in sample if is_numbers(line)]
    texts = [line for _, line in itertools.takewhile(lambda item: not is_numbers(item[1]), sample)]
    bare = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in data[-200:]]
    delimiter = next((d for d in _DELIMITERS if any(d in line for line in bare)), None)
    if delimiter != "," or not all(map(_ONE_COMMA_NUMBER.fullmatch, bare)):
        return delimiter
    # 1,5 is two whole numbers, or one with a decimal comma.
    heading = _cells(texts[-1], ",") if texts else []
    if len(heading) == 2:
        return ","
    if any("," not in line for line in bare) or (heading and 2 not in widths):
        return None
    raise ValueError(
        f"{bare[0]!r} may be two columns or one number with a decimal comma; "
        "add a header line that names each column, or use decimal points"
    )


class _Numbers:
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
        grouped = rf"[-+]?[1-9][0-9]{{0,2}}([{group}' {_SPACES}][0-9]{{3}})+([{mark}][0-9]*)?"
        if not re.fullmatch(NUMBER, text.replace(mark, ".")) or group in text:
            # Beside decimal commas, 1.234 could be either.
            if not re.fullmatch(grouped, text) or (
                self._comma and text.count(".") == 1 and mark not in text
            ):
                raise ValueError(f"{cell!r} is not a finite number with the decimal mark {mark!r}")
            text = re.sub(f"[{group}' {_SPACES}]", "", text)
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


def read_delimited(
    path: Path, targets: Sequence[np.ndarray]
) -> tuple[np.ndarray, list[str] | None]:
    """The numbers, in a temporary file so that any size fits, and the header if there is one."""
    lines = _lines(path)
    sample, size = [], 0
    for number, line in lines:
        sample.append((number, line))
        size += len(line)
        if len(sample) == _SAMPLED_LINES or (size > 4 << 20 and len(sample) > 8):
            break
    delimiter = _choose_delimiter(sample, {1, *map(len, targets)})
    split = [(number, _cells(line, delimiter)) for number, line in sample]
    first = next((index for index, (_, cells) in enumerate(split) if _is_data(cells)), None)
    if first is None:
        words = [(n, c) for n, cells in split[-1:] for c in cells if not _NUMERIC.fullmatch(c)]
        hint = "".join(f": line {number} has {cell!r:.40}" for number, cell in words[:1])
        raise ValueError(f"it has no row of numbers alone{hint}")
    width = len(split[first][1])
    header = find_header(split[:first], width)
    if header is None and may_be_ids([cells for _, cells in split[first:]], targets):
        raise ValueError(
            f"line {split[first][0]} may be a header of ids or the first row: "
            "start a header with #, or write the values with a decimal mark"
        )
    numbers = _Numbers(
        [cell for _, cells in split[first:] if _is_data(cells) for cell in cells], delimiter
    )
    with tempfile.TemporaryFile() as spill:
        for number, line in itertools.chain(sample[first:], lines):
            if re.match(r"\s*#(\s|$)", line):
                continue
            try:
                if len(cells := _cells(line, delimiter)) != width:
                    raise ValueError(f"it has {len(cells)} values, where the first row has {width}")
                spill.write(array("d", numbers.parse_row(cells, line)))
            except (ValueError, csv.Error) as error:
                raise ValueError(f"line {number}: {error}") from None
        spill.flush()
        return np.memmap(spill, np.float64, "r").reshape(-1, width), header
