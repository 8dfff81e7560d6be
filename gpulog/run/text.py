"""Opens text files as editors and spreadsheets save them."""

import codecs
from pathlib import Path
from typing import TextIO

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def encoding_of(start: bytes) -> str:
    for mark, encoding in _MARKS:
        if start.startswith(mark):
            return encoding
    for half, encoding in ((start[1::2], "utf-16-le"), (start[0::2], "utf-16-be")):
        if half.count(0) > 0.6 * len(half):
            return encoding
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def open_text(path: Path, errors: str = "strict") -> TextIO:
    with path.open("rb") as file:
        encoding = encoding_of(file.read(1 << 20))
    return path.open(encoding=encoding, errors=errors)
