"""What made a recording: a dict of facts for each logger that has written to it."""

import copy
import json
from collections.abc import Iterable, Mapping
from typing import Any

from gpulog.format.spec import PRIVATE

# The loggers' facts are attributes of this name, which no node has, under "0", "1", ... in order.
PROVENANCE = f"{PRIVATE}/provenance"
Facts = dict[str, Any]
_NO_TEXT = {"frameworks": dict, "changed": bool, "others": list}


def is_provenance(shown: Any) -> bool:
    """For what an export holds in a place that other programs use too."""
    return (
        isinstance(shown, dict)
        and all(isinstance(value, _NO_TEXT.get(key, str)) for key, value in shown.items())
        and all(map(is_provenance, shown.get("others", ())))
    )


def facts_in(stored: Mapping[str, Facts]) -> list[Facts]:
    """A file from before there was any provenance had one logger, of which nothing is known."""
    return list(stored.values()) or [{}]


def distinct(facts: Iterable[Facts]) -> list[Facts]:
    return list({json.dumps(own, sort_keys=True): own for own in facts}.values())


def to_store(facts: Iterable[Facts]) -> dict[str, Facts]:
    return {str(number): own for number, own in enumerate(facts)}


def facts_of(shown: Facts) -> list[Facts]:
    """The reverse of `as_shown`."""
    first = {key: value for key, value in shown.items() if key != "others"}
    return [first, *shown.get("others", ())]


def as_shown(stored: Mapping[str, Facts]) -> Facts:
    """The first logger's facts, and under "others" those of later ones that differ."""
    first, *others = copy.deepcopy(distinct(facts_in(stored)))
    return first | ({"others": others} if others else {})
