"""What the lines above a CSV file's numbers mean. None of them may be a row that is lost."""

import re
import warnings

import numpy as np

from gpulog.experiment.inputs.cells import DELIMITERS, Line, fault_in, is_numeric, split_cells
from gpulog.experiment.inputs.headings import ROW_NUMBERS, has_time_unit, names_time
from gpulog.experiment.inputs.wiring import Neurons

_COMMENT = re.compile(r"\s*(?!#N/A|#[A-Z/0]+[!?])[#%]+ *")  # but no spreadsheet's error
_LEAD_IN = re.compile(r"^(col(umn)?s?|u?ids|neurons|labels|names|order|fields)\s*[:=]\s*", re.I)
_ONE_NAME = re.compile(r"\w+( [(\[].*)?")
_NOTES = re.compile(r"(note|comment|remark)s?", re.I)
_UNIT = re.compile(r"|[(\[].*[)\]]|[fpnu\u00b5\u03bcm]?[AMVs](/\S+)?|pp[mb]|a\.?u\.?|[-=_%]+")
_LIKE_VALUE = re.compile(r"[-+\u2212]?[.,]?\d\S*|#?n/?a|#[A-Z/0]+[!?]|null|-", re.I)
# Beside a name, these are names too.
_LIKE_VAGUE_VALUE = re.compile(
    r"[\u2013\u2014.]|\?+|([~<>=\u2248']+|about|approx\w*\.?|ca\.?)\s*[-+]?[.,]?\d.*", re.I
)
_WORD_OR_GAP = re.compile(r"none|missing|unknown|\S+\s+\d+", re.I)
# A lone cell has no neighbours to show what it is: 5 uA, O.5, roughly 0.5, 0.5 as before.
_LIKE_LONE_VALUE = re.compile(r"[-+]?\d+\s+\S+|(\w+\s+[-+]?|\S?)\d*[.,]\d+|[-+]?\d*[.,]\d+\s.*")


def _count_known(cells: list[str], neurons: Neurons) -> int:
    """How many are ids, or name times or row numbers."""
    return sum(
        neurons.place_of(cell) is not None or names_time([cell]) or cell.casefold() in ROW_NUMBERS
        for cell in cells
        if cell
    )


def _are_units(cells: list[str]) -> bool:
    return all(_UNIT.fullmatch(cell) or has_time_unit([cell]) for cell in cells)


def _warn(number: int, text: str, outcome: str) -> None:
    warnings.warn(f"line {number} of the stimulus, {text!r:.60}, {outcome}", stacklevel=1)


def _is_remark(cells: list[str], delimiter: str | None, neurons: Neurons) -> bool:
    """Whether a comment has ids only by chance, as "# 2", "# trial 1" and "# a test" do."""
    places = list(map(neurons.place_of, cells))
    ids = len(places) - places.count(None)
    if _count_known(cells, neurons) > ids:  # it names times or row numbers
        return False
    if len(cells) == 1:
        return bool(re.match(r"-?\d+\b", cells[0]))
    if delimiter == " " and len({bool(is_numeric(cell)) for cell in cells}) == 2:
        return ids < len(cells)
    in_order = zip(places, neurons.targets(len(cells)), strict=False)
    return 0 < ids < len(cells) and all(place in (None, target) for place, target in in_order)


def _names(line: str, delimiter: str | None, width: int, neurons: Neurons) -> list[str]:
    """A header may be a comment, as `numpy.savetxt` writes it, with a delimiter of its own."""
    comment = _COMMENT.match(line)
    text = _LEAD_IN.sub("", line[comment.end() :] if comment else line)
    cells = split_cells(text, delimiter)
    if comment and len(cells) > width and not cells[0]:
        del cells[0]
    if len(cells) == 1 or delimiter == " ":
        whole = cells[0] if len(cells) == 1 else text
        for other in DELIMITERS:
            parts = split_cells(whole, other)
            known = _count_known(parts, neurons)
            fits = len(parts) == width and (other != " " or (comment and names_time(parts)))
            is_better = known > _count_known(cells, neurons)
            if len(parts) > 1 and is_better and (known == len(parts) or fits):
                cells, delimiter = parts, other
                break
    while len(cells) > width and _NOTES.fullmatch(cells[-1]):
        cells.pop()
    return [] if comment and _is_remark(cells, delimiter, neurons) else cells


def _warn_of_unread_ids(number: int, line: str, width: int, neurons: Neurons) -> None:
    words = re.findall(r"[\w.-]+", line)
    ids = [word for word in words if neurons.place_of(word) is not None]
    is_only_a_count = len(ids) == 1 and is_numeric(ids[0]) and ids != words[:1]  # "# trial 1"
    if ids and len(neurons.ids) > 1 and not is_only_a_count:
        where = "the column goes to every neuron" if width == 1 else "the columns go in order"
        _warn(number, line, f"has the id {ids[0]} but is not read as a header, so {where}")


def _is_damaged_row(cells: list[str], width: int) -> bool:
    if not cells or names_time(cells) or has_time_unit(cells):
        return False
    if len(cells) > width:
        return bool(is_numeric(cells[0]))
    is_lone_value = width == 1 and _LIKE_LONE_VALUE.fullmatch(cells[0])
    is_vague = all(map(_LIKE_VAGUE_VALUE.fullmatch, cells))
    return bool(is_lone_value) or is_vague or any(map(_LIKE_VALUE.fullmatch, cells))


def _choose(fitting: dict[int, list[str]], comments: set[int], neurons: Neurons) -> int:
    """The header's line, or 0. It is the last, unless only units or comments follow it."""
    may_follow = True
    for number, cells in reversed(fitting.items()):
        known = _count_known(cells, neurons)
        if known == len(cells) or (known and may_follow and not _are_units(cells)):
            return number
        may_follow = may_follow and (_are_units(cells) or number in comments)
    return max(fitting, default=0)


