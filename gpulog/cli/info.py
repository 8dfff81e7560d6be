"""`gpulog info` for people."""

import collections
import json
import math
from typing import Any

from gpulog.cli.output import print_table, say
from gpulog.sizes import size_text

_BARS = "\u00b7\u2581\u2582\u2583\u2584\u2585\u2586\u2587\u2588"
_STATES = {"live": "being written", "crashed": "not closed: gpulog recover makes it plain HDF5"}


def as_json(report: Any) -> str:
    """JSON has no NaN and no infinity, so those are written as text."""
    plain = json.loads(json.dumps(report), parse_constant=str)
    return json.dumps(plain, indent=2)


def _notes(about: dict[str, Any]) -> str:
    notes = [about["compression"], about["tolerance"] and f"within {about['tolerance']:g}"]
    notes.append(about.get("every", 1) > 1 and f"every {about['every']} steps")
    notes.append(about["batch"] and f"a batch of {about['batch']}")
    if "events" in about:
        rate = "" if about["rate"] is None else f", {about['rate']:.1f} Hz a neuron"
        notes.append(f"{about['events']} spikes{rate}")
    return ", ".join(filter(None, notes))


def _array_rows(arrays: dict[str, dict[str, Any]]) -> list[list[str]]:
    """A group of many fixed arrays, such as a model's parameters, takes one line."""
    fixed = collections.defaultdict(list)
    for name, about in arrays.items():
        if about["kind"] == "fixed":
            fixed[name.rpartition("/")[0]].append(name)
    folded = {name: group for group, names in fixed.items() if len(names) > 8 for name in names}
    rows = []
    for name, about in arrays.items():
        if name not in folded:
            kind = about["dtype"] if about["kind"] in ("array", "fixed") else about["kind"]
            duration = f"{about['duration']:.9g} s" if "duration" in about else ""
            shape = " x ".join(map(str, about["shape"]))
            rows.append(
                [
                    name,
                    shape,
                    kind,
                    about["units"],
                    duration,
                    size_text(about["bytes"]),
                    _notes(about),
                ]
            )
    for group in dict.fromkeys(folded.values()):
        size = size_text(sum(arrays[name]["bytes"] for name in fixed[group]))
        rows.append([f"{group}/", "", "", "", "", size, f"{len(fixed[group])} fixed arrays"])
    return rows


def _stats_row(name: str, about: dict[str, Any]) -> list[str]:
    counts = [str(count) for count in about["not_finite"].values()]
    if (stats := about.get("stats")) is None:
        return [name, "", "", "", *counts, "no finite value" if "stats" in about else ""]
    top = max(stats["histogram"])
    bars = "".join(_BARS[math.ceil(count / top * (len(_BARS) - 1))] for count in stats["histogram"])
    return [name, *(f"{stats[key]:.6g}" for key in ("min", "mean", "max")), *counts, bars]


def print_report(report: dict[str, Any]) -> None:
    version, dt, arrays = report["format_version"], report["dt"], report["arrays"]
    facts = [f"gpulog format {version}" if version else "HDF5", size_text(report["bytes"])]
    facts += [f"dt = {dt:g} s" if dt else "no dt", _STATES.get(report["state"], "closed")]
    say(f"{report['path']}: {', '.join(facts)}")
    if lpus := [lpu for lpu in report["lpus"] if lpu]:
        say(f"LPUs: {', '.join(lpus)}")
    if report["attrs"]:
        shown = (f"{k} = {v}" if len(str(v)) < 40 else k for k, v in report["attrs"].items())
        say(f"attributes: {', '.join(shown)}")
    if trials := report["trials"]:
        labels = [key for trial in trials for key in trial if key not in ("start", "stop")]
        named = f", labelled with {', '.join(dict.fromkeys(labels))}" if labels else ""
        say(f"trials: {len(trials)}{named}")
    print_table(["array", "shape", "type", "units", "duration", "size", ""], _array_rows(arrays))
    measured = [
        _stats_row(name, about)
        for name, about in arrays.items()
        if "stats" in about or any(about.get("not_finite", {}).values())
    ]
    if measured:
        say("")
        print_table(["array", "min", "mean", "max", "NaN", "+inf", "-inf", "histogram"], measured)
    for damage in report.get("damage", []):
        say(f"damaged: {damage}")
    for found in report.get("not_finite", []):
        where = f"{found['array']} is first {found['value']}"
        neuron = "" if found["id"] is None else f"neuron {found['id']}, "
        neuron += f"batch member {found['member']}, " if "member" in found else ""
        time = "" if found["time"] is None else f"t = {found['time']:.12g} s, "
        say(f"not finite: {where} at {neuron}{time}row {found['row']}")
    if report.get("not_finite") == report.get("damage") == []:
        say("checked: nothing is damaged, and every value is finite")
