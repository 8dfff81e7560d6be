"""Reads a CSV or TSV stimulus as people save it, and refuses it where it is ambiguous."""

import itertools
import re
import tempfile
from array import array

import numpy as np

from gpulog.experiment.inputs.cells import decimal_mark, is_number, parse_row, split_cells
from gpulog.experiment.inputs.header import Text, find_header, split_text
from gpulog.experiment.inputs.headings import Heading, are_placeholders
from gpulog.experiment.inputs.table import Table
from gpulog.experiment.inputs.text_file import TextFile
from gpulog.experiment.inputs.wiring import Neurons


def _settled_delimiter(file: TextFile, neurons: Neurons) -> str | None:
    """Rows such as 1,5 or 1 200 may each be one number or several."""
    delimiter, (number, line) = file.delimiter, file.first_row
    if delimiter not in (",", " ") or not all(is_number(row.strip()) for _, row in file.rows()):
        return delimiter
    width = len(split_cells(line, delimiter))
    heading = file.above[-1][1] if file.above else ""
    names = len(split_text(heading, delimiter, width))
    may_be_decimal = delimiter == "," and width == 2
    if names == width or not (may_be_decimal or names == 1):
        return delimiter
    is_one_name = names == 1 and (2 not in neurons.widths or re.fullmatch(r'"\w+"', heading))
    if may_be_decimal and (is_one_name or any("," not in row for _, row in file.rows())):
        return None
    raise ValueError(
        f"line {number}: {line.strip()!r:.50} is ambiguous, as it may be {width} columns or one "
        "number: head each column with a name, or write plain numbers with decimal points"
    )


def _refuse_doubtful_first_row(file: TextFile, delimiter: str | None, neurons: Neurons) -> None:
    """Whole numbers may be a header of ids, or the names that pandas gives to columns."""
    rows = (split_cells(line, delimiter) for _, line in file.rows())
    first, second = next(rows), next(rows, None)
    if second is None or not all(map(str.isdecimal, first)):
        return
    headings = list(map(neurons.heading, first))
    are_ids = len({heading.place for heading in headings} - {None}) == len(first)
    stands_out = not any(map(str.isdecimal, itertools.chain(second, *itertools.islice(rows, 8))))
    if len(first) > 1:
        is_doubtful = are_ids or (stands_out and are_placeholders(headings))
    else:
        is_doubtful = (are_ids and stands_out) or first == ["0"] != second
    if is_doubtful:
        raise Text(*file.first_row, first, headings).mistake(
            "may be a header or the first row: write a row with a decimal mark, "
            "and remove a header or name its columns as in neuron_0"
        )


def _read_numbers(file: TextFile, delimiter: str | None) -> np.ndarray:
    """With each row's line as a last column. They are in a temporary file, so any size fits."""
    width = len(split_cells(file.first_row[1], delimiter))
    mark = decimal_mark(file.rows(), delimiter)
    with tempfile.TemporaryFile() as spill:
        for number, line in file.rows():
            try:
                values = parse_row(split_cells(line, delimiter or " "), width, mark)
            except ValueError as error:
                raise ValueError(f"line {number}: {error}") from None
            spill.write(array("d", [*values, number]))
        spill.flush()
        return np.memmap(spill, np.float64, "r").reshape(-1, width + 1)


def _counts_rows(values: np.ndarray) -> bool:
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def _take_header(table: Table, header: Text, dt: float) -> None:
    """Sets the times and the row numbers apart."""
    table.columns, table.at_labels = [], f"line {header.number}: "
    for column, heading in enumerate(header.headings):
        values = table.values[:, column]
        if heading.is_time:
            if not heading.seconds or table.starts is not None:
                raise header.mistake('may have one column of times, as "time (s)" or "time (ms)"')
            table.set_times(values, heading.seconds, dt)
        elif heading.may_count_rows and len(header.headings) > 1 and _counts_rows(values):
            continue
        elif heading.name or heading.unit or len(header.headings) == 1:
            table.columns.append(column)
        else:
            raise header.mistake(
                f"has no name in column {column + 1}, which does not count the rows from 0 or 1: "
                'call it "time (s)" or by an id, or remove it'
            )
    if not table.columns:
        raise header.mistake("has no column of values beside its times or row numbers: add one")
    if header.cells != ["", "0"]:  # pandas numbers a Series that has no name
        table.labels = [header.headings[column] for column in table.columns]
    if header.headings[0] == Heading("time", "s"):
        table.undo_export_stamps()


def read_delimited(file: TextFile, neurons: Neurons, dt: float) -> Table:
    delimiter = _settled_delimiter(file, neurons)
    header = find_header(file.above, file.first_row[1], delimiter, neurons)
    numbers = _read_numbers(file, delimiter)
    table = Table(file.path.name, numbers[:, :-1], lines=numbers[:, -1])
    if header:
        _take_header(table, header, dt)
    else:
        _refuse_doubtful_first_row(file, delimiter, neurons)
    if table.width == table.values.shape[1]:  # no times or row numbers place the rows
        # Below a title that is no header, an empty row only sets the numbers apart.
        top = file.above[-1][0] if header else file.first_row[0] if file.above else 0
        for number in file.empty_rows(range(top, int(numbers[-1, -1]))):
            raise ValueError(f"line {number}: the row has no values: fill it in, or remove it")
    return table
