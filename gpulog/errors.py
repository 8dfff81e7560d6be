"""The errors that gpulog defines, and helpers for wording the others."""

import difflib
import importlib
import itertools
import math
import numbers
from collections.abc import Iterable
from types import ModuleType
from typing import Any


class WriteError(OSError):
    """The recording could not be written. Its committed rows are still readable.

    Its `errno` and `filename` say what the system refused.

        try:
            log.flush()
        except gpulog.WriteError as error:
            is_full = error.errno == errno.ENOSPC
    """


class DamageError(OSError):
    """Stored bytes are not the ones that were written."""


def printable(text: str) -> str:
    """Control characters in a name could rewrite the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listed(names: Iterable[str]) -> str:
    first = list(itertools.islice(names, 13))
    return ", ".join(first[:12] + ["..."] * (len(first) > 12))


def unknown(what: str, given: object, known: Iterable[object]) -> str:
    """Words the complaint about a name, with the nearest valid spelling."""
    names = [str(name) for name in known]
    by_lower = {name.lower(): name for name in names}
    close = difflib.get_close_matches(str(given).lower(), by_lower, n=1)
    if close:
        return f"unknown {what} {given!r}; did you mean {by_lower[close[0]]!r}?"
    choice = f"choose from {listed(names)}" if names else "there is none"
    return f"unknown {what} {given!r}; {choice}"


def whole_number(what: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{what} must be a whole number of {least} or more, not {value!r}")
    return int(value)


def position_among(what: str, value: Any, count: int) -> int:
    if whole_number(what, value, 0) >= count:
        raise ValueError(f"there is no {what} {value}: choose from 0 to {count - 1}")
    return int(value)


def finite_number(what: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{what} must be a finite number, not {value!r}")
    return float(value)


def positive_number(what: str, value: Any) -> float:
    if finite_number(what, value) <= 0:
        raise ValueError(f"{what} must be above 0, not {value!r}")
    return float(value)


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{module} cannot be imported ({error}); it comes with the extra gpulog[{extra}]: "
            f'run pip install ".[{extra}]" in gpulog\'s folder'
        ) from error


def describe(error: BaseException) -> str:
    """One line for a person."""
    if isinstance(error, OSError) and error.strerror:
        text = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    elif isinstance(error, KeyError) and error.args:
        text = str(error.args[0])
    else:
        text = str(error) or type(error).__name__
    return " ".join(line.strip() for line in text.splitlines())
