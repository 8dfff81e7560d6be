"""Which of the lines above a CSV file's numbers is its header. None may be a row that is lost."""

import itertools
import re
from dataclasses import dataclass, replace

from gpulog.experiment.inputs.cells import COMMENT, Line, split_cells
from gpulog.experiment.inputs.headings import Heading
from gpulog.experiment.inputs.wiring import Neurons

_LEAD_IN = re.compile(r"^(col(umn)?s?|u?ids|neurons|labels|names|order|fields)\s*[:=]\s*", re.I)
_LIKE_A_VALUE = re.compile(
    r"""([^\w(\[]* | (about|approx\w*|around|roughly|ca)\W*) \d\S* (\s+\S+)?  # 5 uA, ~5, about 5
    | (\w+\s+[-+]? | \w)? \d*[.,]\d+ | [-+]? \d*[.,]\d+ \s.*  # maybe 0.5, O.5, 0.5 as before
    | [-+]? \d+ \s* [#%].*  # a row with a comment
    | \#?n/?a | none | null | missing | unknown | \#[A-Z/0]+[!?] | \W | \?+""",
    re.I | re.VERBOSE,
)


@dataclass
class Text:
    """A line above the numbers, split as if it were their header."""

    number: int
    line: str
    cells: list[str]
    headings: list[Heading]

    @property
    def is_surely_header(self) -> bool:
        """Whether it names the times, or has an id or a unit for each column."""
        for column, h in enumerate(self.headings):
            if h.is_time and (h.name or not column) and (h.unit or len(self.headings) == 2):
                return True
        values = [h for h in self.headings if not (h.may_count_rows or h.is_time)]
        return bool(values) and all(h.place is not None or h.has_symbol for h in values)

    def mistake(self, problem: str) -> ValueError:
        return ValueError(f"line {self.number}: {self.line.strip()!r:.50} {problem}")


def split_text(line: str, delimiter: str | None, width: int) -> list[str]:
    """`numpy.savetxt` writes its header as a comment, with whatever delimiter was typed."""
    comment = COMMENT.match(line)
    text = _LEAD_IN.sub("", line[comment.end() :] if comment else line)
    if comment or delimiter in (" ", None):
        delimiter = next((d for d in "\t;|," if d in text), " " if width > 1 else None)
    cells = split_cells(text, delimiter)
    if comment and len(cells) > width and not cells[0]:
        del cells[0]
    return cells


def _join_units(texts: list[Text], width: int) -> list[Text]:
    """A row of units belongs to the names above it."""
    joined: list[Text] = []
    for text in texts:
        above = joined[-1].headings if joined else []
        pairs = list(itertools.zip_longest(above, text.headings, fillvalue=Heading("")))
        has_time_unit = any(name.is_time and not unit.name and unit.seconds for name, unit in pairs)
        are_units = has_time_unit or not any(unit.name for _, unit in pairs)
        if are_units and len(above) == len(pairs) == width:
            joined[-1].headings = [replace(a, unit=b.unit or b.name or a.unit) for a, b in pairs]
        else:
            joined.append(text)
    return joined


def _refuse_lost_rows(plain: list[Text], width: int) -> None:
    """A mistyped row looks like a value, or lies right below a name for each column."""
    below_names = 0
    for text in plain:
        if text.number == below_names or _LIKE_A_VALUE.fullmatch(text.cells[0]):
            raise text.mistake(
                "is neither a header nor a row of numbers: correct it, or start a title with #"
            )
        if len(text.headings) == width and not any(" " in h.name for h in text.headings):
            below_names = text.number + 1


def _refuse_unread_names(text: Text, width: int, neurons: Neurons) -> None:
    """Without a header the columns go in order, whatever this line says."""
    count, ids = len(text.headings), sum(h.place is not None for h in text.headings)
    is_like_header = " " not in text.line.strip() or 2 * ids > count
    if count > 1 and (text.is_surely_header or (is_like_header and not COMMENT.match(text.line))):
        raise text.mistake(
            f"has {count} names for rows of {width}: give each column a name and its values"
        )
    words = dict.fromkeys(re.findall(r"\w+", text.line))
    places = [neurons.named[word] for word in words if word in neurons.named]
    if width > 1 and places != neurons.targets(width)[: len(places)].tolist():
        raise text.mistake("names neurons, but is no header: head each column with its id")


def find_header(
    above: list[Line], first_row: str, delimiter: str | None, neurons: Neurons
) -> Text | None:
    """The last line of text if it fits the columns, or else the last that is surely a header."""
    width = len(split_cells(first_row, delimiter))
    split = ((number, line, split_text(line, delimiter, width)) for number, line in above)
    texts = [Text(n, line, cells, list(map(neurons.heading, cells))) for n, line, cells in split]
    texts = _join_units([text for text in texts if text.cells], width)
    plain = [text for text in texts if not COMMENT.match(text.line)]
    last = plain[-1] if plain else Text(0, "", [], [])
    if plain and len(last.headings) == width - 1 and _has_row_names(first_row, last):
        last.headings.insert(0, Heading(""))
    fits = len(last.headings) == width
    if not (fits and last.is_surely_header and last.cells[0]):
        _refuse_lost_rows(plain, width)
    if fits:
        return last
    for text in reversed(texts):
        if len(text.headings) == width and text.is_surely_header:
            if width == 1 and text.cells[0].isdecimal():
                raise text.mistake("may be an id or a remark: add the unit to an id, or remove it")
            return text
    for text in texts:
        _refuse_unread_names(text, width, neurons)
    return None


def _has_row_names(first_row: str, header: Text) -> bool:
    """R's write.table gives them no heading, and pandas only a space."""
    is_quoted = first_row.startswith('"1"') and first_row.count('"') == 2
    is_named = header.is_surely_header or header.cells[0] == "V1"
    start = "0" if header.line.startswith(" ") else "1"
    return is_quoted or (is_named and bool(re.match(rf"{start}[\t ,;]", first_row)))
