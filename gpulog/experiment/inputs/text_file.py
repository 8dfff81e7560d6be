"""The lines of a CSV or TSV file: those above its first row of numbers, and its rows."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from gpulog.experiment.inputs.cells import COMMENT, SPACES, Line, is_number, split_cells
from gpulog.text import as_text

LONGEST_LINE, MOST_TITLE_LINES = 64 << 20, 1000
_NOTES = re.compile(r'([\t;|,]) *"?(note|comment|remark)s?"?[\t;|, ]*$', re.I)


def _is_empty(line: str) -> bool:
    return not line.strip(f'\t,;|"{SPACES}')


class TextFile:
    """It is read anew for each pass over its rows, so that any size fits."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as raw:
            start = bytearray(raw.read(1 << 20))
            while start[-1:] >= b"\x80" and (rest := raw.read(4)):  # so that no character is cut
                start += rest
        self.path, self._encoding = path, as_text(bytes(start)).encoding
        self.above: list[Line] = []
        self._before_notes: re.Pattern[str] | None = None
        self.first_row, self.delimiter = self._find_first_row()

    def _lines(self) -> Iterator[Line]:
        with self.path.open(encoding=self._encoding, errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE or "\0" in line:
                    raise ValueError(f"line {number} is no text, or over {LONGEST_LINE >> 20} MiB")
                yield number, line.strip("\n\x1a\ufeff")

    def _without_notes(self, line: str) -> str:
        found = self._before_notes and self._before_notes.match(line)
        return found[0] if found else line

    def _note_last_column(self, line: str) -> str:
        """If this line heads a last column of notes, that is left out of it and of the rows."""
        self._before_notes = None
        if notes := _NOTES.search(line):
            line, mark = line[: notes.start()], notes[1]
            cell, count = f'(?:"[^"]*"|[^"{mark}])*+[{mark}]', len(split_cells(line, mark))
            self._before_notes = re.compile(f"(?:{cell}){{{count}}}")
        return line

    def _find_first_row(self) -> tuple[Line, str | None]:
        filled = (item for item in self._lines() if not _is_empty(item[1]))
        for number, line in itertools.islice(filled, MOST_TITLE_LINES):
            row = self._without_notes(line)
            delimiters: list[str | None] = [d for d in "\t;| ," if d in row.strip(" ")]
            for delimiter in delimiters or [None]:
                if all(map(is_number, split_cells(row, delimiter) or [""])):
                    return (number, row), delimiter
            is_comment = COMMENT.match(line)
            self.above.append((number, line if is_comment else self._note_last_column(line)))
        last = "".join(f", and line {number} is {line!r:.50}" for number, line in self.above[-1:])
        raise ValueError(
            f"it has no row of numbers{last}: give each row plain numbers, "
            'with any text in a last column "notes"'
        )

    def rows(self) -> Iterator[Line]:
        for number, line in itertools.islice(self._lines(), self.first_row[0] - 1, None):
            if not _is_empty(line) and not COMMENT.match(line):
                yield number, self._without_notes(line)

    def empty_rows(self, among: range) -> Iterator[int]:
        """The lines of delimiters alone. A blank line is no row."""
        blank = SPACES if self.delimiter == "\t" else f"{SPACES}\t"
        lines = (item for item in self._lines() if item[0] in among)
        return (number for number, line in lines if _is_empty(line) and line.strip(blank))
