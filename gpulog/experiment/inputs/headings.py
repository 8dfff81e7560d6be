"""What the heading of a column says: its name and its unit."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from gpulog.experiment.inputs.values import SECONDS_IN

_DASHES = "\u2013\u2014=_-"
_SYMBOL = r"[fpnu\u03bcm][AMSV](?:(?:\s*/\s*|_per_)[^\s)\]]+)?|pp[mb]"
_BARE_UNIT = re.compile(rf"{_SYMBOL}|A|M|Hz|\w?mol/[lL]|a\.?u\.?|%|[{_DASHES}]+")
_IN_BRACKETS = re.compile(r"(.*?)\s*[(\[](?:in )?([^()\[\]]*)[)\]].*")
_UNIT_WORD = r"(?:pico|nano|micro|milli)?[ -]?(?:amp(?:ere)?s?|molar|volts?|percent)"
_IN_A_UNIT = re.compile(rf"/|%|\b(?:{_SYMBOL}|[AMV]|log\w*|(?i:{_UNIT_WORD}))\b")
_IN_WORDS = re.compile(rf"(.*?\w)(?:\s*/\s*|[ _]in[ _])([AMV]|(?i:{_UNIT_WORD}))")
_AFTER_NAME = re.compile(rf"(.*?[^\W\d_])[\W_]+?(?:in[\s_]+)?({_SYMBOL})(?![^\W_]).*")
_TIME = r"(?:[^\W_]+[\s_]+)?time|t|times|timestamps?|elapsed"  # as in "elapsed time"
_TIME_WITH_UNIT = re.compile(rf"({_TIME})(?:[\s_./]+(?:in[\s_]+)?|(?<=time))(\w+)\.?", re.I)
_ROW_NUMBERS = ("", "#", "unnamed: 0", "...1", "index", "row", "step", "sample", "frame")
_PLACEHOLDER = re.compile(r"(V|X|Var|Column ?|)([0-9]{1,9})")


@dataclass(frozen=True)
class Heading:
    name: str
    unit: str = ""
    place: int | None = None  # of the neuron that it names

    @property
    def seconds(self) -> float:
        """The length of its unit, or 0 if that is no unit of time."""
        return float(SECONDS_IN.get(self.unit.casefold(), 0))

    @property
    def is_time(self) -> bool:
        """Beside a neuron named t, "t (ms)" is still the time."""
        if re.fullmatch(_TIME, self.name, re.I):
            return self.place is None or self.seconds > 0
        return not self.name and self.seconds > 0

    @property
    def may_count_rows(self) -> bool:
        return self.place is None and not self.unit and self.name.casefold() in _ROW_NUMBERS

    @property
    def has_symbol(self) -> bool:
        """Whether its unit is a usual one, rather than any word in brackets."""
        return bool(re.search(rf"\b({_SYMBOL})\b", self.unit))


def _is_remark(bracketed: str) -> bool:
    """Words, as in "odour (acetone)", none of which is a unit."""
    has_words = bool(re.search(r"[^\W\d_]{4}| ", bracketed))
    return has_words and not (_IN_A_UNIT.search(bracketed) or bracketed.casefold() in SECONDS_IN)


def split_unit(text: str) -> tuple[str, str]:
    """The name and the unit of "I (nA)", "I_nA", "time in ms", "nA" and the like."""
    text = unicodedata.normalize("NFKC", text)  # such as full-width brackets
    if _BARE_UNIT.fullmatch(text) or text.casefold() in SECONDS_IN:
        return "", text.strip(_DASHES)
    found = _IN_BRACKETS.fullmatch(text)
    if found and not _is_remark(found[2].strip()):
        return found[1], found[2].strip(f" {_DASHES}")
    if (found := _TIME_WITH_UNIT.fullmatch(text)) and found[2].casefold() in SECONDS_IN:
        return found[1], found[2]
    found = _AFTER_NAME.fullmatch(text) or _IN_WORDS.fullmatch(text)
    return (found[1], found[2]) if found else (text, "")


def are_placeholders(headings: Sequence[Heading]) -> bool:
    """Whether a program has merely numbered the columns: 0, 1 in pandas, or V1, V2 in R."""
    numbers = [int(found[2]) for h in headings if (found := _PLACEHOLDER.fullmatch(h.name))]
    return any(numbers == list(range(first, first + len(headings))) for first in (0, 1))


def _spelled_alike(unit: str) -> str:
    text = unicodedata.normalize("NFKC", unit).casefold().replace("\u03bc", "u")
    text = re.sub("amp(ere)?s?", "a", re.sub("micro[ -]?", "u", text)).replace("molar", "m")
    text = re.sub(r"[\s^*\u00b7]", "", re.sub("[ _]per[ _]", "/", text)).replace("mol/l", "m")
    return re.sub(r"cm[-\u2212]2$", "/cm2", text)


def is_same_unit(given: str, wanted: str) -> bool:
    """The "per area" of the wanted one may be left out."""
    wanted = _spelled_alike(wanted)
    return _spelled_alike(given) in (wanted, re.sub(r"/[cmu]?m2$", "", wanted))
