"""Values that carry their units: those of Brian2, pint and quantities."""

import functools
import math
import re
import sys
from typing import Any

import numpy as np

_FACTOR = re.compile(r"([*/]?)\s*([^\W\d]+|%|1)(?:(?:\^|\*\*)?(-?\d+))?\s*")


class _Brian2:
    """Its values are always in SI units."""

    @staticmethod
    def split(value: Any) -> tuple[Any, Any]:
        return np.asarray(value), value.dim

    @staticmethod
    def name(unit: Any) -> str:
        return repr(sys.modules["brian2"].get_unit(unit))

    @staticmethod
    def size_in(unit: Any, factors: list[tuple[str, int]], _: type) -> float:
        brian2 = sys.modules["brian2"]
        units = [u for u in vars(brian2.units.allunits).values() if isinstance(u, brian2.Unit)]
        known = {name: u for u in units for name in (u.name, u.dispname)}
        other = math.prod(known[symbol] ** power for symbol, power in factors)
        return 1 / float(other) if brian2.get_dimensions(other) is unit else math.nan


class _Pint:
    @staticmethod
    def split(value: Any) -> tuple[Any, Any]:
        return value.magnitude, value.units

    name = staticmethod(str)

    @staticmethod
    def size_in(unit: Any, factors: list[tuple[str, int]], quantity: type) -> float:
        other = "*".join(f"{symbol}**{power}" for symbol, power in factors)
        return float(quantity(1.0, unit).m_as(other))


class _Quantities:
    @staticmethod
    def split(value: Any) -> tuple[Any, Any]:
        return value.magnitude, value.dimensionality.string

    name = staticmethod(str)

    @staticmethod
    def size_in(unit: Any, factors: list[tuple[str, int]], _: type) -> float:
        other = "*".join(f"{symbol}**{power}" for symbol, power in factors)
        return float(sys.modules["quantities"].Quantity(1.0, unit).rescale(other))


_LIBRARIES = {
    ("brian2", "Quantity"): _Brian2,
    ("brian2", "VariableView"): _Brian2,
    ("pint", "PlainQuantity"): _Pint,
    ("quantities", "Quantity"): _Quantities,
}


@functools.lru_cache(maxsize=256)
def _library_of(kind: Any) -> Any:
    names = ((base.__module__.partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_LIBRARIES[name] for name in names if name in _LIBRARIES), None)


def _factors(text: str) -> list[tuple[str, int]]:
    """Of a text such as uA/cm2, each symbol and its power."""
    text = re.sub(r"/\((\w+)[ *](\w+)\)", r"/\1/\2", text)
    text = re.sub(r"\((\w+(?:\^-?\d+)?)\)", r"\1", re.sub("[\u00b5\u03bc]", "u", text))
    text = text.translate(str.maketrans("\u00b2\u00b3", "23"))
    if _FACTOR.sub("", text):
        raise ValueError(text)
    return [
        (symbol, int(power or 1) * (-1 if sign == "/" else 1))
        for sign, symbol, power in _FACTOR.findall(text)
        if symbol != "1"
    ]


@functools.lru_cache(maxsize=256)
def _size_in(kind: type, unit: Any, text: str) -> float:
    """How many of the units `text` make one `unit`. NaN if they measure different things."""
    library = _library_of(kind)
    if library.name(unit) == text:
        return 1.0
    try:
        return float(library.size_in(unit, _factors(text), kind))
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return math.nan  # each library has its own ways to say so


def quantities_unit(text: str) -> Any:
    """The unit of the package quantities that has this name, or None."""
    quantities = sys.modules["quantities"]
    try:
        name = "*".join(f"{symbol}**{power}" for symbol, power in _factors(text))
        return quantities.Quantity(1.0, name)
    except (ArithmeticError, LookupError, SyntaxError, TypeError, ValueError):
        return None


def _is_list_with_units(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    kinds = set(map(type, value))
    is_nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return any(map(_library_of, kinds)) or (is_nested and any(map(_is_list_with_units, value)))


def carries_units(value: Any) -> bool:
    return bool(_library_of(value.__class__)) or _is_list_with_units(value)


def without_units(value: Any, units: str) -> Any:
    """The bare values, if their units are these. Where `units` is empty, any will do."""
    if _is_list_with_units(value):
        return [without_units(item, units) for item in value]
    if not (library := _library_of(kind := value.__class__)):
        return value
    bare, unit = library.split(value)
    if units and not math.isclose(_size_in(kind, unit, units), 1):
        raise ValueError(
            f"the array's units are {units}, but the row's are {library.name(unit)}; "
            "nothing is converted, so convert the row or create the array with its units"
        )
    return bare


def in_seconds(what: str, time: Any) -> Any:
    """A time, or an array of times, as plain numbers. One without units is left as it is."""
    if _is_list_with_units(time):
        return [in_seconds(what, item) for item in time]
    if not (library := _library_of(kind := time.__class__)):
        return time
    bare, unit = library.split(time)
    if math.isnan(size := _size_in(kind, unit, "s")):
        raise ValueError(f"{what} must be a time, but its units are {library.name(unit)}")
    bare = np.asarray(bare)
    if size == 1:
        return bare[()]
    # A narrow float keeps its dtype, which says how exact it is, but is rounded only once more.
    return (bare.astype(float) * size).astype(bare.dtype if bare.dtype.kind == "f" else float)[()]
