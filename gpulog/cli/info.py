"""`gpulog info` for people."""

import json
import math
from typing import Any

from gpulog.cli.output import print_table, say
from gpulog.reading import overview
from gpulog.reading.summary import complaints

_BARS = "\u00b7\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"


def as_json(report: Any) -> str:
    """JSON has no NaN and no infinity, so those are written as text."""
    plain = json.loads(json.dumps(report), parse_constant=str)
    return json.dumps(plain, indent=2)


def _stats_row(name: str, about: dict[str, Any]) -> list[str]:
    counts = [str(count) for count in about["not_finite"].values()]
    if (stats := about.get("stats")) is None:
        return [name, "", "", "", *counts, "no finite value" if "stats" in about else ""]
    top = max(stats["histogram"])
    bars = "".join(_BARS[math.ceil(count / top * (len(_BARS) - 1))] for count in stats["histogram"])
    return [name, *(f"{stats[key]:.6g}" for key in ("min", "mean", "max")), *counts, bars]


def print_report(report: dict[str, Any]) -> None:
    arrays = report["arrays"]
    for line in overview.heading(report):
        say(line)
    print_table(overview.COLUMNS, overview.array_rows(arrays))
    measured = [
        _stats_row(name, about)
        for name, about in arrays.items()
        if "stats" in about or any(about.get("not_finite", {}).values())
    ]
    if measured:
        say("")
        print_table(["array", "min", "mean", "max", "NaN", "+inf", "-inf", "histogram"], measured)
    for line in complaints(report):
        say(line)
    if report.get("not_finite") == report.get("damage") == []:
        say("checked: nothing is damaged, and every value is finite")
