"""Reads the text files that users save."""

from collections.abc import Collection
from typing import Any

from charset_normalizer import CharsetMatch, from_bytes


def as_text(content: bytes, code_pages: Collection[str] = ("cp1252", "latin_1")) -> CharsetMatch:
    """Text in Unicode or in one of the code pages: take its `str` or its `encoding`."""
    # A few ids are too little to guess a language from, so UTF-8 wins wherever it is valid.
    choices: dict[str, Any] = (
        {"cp_isolation": ["utf_16", "utf_16_le", "utf_16_be", "utf_32"], "language_threshold": 2}
        if b"\0" in content[:1024]
        else {"cp_isolation": ["utf_8", *code_pages], "steps": 1, "chunk_size": 1}
    )
    if (text := from_bytes(content, threshold=10, **choices).best()) is None:
        raise ValueError("it is not text in a known encoding")
    return text
