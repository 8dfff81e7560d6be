"""A summary's facts and its table of arrays, for a terminal or a notebook."""

import collections
import html
from typing import Any

from gpulog.errors import printable
from gpulog.sizes import size_text

COLUMNS = ["array", "shape", "type", "units", "duration", "size", ""]
_STATES = {"live": "being written", "crashed": "not closed: gpulog recover makes it plain HDF5"}
_MOST_ROWS = 100
_TREES = {True: ", with changes", False: "", None: ", perhaps with changes"}


def _maker(facts: dict[str, Any]) -> str:
    versions = {"gpulog": facts.get("gpulog"), "Python": facts.get("python")}
    versions |= facts.get("frameworks", {})
    parts = [facts.get("script")]
    if commit := facts.get("commit"):
        parts.append(f"commit {commit[:12]}{_TREES[facts.get('changed')]}")
    parts.append(", ".join(f"{name} {version}" for name, version in versions.items() if version))
    return "; ".join(filter(None, [*parts, facts.get("gpu")]))


def _origin(report: dict[str, Any]) -> list[str]:
    first, created = report["provenance"], report["created"]
    lines = [f"created: {created.replace('T', ' ')}"] if created else []
    if first:
        lines.append(f"made by: {_maker(first) or 'unknown'}")
    return lines + [f"and by: {_maker(other) or 'unknown'}" for other in first.get("others", ())]


def heading(report: dict[str, Any]) -> list[str]:
    version, dt = report["format_version"], report["dt"]
    facts = [f"gpulog format {version}" if version else "HDF5", size_text(report["bytes"])]
    facts += [f"dt = {dt:g} s" if dt else "no dt", _STATES.get(report["state"], "closed")]
    lines = [f"{report['path']}: {', '.join(facts)}", *_origin(report)]
    if lpus := [lpu for lpu in report["lpus"] if lpu]:
        lines.append(f"LPUs: {', '.join(lpus)}")
    if report["attrs"]:
        shown = (f"{k} = {v}" if len(str(v)) < 40 else k for k, v in report["attrs"].items())
        lines.append(f"attributes: {', '.join(shown)}")
    if trials := report["trials"]:
        labels = [key for trial in trials for key in trial if key not in ("start", "stop")]
        named = f", labelled with {', '.join(dict.fromkeys(labels))}" if labels else ""
        lines.append(f"trials: {len(trials)}{named}")
    if times := report["checkpoints"]:
        lines.append(f"checkpoints: {len(times)}, the last at t = {times[-1]:.12g} s")
    return lines


def _notes(about: dict[str, Any]) -> str:
    notes = [about["compression"], about["tolerance"] and f"within {about['tolerance']:g}"]
    kept = f"the {about['over']} of every" if about.get("over") else "every"
    notes.append(about.get("every", 1) > 1 and f"{kept} {about['every']} steps")
    notes.append(about["batch"] and f"a batch of {about['batch']}")
    notes.append(about["coords"] and f"coords ({', '.join(about['coords'])})")
    notes += [about.get("stamp") == "start" and "stamp start", about.get("ahead") and "ahead"]
    notes.append(about.get("uneven") and "uneven timestamps")
    if count := about.get("electrodes"):
        notes.append(f"{count} electrode{'s' * (count > 1)}")
    if gaps := about.get("gaps"):
        notes.append(f"{len(gaps)} gap{'s' * (len(gaps) > 1)}, {about['recorded']:.9g} s recorded")
    if smaller := about.get("smaller_batches"):
        notes.append(f"fewer members in {len(smaller)} stretch{'es' * (len(smaller) > 1)}")
    if "events" in about:
        rate = "" if about["rate"] is None else f", {about['rate']:.1f} Hz a neuron"
        notes.append(f"{about['events']} spikes{rate}")
        notes.append(about["exact"] and "exact times")
        notes += [f"field {name} ({dtype})" for name, dtype in about["fields"].items()]
    return ", ".join(filter(None, notes))


def array_rows(arrays: dict[str, dict[str, Any]]) -> list[list[str]]:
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


def _html_text(text: str) -> str:
    return html.escape(printable(text))


def as_html(report: dict[str, Any]) -> str:
    def row_of(tag: str, cells: list[str]) -> str:
        own = (f'<{tag} style="text-align: left">{_html_text(cell)}</{tag}>' for cell in cells)
        return f"<tr>{''.join(own)}</tr>"

    rows = array_rows(report["arrays"])
    if len(rows) > _MOST_ROWS:
        rows[_MOST_ROWS:] = [[f"and {len(rows) - _MOST_ROWS} more"]]
    return (
        # Notebooks would take a name between two $ for mathematics.
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p>{'<br>'.join(map(_html_text, heading(report)))}</p>"
        f"<table><thead>{row_of('th', COLUMNS)}</thead>"
        f"<tbody>{''.join(row_of('td', row) for row in rows)}</tbody></table></div>"
    )
