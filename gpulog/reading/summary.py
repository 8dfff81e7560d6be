"""What `gpulog info` says of a recording, as plain data."""

import contextlib
import functools
import math
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import numpy as np

from gpulog.errors import DamageError, printable
from gpulog.format import findings
from gpulog.format.kinds import electrodes_of
from gpulog.format.locks import has_writer
from gpulog.format.spec import PRIVATE
from gpulog.progress import Progress
from gpulog.reading.kinds import view_of
from gpulog.reading.lpus import is_parameter_change
from gpulog.reading.reader import FileReader
from gpulog.reading.spikes import SpikeView
from gpulog.reading.thinning import NOT_FINITE, magnitudes
from gpulog.reading.views import ArrayView, RaggedView, View

_BINS = 16


def _state(reader: FileReader) -> str:
    if reader.snapshot.closed:
        return "closed"
    return "live" if has_writer(reader.path) else "crashed"


def _seconds(time: float) -> float:
    return float(f"{time:.15g}")


def _moment(unix_time: float | None) -> str | None:
    if unix_time is None:
        return None
    return datetime.fromtimestamp(unix_time, UTC).astimezone().isoformat(timespec="seconds")


def _describe_time(item: View, damage: list[str]) -> dict[str, Any]:
    clock, steps = item.clock, item.steps
    if not clock.is_even:
        duration = _seconds(clock.time_of(steps) - clock.t0)
        return {"steps": steps, "dt": None, "t0": clock.t0, "duration": duration, "uneven": True}
    about: dict[str, Any] = {"steps": steps, "dt": clock.dt, "t0": clock.t0, "every": clock.every}
    about["over"] = clock.over
    about |= {"stamp": clock.stamp, "ahead": clock.ahead, "duration": _seconds(steps * clock.dt)}
    about["ahead"] &= not item.reader.snapshot.is_standard  # there it only says how trials cut it
    try:
        gaps = [[_seconds(start), _seconds(stop)] for start, stop in item.gaps]
        absences = item.absences.tolist()
    except DamageError as error:
        damage.append(str(error))
        return about | {"gaps": None, "recorded": None}
    if absences:
        about["smaller_batches"] = [
            [_seconds(clock.time_of(first)), _seconds(clock.time_of(last)), count]
            for first, last, count in absences
        ]
    recorded = item.timeline.recorded_steps(*item.span)
    return about | {"gaps": gaps, "recorded": _seconds(recorded * clock.dt)}


def _describe(reader: FileReader, name: str, damage: list[str]) -> dict[str, Any]:
    stored, item = reader.stored(name), view_of(reader, name)
    spec = stored.spec
    about: dict[str, Any] = {
        "kind": spec.kind,
        "shape": list(item.shape) if isinstance(item, ArrayView) else [stored.steps],
        "dtype": str(item.dtype if isinstance(item, ArrayView) else spec.dtype),
        "batch": spec.batch,
        "units": spec.units,
        "coords": list(spec.coords or ()),
        "bytes": sum(reader.stored(part).stored_bytes for part in spec.holders),
        "compression": spec.compression,
        "tolerance": spec.tolerance,
        "attrs": stored.attrs,
    }
    if spec.clock:
        about |= _describe_time(item, damage)
    if electrodes := electrodes_of(spec):
        about["electrodes"] = electrodes
    if isinstance(item, RaggedView) and about.get("gaps") is not None:
        about["shape"] = [len(item)]
    if isinstance(item, SpikeView):
        events, watched = stored.source.shape[0], (about["recorded"] or 0) * item.neuron_count
        for start, stop, count in about.get("smaller_batches", ()):
            watched -= (stop - start) * (item.neuron_count - count * item.width)
        about["shape"] = [stored.steps, *filter(None, [spec.batch]), item.width]
        about |= {"events": events, "rate": events / watched if watched else None}
        about["exact"] = item.spec.exact
        about["fields"] = {field: dtype.name for field, dtype in item.spec.field_types.items()}
    return about


def _intact_bands(
    reader: FileReader, name: str, damage: list[str], progress: Progress
) -> Iterator[tuple[int, np.ndarray]]:
    if (stored := reader.stored(name)).damage:
        damage.append(stored.damage)
        return
    source = stored.source
    row_bytes = max(1, source.dtype.itemsize * math.prod(source.shape[1:]))
    height = source.chunk[0]
    for first in range(0, source.shape[0], height):
        rows = range(first, min(first + height, source.shape[0]))
        try:
            yield first, reader.take(name, [rows, *map(range, source.shape[1:])])
        except DamageError as error:
            damage.append(str(error))
        progress.advance(len(rows) * row_bytes)


def _first_not_finite(
    reader: FileReader, name: str, band: np.ndarray, first: int
) -> findings.Finding | None:
    return reader.stored(name).first_not_finite(band, [first])


def _present_values(
    reader: FileReader, name: str, damage: list[str], progress: Progress
) -> Iterator[np.ndarray]:
    """Of each intact band, without those of absent members."""
    for first, band in _intact_bands(reader, name, damage, progress):
        with contextlib.suppress(DamageError):  # to its gaps or members, which is listed already
            if reader.members_of(name) and reader.timeline(name):
                band = reader.stored(name).present(band, [first])
        yield band


def _check(reader: FileReader, name: str, report: dict[str, Any], progress: Progress) -> None:
    found = None
    for first, band in _intact_bands(reader, name, report["damage"], progress):
        with contextlib.suppress(
            DamageError
        ):  # to its ids or gaps, which are checked in their turn
            found = found or reader.consistently(
                functools.partial(_first_not_finite, reader, name, band, first)
            )
    if found and not name.startswith(f"{PRIVATE}/"):
        report["not_finite"].append(found)


