"""Reads a CSV or TSV stimulus as people save it, and refuses to guess where it is ambiguous."""

import itertools
import re
import tempfile
from array import array
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from gpulog.experiment.inputs.cells import (
    DELIMITERS,
    SPACES,
    Line,
    Numbers,
    fault_in,
    is_numeric,
    split_cells,
)
from gpulog.experiment.inputs.header import find_header
from gpulog.experiment.inputs.wiring import Neurons
from gpulog.text import as_text

LONGEST_LINE = 64 << 20
_SAMPLED_LINES = 1000
_ONE_COMMA_NUMBER = re.compile(r"[-+]?[0-9]+(,[0-9]+)?([eE][-+]?[0-9]+)?")


def _lines(path: Path) -> Iterator[Line]:
    with path.open("rb") as raw:
        start = bytearray(raw.read(1 << 20))
        while start[-1:] >= b"\x80" and (rest := raw.read(4)):  # so that no character is cut
            start += rest
    with path.open(encoding=as_text(bytes(start)).encoding, errors="replace") as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
            if len(line) == LONGEST_LINE or "\0" in line:
                raise ValueError(f"line {number} is not text, or is over {LONGEST_LINE >> 20} MiB")
            if line.strip(f" \n\x1a\ufeff{SPACES}"):
                yield number, line.strip("\n\x1a\ufeff")


def _is_empty(line: str) -> bool:
    return not line.strip(f' \t,;|"{SPACES}')


def _is_data(cells: list[str]) -> bool:
    return bool(cells) and all(map(is_numeric, cells))


def _choose_delimiter(sample: list[Line], widths: Collection[int]) -> str | None:
    """None for one column. The numbers decide, because a title may hold anything."""
    is_numbers = re.compile(r"(?=.*[0-9])(?:[^\w#]|[0-9eE])*").fullmatch
    data = [line for _, line in sample if is_numbers(line)]
    texts = [line for _, line in itertools.takewhile(lambda item: not is_numbers(item[1]), sample)]
    bare = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in (data or texts[-1:])[-200:]]
    delimiter = next((d for d in DELIMITERS if any(d in line for line in bare)), None)
    if delimiter != "," or not all(map(_ONE_COMMA_NUMBER.fullmatch, bare)):
        return delimiter
    # 1,5 is two whole numbers, or one with a decimal comma.
    heading = split_cells(texts[-1], ",") if texts else []
    if len(heading) == 2:
        return ","
    if any("," not in line for line in bare) or (heading and 2 not in widths):
        return None
    raise ValueError(
        f"{bare[0]!r} may be two columns or one number with a decimal comma; "
        "add a header line that names each column, or use decimal points"
    )


def _no_numbers(rows: list[tuple[int, list[str]]]) -> str:
    mixed = [index for index, (_, cells) in enumerate(rows) if any(map(is_numeric, cells))]
    if not mixed:
        last = "".join(f": line {number} has {cells[0]!r:.40}" for number, cells in rows[-1:])
        return f"it has no row of numbers{last}"
    number, cells = rows[mixed[-1]]
    headers = [names for _, names in rows[: mixed[0] or 1] if len(names) >= len(cells)]
    names = headers[-1] if headers and mixed[-1] else None
    return f"line {number} {fault_in(cells, len(cells), names)}"


def _sample(lines: Iterator[Line]) -> list[Line]:
    sample, size, filled = [], 0, 0
    for number, line in lines:
        sample.append((number, line))
        size, filled = size + len(line), filled + (not _is_empty(line))
        if filled == _SAMPLED_LINES or (size > 4 << 20 and filled > 8):
            break
    return sample


def read_delimited(path: Path, neurons: Neurons) -> tuple[np.ndarray, list[str] | None, int | None]:
    """The numbers, the header if there is one, and the line of the first empty row among them.

    The numbers are in a temporary file, so that any size fits.
    """
    lines = _lines(path)
    sample = _sample(lines)
    filled = [(number, line) for number, line in sample if not _is_empty(line)]
    delimiter = _choose_delimiter(filled, neurons.widths)
    split = [(number, split_cells(line, delimiter)) for number, line in filled]
    first = next((index for index, (_, cells) in enumerate(split) if _is_data(cells)), None)
    if first is None:
        raise ValueError(_no_numbers([row for row in split if row[1]]))
    width = len(split[first][1])
    header = find_header(filled[:first], filled[first:], delimiter, neurons)
    numbers = Numbers(
        [cell for _, cells in split[first:] if _is_data(cells) for cell in cells], delimiter
    )
    # Below a title that is no header, an empty row only sets the numbers apart.
    last_above = (filled[first - 1][0] if header else filled[first][0]) if first else 0
    names = header
    if header and split[first - 1][1][:width] == header:
        names = split[first - 1][1]  # also those of the columns that are empty at first
    empty_row = gap = None
    with tempfile.TemporaryFile() as spill:
        for number, line in itertools.chain(sample, lines):
            if _is_empty(line):
                if number > last_above and (line.strip() or delimiter == "\t"):
                    empty_row = empty_row or number
            elif number >= split[first][0] and not re.match(r"\s*#(\s|$)", line):
                gap = empty_row
                cells = split_cells(line, delimiter)
                try:
                    if len(cells) != width:
                        raise ValueError
                    spill.write(array("d", numbers.parse_row(cells, line)))
                except ValueError as error:
                    is_row = len(cells) == width and _is_data(cells)
                    cause = error if is_row else f"it {fault_in(cells, width, names)}"
                    raise ValueError(f"line {number}: {cause}") from None
        spill.flush()
        return np.memmap(spill, np.float64, "r").reshape(-1, width), header, gap