def _check_skipped(
    number: int, cells: list[str], width: int, header: list[str] | None, may_refuse: bool = True
) -> None:
    """A line that is not read as a row must not look like one."""
    is_damaged = _is_damaged_row(cells, width)
    if is_damaged and may_refuse:
        raise ValueError(
            f"line {number} is neither a header nor a row of numbers: it "
            f"{fault_in(cells, width, header)}. Correct it, or start a header or a title with #"
        )
    if header:
        may_be_row = len(cells) == width and not _are_units(cells)
    else:
        may_be_row = width == len(cells) == 1 and bool(_WORD_OR_GAP.fullmatch(cells[0]))
    if is_damaged or (may_be_row and not has_time_unit(cells)):
        _warn(number, " ".join(cells), "is not read as a row")


def _check_misfit(cells: list[str], rows: list[Line], delimiter: str | None, known: int) -> None:
    """A header with too many names or too few must not pass for a title."""
    number, line = rows[0]
    width = len(split_cells(line, delimiter))
    if delimiter and delimiter != " " and width < len(cells) <= line.count(delimiter) + 1:
        fuller = [n for n, other in rows if len(split_cells(other, delimiter)) > width]
        unlike = f", unlike line {fuller[0]}" if fuller else ""
        raise ValueError(f"line {number} has no value in the column {cells[width]!r}{unlike}")
    if len(cells) != width and 2 * known > len(cells):
        raise ValueError(f"the rows have {width} values, and the header {len(cells)} names")


def _check_first_row(rows: list[Line], delimiter: str | None, neurons: Neurons) -> None:
    """Without a header, the first row may be one of ids, or count up above rows of fractions."""
    first = split_cells(rows[0][1], delimiter)
    if len(rows) < 2 or not all(cell.isdecimal() for cell in first):
        return
    below = [cell for _, line in rows[1:] for cell in split_cells(line, delimiter)]
    stands_out = not any(cell.isdecimal() for cell in below)
    places = {neurons.place_of(cell) for cell in first}
    are_ids = None not in places and len(places) == len(first)
    counts_up = (np.diff(list(map(int, first))) == 1).all()
    doubt = f"line {rows[0][0]} may be a header of ids or the first row"
    advice = "start a header with #, or write the values with a decimal mark"
    if len(first) > 1 and (are_ids or (stands_out and counts_up)):
        raise ValueError(f"{doubt}: {advice}")
    is_from_pandas = first == ["0"] and below[:1] != ["0"]  # its name for a column without one
    if is_from_pandas or (are_ids and stands_out):
        warnings.warn(f"the stimulus's {doubt}, and is read as a row; {advice}", stacklevel=1)


def _with_units(lines: list[list[str]]) -> list[str] | None:
    """The names of one line with the units of the next, if a unit of time shows them to be so."""
    *before, units = lines
    if before and has_time_unit(units) and (_are_units(units) or names_time(before[-1])):
        labelled = zip(before[-1], (f" ({unit.strip('()[]')})" for unit in units), strict=True)
        return [name.removesuffix(unit) + unit for name, unit in labelled]
    return None


def find_header(
    above: list[Line], rows: list[Line], delimiter: str | None, neurons: Neurons
) -> list[str] | None:
    """The name of each column of `rows`, if one of the lines above them gives these."""
    width = len(split_cells(rows[0][1], delimiter))
    named = {number: _names(line, delimiter, width, neurons) for number, line in above}
    comments = {number for number, line in above if _COMMENT.match(line)}
    last = named.get(max(named, default=0), [])
    if last and len(last) == width - 1 and re.match(r'"1".*[^"\s]\s*$', rows[0][1]):
        last.insert(0, "")  # R's write.table gives its row names no heading
    fitting = {number: cells for number, cells in named.items() if len(cells) == width}
    chosen = _choose(fitting, comments, neurons)
    header = fitting.get(chosen, [])
    known = _count_known(header, neurons)

    suspect = max(named.keys() - comments, default=0)  # the line that may be a row
    earlier = [split_cells(line, delimiter) for n, line in above if n < suspect and n in fitting]
    is_from_pandas = header[:1] == [""] and all(map(str.isdecimal, header[1:]))
    is_sure = known == width or (is_from_pandas and (not earlier or header[1] == "0"))
    for number in sorted(named.keys() - comments - {suspect}):
        # Lines of text may follow a damaged row, but so may a header follow a date.
        if known and number > chosen:
            is_row = any(map(is_numeric, named[number][:1]))
            _check_skipped(number, named[number], width, header, may_refuse=is_row)
        elif not known and _is_damaged_row(named[number], width):
            _check_skipped(number, named[number], width, None, may_refuse=False)
    if suspect and (suspect > chosen or not (is_sure if suspect == chosen else known)):
        # A title has several words, so a line below a single word may be the first row.
        follows_name = not known and any(_ONE_NAME.fullmatch(" ".join(c)) for c in earlier[-1:])
        is_below = suspect > chosen or follows_name or _is_damaged_row(named[suspect], width)
        _check_skipped(
            suspect, named[suspect], width, earlier[-1] if earlier and is_below else None
        )
    if not known:
        is_comment = max(named, default=0) in comments
        _check_misfit(last, rows, delimiter, 0 if is_comment else _count_known(last, neurons))
        for number, line in above:
            if number in comments:
                _warn_of_unread_ids(number, line, width, neurons)
    if header:
        return _with_units(list(fitting.values())) or header
    if any(map(names_time, named.values())):
        raise ValueError(f"the rows have {width} values, and the header another number of names")
    _check_first_row(rows, delimiter, neurons)
    return None