def complaints(report: dict[str, Any]) -> list[str]:
    """A line for each thing that a check has found."""
    damage = [f"damaged: {text}" for text in report.get("damage", [])]
    values = map(findings.sentence_for, report.get("not_finite", []))
    return [printable(line) for line in (*damage, *(f"not finite: {text}" for text in values))]


def _count_not_finite(values: np.ndarray) -> np.ndarray:
    """In the order of NOT_FINITE. Each field of a record counts for itself."""
    counts = np.zeros(len(NOT_FINITE), np.int64)
    for name in values.dtype.names or ():
        counts += _count_not_finite(values[name])
    if values.dtype.kind in "fc":
        bad = magnitudes(values[~np.isfinite(values)])
        counts += [np.count_nonzero(test(bad)) for test in NOT_FINITE.values()]
    return counts


def _finite(band: np.ndarray) -> np.ndarray:
    values = magnitudes(band).astype(np.float64, copy=False)
    return values[np.isfinite(values)]


def _statistics(
    reader: FileReader, name: str, damage: list[str], progress: Progress
) -> dict[str, Any]:
    """Two passes: the counts and the range, then the histogram."""
    low, high, mean, count = math.inf, -math.inf, 0.0, 0
    not_finite = np.zeros(len(NOT_FINITE), np.int64)
    for band in _present_values(reader, name, damage, progress):
        if (values := _finite(band)).size < band.size:
            not_finite += _count_not_finite(band)
        if values.size:
            low, high = min(low, float(values.min())), max(high, float(values.max()))
            count += values.size
            mean = mean * (1 - values.size / count) + float((values / count).sum())
    if not count:
        return {"stats": None} | _by_kind(not_finite)
    counts, width = np.zeros(_BINS, np.int64), high / _BINS - low / _BINS  # which cannot overflow
    for band in _present_values(reader, name, [], progress):
        bins = (_finite(band) / _BINS - low / _BINS) / (width or 1) * _BINS
        counts += np.bincount(bins.astype(np.intp).clip(0, _BINS - 1), minlength=_BINS)
    edges = [low * (1 - k / _BINS) + high * (k / _BINS) for k in range(_BINS + 1)]
    stats = {"min": low, "max": high, "mean": mean, "histogram": counts.tolist(), "edges": edges}
    return {"stats": stats} | _by_kind(not_finite)


def _counts_only(
    reader: FileReader, name: str, damage: list[str], progress: Progress
) -> dict[str, Any]:
    bands = _intact_bands(reader, name, damage, progress)
    none = np.zeros(len(NOT_FINITE), np.int64)
    return _by_kind(sum((_count_not_finite(band) for _, band in bands), none))


def _by_kind(counts: np.ndarray) -> dict[str, Any]:
    return {"not_finite": dict(zip(NOT_FINITE, counts.tolist(), strict=True))}


def _trials(reader: FileReader, check: bool) -> list[dict[str, Any]]:
    try:
        return reader.listed_trials()
    except DamageError:
        if check:  # which names the damage
            return []
        raise


def _checkpoint_times(reader: FileReader, damage: list[str]) -> list[float]:
    try:
        return [_seconds(checkpoint.time) for checkpoint in reader.checkpoints()]
    except DamageError as error:
        damage.append(str(error))
        return []


def summarise(
    reader: FileReader, check: bool = False, stats: bool = False, show: bool = False
) -> dict[str, Any]:
    with reader.held():
        return _report(reader, check, stats, show)


def _report(reader: FileReader, check: bool, stats: bool, show: bool) -> dict[str, Any]:
    snapshot, unread = reader.snapshot, list[str]()
    arrays = {name: _describe(reader, name, unread) for name in reader.listed()}
    timed = (n for n in arrays if arrays[n]["kind"] != "fixed" and not is_parameter_change(n))
    report: dict[str, Any] = {
        "path": str(reader.path),
        "format_version": snapshot.version,
        "state": _state(reader),
        "dt": reader.snapshot.dt,
        "bytes": reader.path.stat().st_size,
        "lpus": list(dict.fromkeys(name.rpartition("/")[0] for name in timed)),
        "attrs": reader.snapshot.attrs,
        "created": _moment(snapshot.started),
        "provenance": snapshot.provenance,
        "arrays": arrays,
        "trials": _trials(reader, check),
        "checkpoints": _checkpoint_times(reader, unread),
    }
    sizes = {n: e.source.shape[0] * e.spec.row_bytes for n, e in snapshot.arrays().items()}
    every = snapshot.arrays().items() if check else ()
    checked = [name for name, stored in every if stored.damage or not stored.spec.is_group]
    measured = [
        name
        for name, about in arrays.items()
        if stats and about["kind"] == "array" and reader.stored(name).spec.dtype.kind in "biufc"
    ]
    counted = {
        name: f"{name}/values" if about["kind"] == "ragged" else name
        for name, about in arrays.items()
        if stats and (about["kind"] in ("fixed", "table", "ragged") or about.get("fields"))
    }
    total = sum(sizes[name] for name in [*checked, *measured, *measured, *counted.values()])
    with Progress("Reading", total, show and total > 0) as progress:
        if check or stats:
            report["damage"] = ["the journal is damaged"] * snapshot.damaged
        if check:
            report["not_finite"] = []
        for name in checked:
            _check(reader, name, report, progress)
        damage = report["damage"] if stats and not check else []  # the check has listed it
        for name in measured:
            arrays[name] |= _statistics(reader, name, damage, progress)
        for name, stored in counted.items():
            arrays[name] |= _counts_only(reader, stored, damage, progress)
    if not check and (flaws := [*snapshot.flaws(), *unread]):
        report["damage"] = list(dict.fromkeys([*report.get("damage", []), *flaws]))
    report.get("not_finite", []).sort(key=findings.time_of)
    return report
